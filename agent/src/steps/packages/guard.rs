//! Keeps an installation under pods from replacing the kernel, kubelet or containerd.

use nodeprep_manifest::{report::Code, sections::packages};

use crate::Failure;

/// How the paths of those programs end or start. Amazon's kubelet belongs to no package, so rpm would write over it.
const PROGRAMS: [&str; 2] = ["/bin/kubelet", "/bin/containerd"];
const KERNELS: &str = "/boot/vmlinuz";

/// Hides those packages from dnf, which then fails if it needs another version of one.
pub fn dnf_exclusion() -> String {
    let patterns = packages::NEED_NEW_NODE.join(",").replace('#', "[0-9]");
    format!("--exclude={patterns}")
}

/// Fails if one of `words` is such a package, or a path of one.
pub fn check<'a>(mut words: impl Iterator<Item = &'a str>) -> Result<(), Failure> {
    let is_guarded = |word: &&str| {
        packages::needs_new_node(word)
            || PROGRAMS.iter().any(|end| word.ends_with(end))
            || word.trim_start_matches('.').starts_with(KERNELS)
    };
    match words.find(is_guarded) {
        Some(word) => Err(refusal(word.trim_start_matches('.'))),
        None => Ok(()),
    }
}

pub fn refusal(what: &str) -> Failure {
    Failure::new(
        Code::NotLive,
        format!(
            "it would replace {what}, which no update does under pods; use an image that has it"
        ),
    )
}
