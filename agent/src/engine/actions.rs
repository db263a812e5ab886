//! The actions that several steps use. One that is particular to a step lives with it.

use std::fmt;

use super::action::{Action, Context, Effect, Subject};
use crate::{
    Failure, Result,
    platform::stages::Stage,
    sys::{Access, Command, backup, pending::Pending, systemd},
};

/// Gives an action the text with which a plan lists it.
macro_rules! display {
    ($action:ty, |$it:pat_param| $($text:tt)+) => {
        impl std::fmt::Display for $action {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let $it = self;
                write!(f, $($text)+)
            }
        }
    };
}
pub(crate) use display;

/// Replaces a file, atomically.
pub struct Write {
    pub path: String,
    pub content: Vec<u8>,
    pub mode: u32,
}

display!(Write, |it| "write {}", it.path);

impl Action for Write {
    fn perform(&self, context: &mut Context) -> Result<()> {
        context
            .host
            .root
            .write(&self.path, &self.content, self.mode)
    }

    fn access(&self) -> Access {
        Access::Files
    }

    fn subject(&self) -> Subject<'_> {
        Subject::Write(&self.path, Some(&self.content))
    }
}

/// Removes a file or an empty directory.
pub struct Remove(pub String);

display!(Remove, |Self(path)| "remove {path}");

impl Action for Remove {
    fn perform(&self, context: &mut Context) -> Result<()> {
        context.host.root.remove(&self.0)
    }

    fn access(&self) -> Access {
        Access::Files
    }

    fn subject(&self) -> Subject<'_> {
        Subject::Remove(&self.0)
    }
}

/// Makes a symbolic link.
pub struct Link {
    pub path: String,
    pub target: String,
}

display!(Link, |Self { path, target }| "link {path} to {target}");

impl Action for Link {
    fn perform(&self, context: &mut Context) -> Result<()> {
        context.host.root.link(&self.path, &self.target)
    }

    fn access(&self) -> Access {
        Access::Files
    }

    fn subject(&self) -> Subject<'_> {
        Subject::Write(&self.path, None)
    }
}

/// Keeps a copy of the image's own file, which is about to be replaced.
pub struct Backup(pub String);

display!(Backup, |Self(path)| "keep the original {path}");

impl Action for Backup {
    fn perform(&self, context: &mut Context) -> Result<()> {
        backup::make(&context.host.root, &self.0)
    }

    fn access(&self) -> Access {
        Access::Files
    }
}

/// Runs a system tool.
pub struct Run {
    command: Command,
    access: Access,
}

impl Run {
    /// One that works in a chroot too.
    pub fn tool(command: Command) -> Self {
        Self {
            command,
            access: Access::Programs,
        }
    }

    /// One that acts on the running kernel or its services.
    pub fn booted(command: Command) -> Self {
        Self {
            command,
            access: Access::Booted,
        }
    }

    pub fn systemctl<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        Self::booted(systemd::systemctl(words))
    }
}

display!(Run, |it| "run {}", it.command);

impl Action for Run {
    fn perform(&self, context: &mut Context) -> Result<()> {
        context
            .host
            .succeed(&self.command, Some(context.step))
            .map(drop)
    }

    fn access(&self) -> Access {
        self.access
    }

    fn subject(&self) -> Subject<'_> {
        Subject::Run(&self.command)
    }
}

/// Has systemd read its unit files again, which settles [`Pending::Reload`].
pub struct Reload;

display!(Reload, |_| "run systemctl daemon-reload");

impl Action for Reload {
    fn perform(&self, context: &mut Context) -> Result<()> {
        systemd::reload(context.host, context.step)?;
        context.host.root.remove(&Pending::Reload.path())
    }

    fn access(&self) -> Access {
        Access::Booted
    }
}

/// Ends a run with what no action can put right. A check passes over it, and reports the same from the plan.
pub struct Fail(pub Failure);

display!(Fail, |Self(failure)| "fail, since {failure}");

impl Action for Fail {
    fn perform(&self, _: &mut Context) -> Result<()> {
        Err(self.0.clone())
    }

    fn access(&self) -> Access {
        Access::Files
    }

    fn effect(&self) -> Effect {
        Effect::Bookkeeping
    }
}

/// Waits for the image's own boot.
pub struct Await(pub Stage);

display!(Await, |Self(stage)| "wait for {}", stage.name());

impl Action for Await {
    fn perform(&self, context: &mut Context) -> Result<()> {
        self.0.wait(context.host)
    }

    fn effect(&self) -> Effect {
        Effect::Bookkeeping
    }
}

/// Notes reloads or restarts for a later step.
#[derive(Clone, PartialEq)]
pub struct Defer {
    pub pending: Vec<Pending>,
    pub description: String,
}

display!(Defer, |it| "then {}", it.description);

impl Action for Defer {
    fn perform(&self, context: &mut Context) -> Result<()> {
        self.pending
            .iter()
            .try_for_each(|pending| context.host.root.touch(&pending.path()))
    }

    fn access(&self) -> Access {
        Access::Booted
    }

    fn effect(&self) -> Effect {
        Effect::Deferral
    }
}

/// A file, empty as a rule, that the next run will see.
pub enum Mark {
    Set(String),
    /// With this text in it.
    Note(String, String),
    /// Set only once the work that it stands for is safely on the disk.
    Done(String),
    Clear(String),
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Set(path) | Self::Note(path, _) | Self::Done(path) => write!(f, "write {path}"),
            Self::Clear(path) => write!(f, "remove {path}"),
        }
    }
}

impl Action for Mark {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let host = context.host;
        match self {
            Self::Set(path) => host.root.write(path, b"", 0o644),
            Self::Note(path, text) => host.root.write(path, text.as_bytes(), 0o644),
            Self::Done(path) => {
                host.flush(host.root_dir())
                    .map_err(Failure::io("flush", "/"))?;
                host.root.write(path, b"", 0o644)
            }
            Self::Clear(path) => host.root.remove(path),
        }
    }

    fn effect(&self) -> Effect {
        Effect::Bookkeeping
    }
}
