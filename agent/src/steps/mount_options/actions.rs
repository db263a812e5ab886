//! Changes the options of mounts. Each action reads the mount table anew, since the one before it may have changed that.

use std::collections::BTreeSet;

use nodeprep_manifest::{MountOption, report::Code, sections::mount_options::FSTAB};

use super::{fstab::opposite, table::Place};
use crate::{
    Failure, Result,
    engine::{Action, Context, Subject, actions::display},
    platform::Host,
    sys::{Access, mounts},
};

/// The options that bind a directory onto itself. The bind leaves the peer group of what it covers, which would
/// otherwise get a copy of each later mount, without its options. Source: mount_namespaces(7), "Shared subtrees".
pub const BIND: &str = "rbind,rslave,rshared";

pub fn place(host: &Host, path: &str) -> Result<Place> {
    Place::of(&mounts::table(&host.root)?, path).ok_or_else(|| {
        let message = format!("/proc/self/mountinfo shows no mount that holds {path}");
        Failure::new(Code::Io, message)
    })
}

pub fn list(options: &BTreeSet<MountOption>) -> String {
    let words: Vec<&str> = options.iter().map(|option| option.as_str()).collect();
    words.join(",")
}

/// Changes that one mount, and not its file system, which others may share.
fn remount(host: &Host, place: &Place, restrictions: &BTreeSet<MountOption>) -> Result<()> {
    let mut words = vec!["remount", "bind"];
    words.extend(place.other_options());
    for &option in MountOption::ALL {
        words.push(if restrictions.contains(&option) {
            option.as_str()
        } else {
            opposite(option)
        });
    }
    // With a source, mount takes no options from fstab. Source: mount(8), `remount`.
    mounts::run_tool(host, &words.join(","), "none", &place.mount.target)
}

/// Adds options to the mount at `path`. A directory that is no mount point is first bound onto itself, with all mounts below it.
pub struct Restrict {
    pub path: String,
    pub options: BTreeSet<MountOption>,
}

display!(
    Restrict,
    |it| "mount {} with {}",
    it.path,
    list(&it.options)
);

impl Action for Restrict {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let host = context.host;
        let mut found = place(host, &self.path)?;
        if !found.is_mount_point {
            mounts::run_tool(host, BIND, &self.path, &self.path)?;
            found = place(host, &self.path)?;
        }
        if !found.is_mount_point {
            let message = format!("{} is no mount point, even after a bind", self.path);
            return Err(Failure::new(Code::NotProven, message));
        }
        remount(host, &found, &(&found.restrictions() | &self.options))
    }
}

/// Takes options off the mount at `path`.
pub struct Release {
    pub path: String,
    pub options: BTreeSet<MountOption>,
}

display!(
    Release,
    |it| "mount {} without {}",
    it.path,
    list(&it.options)
);

impl Action for Release {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let found = place(context.host, &self.path)?;
        if !found.is_mount_point {
            return Ok(());
        }
        remount(
            context.host,
            &found,
            &(&found.restrictions() - &self.options),
        )
    }
}

/// Removes the bind of a directory onto itself. One that is in use, or has mounts below it, stays until the next boot,
/// since those would go with it.
pub struct Unbind(pub String);

display!(Unbind, |Self(path)| "unmount {path}, unless it is in use");

impl Action for Unbind {
    fn perform(&self, context: &mut Context) -> Result<()> {
        if place(context.host, &self.0)?.is_bound_to_itself
            && let Err(failure) = mounts::unmount(context.host, &self.0)
        {
            tracing::info!(step = context.step, "{failure}; it goes with the next boot");
        }
        Ok(())
    }
}

/// Its text is not shown, since another's line may hold a password.
pub struct WriteFstab {
    pub text: String,
    pub mode: u32,
}

display!(WriteFstab, |_| "write {FSTAB}");

impl Action for WriteFstab {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let root = &context.host.root;
        root.write(FSTAB, self.text.as_bytes(), self.mode)
    }

    fn access(&self) -> Access {
        Access::Files
    }

    fn subject(&self) -> Subject<'_> {
        Subject::Write(FSTAB, None)
    }
}

/// Fails for a directory that cannot be restricted. Unlike an error in the decision, it lets a check name the items.
pub struct Refuse(pub Failure);

display!(Refuse, |Self(failure)| "fail, since {failure}");

impl Action for Refuse {
    fn perform(&self, _: &mut Context) -> Result<()> {
        Err(self.0.clone())
    }
}
