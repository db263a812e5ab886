//! The fleet files that ship in the binary. A released one never changes: a new edition gets a new name.

use nodeprep_manifest::Problem;

use crate::diagnostics::suggest;

/// What stands before a profile's name in `include`.
pub const PREFIX: &str = "builtin:";

/// One built-in fleet file.
#[derive(Debug, Clone, Copy)]
pub struct Profile {
    pub name: &'static str,
    /// One line for the list.
    pub about: &'static str,
    pub text: &'static str,
}

pub const ALL: [Profile; 2] = [
    Profile {
        name: "cis-al2023-l1",
        about: "CIS Amazon Linux 2023 1.0.0, level 1 server, without what breaks Kubernetes",
        text: include_str!("cis-al2023-l1.toml"),
    },
    Profile {
        name: "cis-eks",
        about: "CIS Amazon EKS 1.8.0, worker nodes",
        text: include_str!("cis-eks.toml"),
    },
];

/// `name` may have the prefix.
pub fn named(name: &str) -> Result<Profile, Problem> {
    let name = name.strip_prefix(PREFIX).unwrap_or(name);
    let found = ALL.into_iter().find(|profile| profile.name == name);
    found.ok_or_else(|| {
        Problem::new(
            format!("there is no built-in profile `{}`", name.escape_debug()),
            suggest(name, &ALL.map(|profile| profile.name)),
        )
    })
}
