//! File systems on the instance store or on volumes, and the directories that move onto them.

use std::{collections::BTreeMap, path::Path};

use serde::{Deserialize, Serialize};

use crate::{
    Problem,
    image::Image,
    layout::{paths, units},
    problem::Problems,
    rules::{self, Verdict, expect, made_of},
    section::{Claim, Entry, Item, Section, if_optional, is_default},
};

/// The instance store, and the volumes `sdf` to `sdz`.
const MAX_DISKS: usize = 22;

/// The name of the step for the instance store.
pub const INSTANCE_STORE_STEP: &str = "disks";

/// Comes before Amazon's tool of that name on the `PATH`.
pub const SETUP_LOCAL_DISKS: &str = "/usr/local/sbin/setup-local-disks";

/// containerd's images and containers.
pub const CONTAINERD_DIR: &str = "/var/lib/containerd";
/// Their layers, where SOCI is the snapshotter.
pub const SOCI_DIR: &str = "/var/lib/soci-snapshotter-grpc";

/// Disks by name.
#[derive(Clone, Copy)]
pub struct Disks<'a>(pub &'a BTreeMap<String, Disk>);

/// A file system on the instance-store disks, or on one EBS volume.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Disk {
    /// Where it is mounted.
    pub mount: String,
    /// What it is formatted as.
    pub filesystem: Filesystem,
    /// Absolute paths of directories that move onto it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bind: Vec<String>,
    /// Whether the node may join without it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// The volume's device in the block device mapping, such as `sdf`. Without one, it is the instance store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume: Option<String>,
    /// Whether the volume is only mounted, with the file system that it came with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub never_format: bool,
}

impl Disk {
    /// Its mount point, and then the directories that it is bound over.
    pub fn directories(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.mount).chain(&self.bind)
    }

    /// Whether the directory at `path` moves onto it.
    pub fn binds(&self, path: &str) -> bool {
        self.bind.iter().any(|bound| bound == path)
    }

    /// The name of its step, if the manifest calls it `name`.
    pub fn step_name(&self, name: &str) -> String {
        match self.volume {
            Some(_) => format!("disk:{name}"),
            None => INSTANCE_STORE_STEP.into(),
        }
    }

    /// What its step owns.
    pub fn claims(&self, name: &str) -> Vec<Claim> {
        let directory = |path: &String| Claim {
            is_directory: true,
            ..Claim::file("disks", path)
        };
        let mut claims: Vec<Claim> = self.directories().map(directory).collect();
        if self.volume.is_none() {
            claims.push(Claim::file("disks", SETUP_LOCAL_DISKS));
        }
        claims.into_iter().map(|claim| claim.by(name)).collect()
    }
}

crate::string_enum! {
    /// A file system type.
    #[derive(Default)]
    Filesystem {
        /// XFS.
        #[default]
        Xfs = "xfs",
        /// ext4.
        Ext4 = "ext4",
    }
}

/// A directory that the fleet file can bind by a short name.
#[derive(Debug, Clone, Copy)]
pub struct KnownBind {
    /// Its name in the fleet file.
    pub name: &'static str,
    /// Its path on the node.
    pub path: &'static str,
    /// The service, other than kubelet, that keeps files open there.
    pub owner: Option<&'static str>,
}

/// Every directory that has a short name.
pub const KNOWN_BINDS: &[KnownBind] = &[
    KnownBind {
        name: "kubelet",
        path: paths::KUBELET_DIR,
        owner: None,
    },
    KnownBind {
        name: "containerd",
        path: CONTAINERD_DIR,
        owner: Some(units::CONTAINERD),
    },
    KnownBind {
        name: "pod-logs",
        path: "/var/log/pods",
        owner: None,
    },
    KnownBind {
        name: "docker",
        path: "/var/lib/docker",
        owner: Some(units::DOCKER),
    },
    KnownBind {
        name: "soci",
        path: SOCI_DIR,
        owner: Some(units::SOCI),
    },
];

impl Section for Disks<'_> {
    fn check(&self, _: &Image, problems: &mut Problems) {
        // More than there are devices for would only make the search for pairs slow.
        problems.require(
            "disks",
            self.0.len() <= MAX_DISKS,
            "there are too many disks",
        );
        for (index, (name, disk)) in self.0.iter().enumerate().take(MAX_DISKS) {
            for other in self.0.values().take(index) {
                problems.check("disks", apart(disk, other));
            }
            problems.each("disks", &disk.volume, volume_device);
            problems.require(
                "disks",
                disk.volume.is_some() || !disk.never_format,
                "the instance store needs formatting",
            );
            problems.check("disks", rules::entry_name(name).and_then(|()| layout(disk)));
            problems.each("disks", disk.directories(), mount_point);
        }
    }

    fn claims(&self, _: &Image) -> Vec<Claim> {
        self.0
            .iter()
            .flat_map(|(name, disk)| disk.claims(name))
            .collect()
    }

    fn step_names(&self) -> Vec<String> {
        self.0
            .iter()
            .map(|(name, disk)| disk.step_name(name))
            .collect()
    }

    fn items(&self) -> Vec<Item> {
        let item = |(step, entry): (String, Entry)| Item::new(step, "", entry.description());
        let steps = self.step_names().into_iter();
        steps.zip(self.entries()).map(item).collect()
    }

    fn entries(&self) -> Vec<Entry> {
        let entry = |(name, disk): (&String, &Disk)| {
            let Disk {
                mount,
                filesystem,
                bind,
                optional,
                volume,
                never_format: _,
            } = disk;
            let source = volume.as_ref().map_or("the instance store".into(), |it| {
                format!("the volume at /dev/{it}")
            });
            let binds: String = bind.iter().map(|path| format!(", {path}")).collect();
            let description = format!(
                "{name}: {filesystem} on {source} at {mount}{binds}{}",
                if_optional(*optional)
            );
            Entry::named("disk", name, disk, description)
        };
        self.0.iter().map(entry).collect()
    }
}

/// A directory that may be mounted over.
pub fn mount_point(path: &str) -> Verdict {
    /// Nothing inside these may be covered.
    const SYSTEM_DIRS: &[&str] = &[
        "/bin",
        "/boot",
        "/dev",
        "/etc",
        "/lib",
        "/lib64",
        "/proc",
        "/run",
        "/sbin",
        "/sys",
        "/usr/bin",
        "/usr/lib",
        "/usr/lib64",
        "/usr/sbin",
        "/usr/local/share/ca-certificates",
        "/var/run",
        "/var/lib/cloud",
        "/var/lib/nodeprep",
        "/var/log/journal",
    ];
    let holds = path.len() <= 200
        && made_of(path, "/-_.")
        && path
            .strip_prefix('/')
            .is_some_and(|rest| rest.split('/').all(|part| !matches!(part, "" | "." | "..")));
    let remedy = "write a directory like `/mnt/scratch`, with letters, digits, `-`, `_` and `.`";
    expect(holds, path, "a plain absolute path", remedy)?;
    let holds = !SYSTEM_DIRS.iter().any(|dir| overlap(path, dir));
    expect(
        holds,
        path,
        "safe to cover: the running system lives there",
        "choose a data directory, such as `/mnt/scratch`",
    )
}

fn overlap(one: &str, other: &str) -> bool {
    Path::new(one).starts_with(other) || Path::new(other).starts_with(one)
}

/// A disk's mount point and binds may not contain one another.
pub fn layout(disk: &Disk) -> Verdict {
    if let Some(known) = KNOWN_BINDS
        .iter()
        .find(|known| overlap(&disk.mount, known.path))
    {
        let remedy = format!(
            "mount it elsewhere, and move the directory with `bind = [\"{}\"]`",
            known.name
        );
        return Err(Problem::new(
            format!(
                "a mount at `{}` would hide what is in {}",
                disk.mount, known.path
            ),
            remedy,
        ));
    }
    directories_apart(&disk.directories().collect::<Vec<_>>())
}

fn directories_apart(paths: &[&String]) -> Verdict {
    for (index, one) in paths.iter().enumerate() {
        if let Some(other) = paths[..index].iter().find(|other| overlap(one, other)) {
            return Err(Problem::new(
                format!("`{one}` and `{other}` overlap"),
                "keep the mount point and every bound directory apart",
            ));
        }
    }
    Ok(())
}

/// Two disks need their own devices and their own directories.
pub fn apart(one: &Disk, other: &Disk) -> Verdict {
    if one.volume == other.volume {
        let what = if one.volume.is_some() {
            "one volume"
        } else {
            "the instance store"
        };
        return Err(Problem::new(
            format!("2 disks ask for {what}, and each would take all of it"),
            "keep one, and drop an inherited one with `disks.NAME = false`",
        ));
    }
    directories_apart(
        &one.directories()
            .chain(other.directories())
            .collect::<Vec<_>>(),
    )
}

/// A volume's device, as in a block device mapping.
pub fn volume_device(name: &str) -> Verdict {
    let holds = matches!(name.as_bytes(), [b's', b'd', b'f'..=b'z']);
    expect(holds, name, "a volume's device", "use `sdf` to `sdz`")
}
