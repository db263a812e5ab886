//! Installs the entries of `package_files`. Each is proven by the installed version of the package that it held.

use std::{collections::BTreeMap, env::consts::ARCH, slice};

use nodeprep_manifest::{
    Digest, LiveSection,
    image::PackageManager,
    layout::paths,
    report::Code,
    sections::{
        package_files::{self, Download},
        packages::needs_new_node,
    },
};
use serde_json::json;

use super::{
    archive::Archive,
    install::{Install, Installer, apt_would_install, dry_run},
    transaction::Conditions,
    unfinished,
};
use crate::{
    Failure, Result,
    engine::{
        Action, Bake, Context, Declaration, Plan, ProxyEnvironment, Resource, Spec, Step,
        UnderPods,
        actions::{Mark, display},
    },
    platform::{
        Host, download,
        packages::{self, Package},
        state::{self, InstalledFile, InstalledFiles},
    },
    sys::{Attributes, Command},
};

/// The installed file and the one before it. By the time of going back, its URL may be gone, or the role's right to read it.
const KEPT_WHERE_LIVE: usize = 2;

pub struct Files<'a> {
    pub spec: Spec<'a>,
    pub section: package_files::PackageFiles<'a>,
}

pub struct Facts {
    /// The entries whose package is installed at the version that their file had.
    installed: InstalledFiles,
    /// What the node has for each entry that has been installed before.
    observed: BTreeMap<String, String>,
    installer: Installer,
    proxy: ProxyEnvironment,
}

impl Step for Files<'_> {
    type Facts = Option<Facts>;

    fn declare(&self) -> Declaration {
        Declaration {
            needs: &[Resource::ListedPackages],
            provides: &[Resource::Packages, Resource::PackageFiles],
            bake: Bake::Run,
            under_pods: UnderPods::Repair,
            ..Declaration::named(package_files::STEP)
        }
    }

    fn observe(&self, host: &Host) -> Result<Option<Facts>> {
        if self.section.0.is_empty() {
            return Ok(None);
        }
        let ledger: InstalledFiles = state::read_ledger(host, paths::PACKAGE_FILES_LEDGER)?;
        let mut installed = InstalledFiles::new();
        let mut observed = BTreeMap::new();
        for (key, file) in ledger {
            if !self.section.0.contains_key(&key) {
                continue;
            }
            let found = packages::named(host, &file.name)?;
            let state = match file.sha256 {
                Some(_) => packages::describe(&found),
                None => unfinished::OBSERVED.into(),
            };
            observed.insert(key.clone(), state);
            if has_version(&found, &file) {
                installed.insert(key, file);
            }
        }
        Ok(Some(Facts {
            installed,
            observed,
            installer: Installer::of(host),
            proxy: ProxyEnvironment::observe(host, self.spec)?,
        }))
    }

    fn decide(&self, facts: Option<Facts>) -> Result<Plan> {
        let mut plan = Plan::default();
        let Some(facts) = facts else {
            return Ok(plan);
        };
        let mut about = Vec::new();
        for (key, file) in self.section.0 {
            let download = file.download_for(ARCH).ok_or_else(|| {
                let message = format!(
                    "`{key}` has no file for {ARCH}; add one, or launch only the other architecture"
                );
                Failure::new(Code::WrongImage, message)
            })?;
            if let Some(found) = facts.installed.get(key)
                && found.sha256 == Some(download.sha256)
            {
                about.push(format!("{} {}", found.name, found.version));
                plan.in_place = true;
                continue;
            }
            about.push(key.clone());
            let observed = facts.observed.get(key);
            plan.differs(
                key,
                observed.map_or("not installed from a file", String::as_str),
            );
            let env = facts.proxy.variables(&mut plan)?;
            plan.push(InstallFile {
                key: key.clone(),
                download: download.clone(),
                conditions: Conditions::new(self.spec, facts.installer, env),
                is_live: self.spec.manifest.is_live(LiveSection::PackageFiles),
            });
        }
        plan.summary = format!("install {}", about.join(", "));
        Ok(plan)
    }
}

fn has_version(found: &[Package], file: &InstalledFile) -> bool {
    let is_it = |package: &Package| package.is_whole && package.version == file.version;
    found.iter().any(is_it)
}

struct InstallFile {
    key: String,
    download: Download,
    conditions: Conditions,
    is_live: bool,
}

display!(
    InstallFile,
    |it| "install {} from {}",
    it.key,
    it.download.url
);

impl Action for InstallFile {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let path = self.fetch(context)?;
        let result = self.install_and_record(context, &path);
        remove_files_not_kept(context.host)?;
        result
    }
}

fn remove_files_not_kept(host: &Host) -> Result<()> {
    let ledger: InstalledFiles = state::read_ledger(host, paths::PACKAGE_FILES_LEDGER)?;
    for name in host.root.list(paths::PACKAGE_FILES)? {
        let mut kept = ledger.values().flat_map(|file| &file.kept);
        if !kept.any(|sha256| name.starts_with(&sha256.hex())) {
            let path = format!("{}/{name}", paths::PACKAGE_FILES);
            host.root.remove(&path)?;
        }
    }
    Ok(())
}

impl InstallFile {
    /// Gives the path of the file, which is downloaded unless it was kept.
    fn fetch(&self, context: &Context) -> Result<String> {
        let Context { host, route, .. } = *context;
        let Download { url, sha256 } = &self.download;
        // Each manager tells a file from a name by its ending.
        let ending = match self.conditions.installer.manager() {
            PackageManager::Dnf => "rpm",
            PackageManager::Apt => "deb",
        };
        let path = format!("{}/{}.{ending}", paths::PACKAGE_FILES, sha256.hex());
        if host.root.exists(&path) {
            let found = Digest::of_stream(&mut host.root.open(&path)?);
            if found.map_err(Failure::io("read", &path))? == *sha256 {
                return Ok(path);
            }
        }
        let attributes = Attributes {
            mode: 0o600,
            owner: None,
        };
        host.root.place(&path, attributes, |file| {
            download::into_file(host, route, url, *sha256, &path, file)
        })?;
        Ok(path)
    }

    fn install_and_record(&self, context: &mut Context, path: &str) -> Result<()> {
        let host = context.host;
        let archive = Archive::read(host, path, &self.download.url)?;
        let Package { name, version, .. } = archive.package.clone();
        let ledger: InstalledFiles = state::read_ledger(host, paths::PACKAGE_FILES_LEDGER)?;
        let earlier = ledger.values().find(|earlier| earlier.name == name);
        // The entry may have held a package of another name, whose file is then the way back.
        let renamed = ledger.get(&self.key).filter(|it| it.name != name);
        let kept = earlier.into_iter().chain(renamed);
        let mut file = InstalledFile {
            sha256: None,
            name,
            version,
            kept: kept.flat_map(|it| it.kept.clone()).collect(),
        };
        // Once the agent has installed a package, that version may be another build's, or have failed half way.
        if earlier.is_some() || !has_version(&packages::named(host, &file.name)?, &file) {
            let (install, archives) = self.prepare(context, archive)?;
            let conditions = &self.conditions;
            conditions.admit(context, &archives, slice::from_ref(&file.name))?;
            self.record(context, &file)?;
            conditions.commit(context, &install, &archives, &[path.into()])?;
        }
        let sha256 = self.download.sha256;
        file.sha256 = Some(sha256);
        if self.is_live {
            file.kept.retain(|kept| *kept != sha256);
            file.kept.push(sha256);
            let surplus = file.kept.len().saturating_sub(KEPT_WHERE_LIVE);
            file.kept.drain(..surplus);
        }
        host.flush(host.root_dir())
            .map_err(Failure::io("flush", "/"))?;
        self.record(context, &file)
    }

    fn record(&self, context: &mut Context, file: &InstalledFile) -> Result<()> {
        let path = paths::PACKAGE_FILES_LEDGER;
        let mut ledger: InstalledFiles = state::read_ledger(context.host, path)?;
        // A file of another entry may have held the same package, and is now replaced.
        ledger.retain(|_, earlier| earlier.name != file.name);
        ledger.insert(self.key.clone(), file.clone());
        Mark::Note(path.into(), json!(ledger).to_string()).perform(context)
    }

    /// Gives the installation, and all that it brings.
    ///
    /// The sources are asked only if the package needs another, since an air-gapped node may reach none.
    fn prepare(&self, context: &mut Context, archive: Archive) -> Result<(Install, Vec<Archive>)> {
        let Conditions { installer, env, .. } = &self.conditions;
        let path = &*archive.path;
        let name = &*archive.package.name;
        let with_sources = installer
            .command(env.clone())
            .args(installer.to_downgrade())
            .args([path]);
        let alone = Command {
            env: env.clone(),
            ..match installer.manager() {
                PackageManager::Dnf => {
                    Command::new(["rpm", "--upgrade", "--oldpackage", "--replacepkgs", path])
                }
                PackageManager::Apt => Command::new(["dpkg", "--force-confold", "--install", path]),
            }
        };
        let is_enough = match installer.manager() {
            // `--upgrade` would remove the kernel that runs.
            PackageManager::Dnf if needs_new_node(name) => false,
            PackageManager::Dnf => {
                let tried = dry_run(context.host, &alone, "--test")?;
                !tried.output.contains("Failed dependencies")
            }
            // dpkg would unpack it before it looks for what it needs.
            PackageManager::Apt => {
                let tried = dry_run(context.host, &with_sources, "--simulate")?;
                tried.succeeded() && apt_would_install(&tried).all(|other| other == name)
            }
        };
        if is_enough {
            return Ok((Install::of_local(*installer, alone), vec![archive]));
        }
        let mut archives = self.conditions.download(context, &with_sources)?;
        archives.retain(|other| other.package != archive.package);
        archives.push(archive);
        let install = self.conditions.install_downloads(&with_sources);
        Ok((install.strict(), archives))
    }
}
