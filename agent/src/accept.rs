//! Finds the manifest and the keys, and accepts the one only on the word of the other.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use nodeprep_manifest::{
    Digest, MAX_MANIFEST_BYTES,
    envelope::{Envelope, Expected, Verified},
    keys::PublicKey,
    kubelet::Registration,
    report::Code,
    settings::Settings,
    store::Address,
    text,
};
use time::Date;

use crate::{
    Failure, Result,
    host::{
        Host, Root, Route,
        web::{Way, patiently},
    },
    paths,
};

/// For one attempt. The largest manifest needs a second or two.
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);

/// Which manifest to accept. What is absent here comes from `/etc/nodeprep/agent.toml`.
#[derive(Debug, Clone, Default, PartialEq, clap::Args)]
pub struct Request {
    /// The signed manifest: a file, s3://BUCKET/KEY or https://HOST/PATH
    #[arg(long, value_name = "PATH|URL")]
    pub manifest: Option<PathBuf>,
    /// A public key, or a directory of them; keys baked into the image replace these
    #[arg(long, value_name = "FILE|DIR")]
    pub trust: Vec<PathBuf>,
    /// The cluster that the manifest must be signed for
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// The group that the manifest must be signed for
    #[arg(long, value_name = "NAME")]
    pub group: Option<String>,
    /// The digest that the manifest must have
    #[arg(long, value_name = "sha256:HEX")]
    pub digest: Option<Digest>,
}

impl Request {
    /// Whether everything comes from `agent.toml`, as in a boot.
    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// A verified manifest, with what travels beside it.
#[derive(Debug, Clone)]
pub struct Accepted {
    /// The manifest.
    pub verified: Verified,
    /// The labels and taints of the user data.
    pub registration: Registration,
    /// The way out that the manifest describes.
    pub(crate) route: Arc<Route>,
    /// Its envelope, if the cache does not hold that already.
    pub(crate) to_cache: Option<String>,
}

/// Reads and checks everything. It changes nothing.
pub fn accept(host: &Host, request: &Request, today: Date) -> Result<Accepted> {
    let root = &host.root;
    let settings = settings(root)?;
    let digest = request.digest.or(settings.digest);
    let cached =
        read_manifest(&root.resolve(paths::CACHED_MANIFEST)?).ok().and_then(|bytes| Envelope::parse(&bytes).ok());
    let trusted = trusted_keys(root, request, &settings)?;
    let source =
        request.manifest.clone().unwrap_or(settings.manifest.as_deref().unwrap_or(paths::DELIVERED_MANIFEST).into());
    // A mistyped `--manifest` must not quietly mean the last one, unless a digest says that it is.
    let stand_in =
        cached.as_ref().filter(|cached| digest.map_or(request.manifest.is_none(), |pinned| pinned == cached.digest()));
    let envelope = if let Some(url) =
        source.to_str().filter(|source| source.starts_with("s3://") || source.starts_with("https://"))
    {
        match stand_in.filter(|cached| trusted.iter().any(|key| cached.is_signed_by(key))) {
            Some(cached) => cached.clone(),
            None => Envelope::parse(&fetch(host, url, &settings)?)?,
        }
    } else {
        let source =
            if request.manifest.is_some() { locate(root, &source) } else { root.resolve(&source.to_string_lossy())? };
        match (read_manifest(&source), stand_in) {
            (Ok(bytes), _) => Envelope::parse(&bytes)?,
            (Err(_), Some(cached)) => cached.clone(),
            (Err(error), None) => return Err(no_manifest(&source, &error)),
        }
    };
    let accepted_before = cached.as_ref().is_some_and(|cached| cached.digest() == envelope.digest());
    let expected = Expected {
        cluster: request.cluster.clone().or_else(|| settings.cluster.clone()),
        group: request.group.clone().or_else(|| settings.group.clone()),
        digest,
        today: (!accepted_before).then_some(today),
    };
    let verified = envelope.verify(&trusted, &expected)?;
    let to_cache = (cached.as_ref() != Some(&envelope)).then(|| envelope.to_json());
    let manifest = verified.manifest();
    let route = Route {
        proxy: manifest.proxy.clone(),
        roots: manifest.certs.values().cloned().collect(),
        region: manifest.region.clone(),
    };
    Ok(Accepted { verified, registration: settings.registration(), route: route.into(), to_cache })
}

fn fetch(host: &Host, url: &str, settings: &Settings) -> Result<Vec<u8>> {
    let location: Address = url.parse().map_err(Failure::rule(Code::BadSettings, "the manifest"))?;
    let Some(web) = &host.web else {
        return Err(Failure::new(
            Code::NoManifest,
            format!("`--root` calls no service, so {location} is not fetched; give a copy with `--manifest`"),
        ));
    };
    let roots = settings.fetch.ca.as_ref().and_then(|path| host.root.peek(path)).unwrap_or_default();
    let region = || settings.region.clone().or_else(|| host.region());
    let way = Way { proxy: settings.fetch.proxy.clone(), roots: &roots, region: &region };
    let attempt = || {
        let mut bytes = Vec::new();
        web.download(&way, url, (FETCH_TIMEOUT, MAX_MANIFEST_BYTES as u64), &mut bytes).map(|()| bytes)
    };
    patiently(url, attempt).map_err(|miss| miss.failure(url))
}

fn no_manifest(source: &Path, error: &io::Error) -> Failure {
    let remedy = match source.to_str() {
        Some(url) if url.contains("://") => "this agent reads only files, S3 and HTTPS, so download it first",
        _ => "launch the node with user data from `nodeprep build`, or give `--manifest`",
    };
    Failure::new(Code::NoManifest, format!("there is no manifest: cannot read {}: {error}; {remedy}", source.display()))
}

/// Reads one byte past the limit, so that the envelope's parser can refuse it by name.
fn read_manifest(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_MANIFEST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A path from the command line: the node's, if the node has one of that name, else the caller's.
fn locate(root: &Root, path: &Path) -> PathBuf {
    let inside = path.to_str().filter(|_| path.is_absolute()).and_then(|path| root.resolve(path).ok());
    inside.filter(|inside| inside.exists()).unwrap_or_else(|| path.into())
}

pub(crate) fn settings(root: &Root) -> Result<Settings> {
    let bad = || Failure::rule(Code::BadSettings, paths::SETTINGS);
    let source = text::decode(&root.read(paths::SETTINGS)?.unwrap_or_default()).map_err(bad())?;
    let settings: Settings = toml::from_str(&source).map_err(|error| {
        let line = error.span().map_or(1, |span| source[..span.start].matches('\n').count() + 1);
        Failure::new(
            Code::BadSettings,
            format!(
                "{}:{line}: {}; use an agent as new as the controller, or mend the file",
                paths::SETTINGS,
                error.message()
            ),
        )
    })?;
    settings.check().map_err(bad())?;
    Ok(settings)
}

fn trusted_keys(root: &Root, request: &Request, settings: &Settings) -> Result<Vec<PublicKey>> {
    let baked = node_key_files(root, paths::BAKED_KEYS)?;
    if !baked.is_empty() {
        return read_keys(&baked);
    }
    if !request.trust.is_empty() {
        return read_keys(&request.trust.iter().map(|path| locate(root, path)).collect::<Vec<_>>());
    }
    let mut files = Vec::new();
    for path in &settings.trust {
        files.extend(node_key_files(root, path)?);
    }
    read_keys(&files)
}

/// The file at the node's `path`, or the files in that directory, with links kept inside the root.
fn node_key_files(root: &Root, path: &str) -> Result<Vec<PathBuf>> {
    match root.metadata(path) {
        Some(found) if found.is_file() => Ok(vec![root.resolve(path)?]),
        _ => root
            .list(path)?
            .iter()
            .filter(|name| !name.starts_with('.'))
            .map(|name| root.resolve(&format!("{path}/{name}")))
            .collect(),
    }
}

/// Reads public keys from files, and from the `.pub` and `.pem` files of directories.
pub fn read_keys(places: &[PathBuf]) -> Result<Vec<PublicKey>> {
    let mut keys = Vec::new();
    for place in places {
        let unreadable = |error| {
            Failure::new(Code::BadSettings, format!("cannot read the key {}: {error}; check its path", place.display()))
        };
        if place.is_dir() {
            let mut files = fs::read_dir(place)
                .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>())
                .map_err(unreadable)?;
            files.retain(|file| {
                file.is_file() && file.extension().is_some_and(|ending| ending == "pub" || ending == "pem")
            });
            files.sort();
            keys.extend(read_keys(&files)?);
        } else {
            let name = place.display().to_string();
            keys.extend(
                PublicKey::read_all(&fs::read(place).map_err(unreadable)?)
                    .map_err(Failure::rule(Code::BadSettings, &name))?,
            );
        }
    }
    Ok(keys)
}
