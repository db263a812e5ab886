//! Streams a download to the disk, and holds it against its hash.

use std::{
    fs::File,
    io::{self, Seek},
    path::Path,
    time::Duration,
};

use nodeprep_manifest::{Digest, report::Code, sections::files::MAX_DOWNLOAD_BYTES};

use super::{fetch, host::Host, route::Route, secrets};
use crate::{Failure, Result, sys::FetchError};

/// For all attempts together: enough for several GiB at the slowest instance's rate, and about half of EKS's 15 minutes.
const DOWNLOAD_DEADLINE: Duration = Duration::from_secs(480);

/// Fills `file`, which is to become `path`. It is an error if the content has another hash.
pub fn into_file(
    host: &Host,
    route: &Route,
    url: &str,
    sha256: Digest,
    path: &str,
    file: &mut File,
) -> Result<()> {
    fill(host, route, url, path, file)?;
    let found = file
        .rewind()
        .and_then(|()| Digest::of_stream(file))
        .map_err(Failure::io("read", path))?;
    if found != sha256 {
        let remedy = "if the new content is right, update `sha256`";
        return Err(Failure::new(
            Code::WrongHash,
            format!("{url} has the hash {found}, not {sha256}; {remedy}"),
        ));
    }
    Ok(())
}

fn fill(host: &Host, route: &Route, url: &str, path: &str, file: &mut File) -> Result<()> {
    let dir = Path::new(path)
        .parent()
        .and_then(Path::to_str)
        .unwrap_or("/");
    let free = host
        .space(&host.root.resolve(dir)?)
        .map_err(Failure::io("measure", dir))?
        .free;
    let route = secrets::signed_in(host, route)?;
    let deadline = host.now() + DOWNLOAD_DEADLINE;
    let attempt = || {
        file.set_len(0)
            .and_then(|()| file.rewind())
            .map_err(FetchError::unwritten)?;
        fetch::download(
            host,
            &route,
            url,
            deadline.saturating_sub(host.now()),
            free.min(MAX_DOWNLOAD_BYTES),
            file,
        )
    };
    fetch::with_retries(host, url, DOWNLOAD_DEADLINE, attempt).map_err(|error| match error.length {
        Some(length) if length <= MAX_DOWNLOAD_BYTES => {
            let what = format!("{url} has {length} bytes, and {dir} has room for {free}");
            Failure::io("write", path)(io::Error::new(
                io::ErrorKind::StorageFull,
                format!("No space left: {what}"),
            ))
        }
        _ if error.code == Code::FetchTooLarge && free < MAX_DOWNLOAD_BYTES => {
            let remedy = "check that server, or give the node a larger volume";
            Failure::new(
                error.code,
                format!("cannot fetch {url}: {error}, which is all the room in {dir}; {remedy}"),
            )
        }
        _ => error.failure(url),
    })
}
