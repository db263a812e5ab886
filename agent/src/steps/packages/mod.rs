//! Installs packages with the image's own manager, and removes those of its own that an update drops.

mod absent;
mod archive;
mod dropped;
mod files;
mod guard;
mod install;
mod listed;
mod overwritten;
mod transaction;
mod unfinished;

pub use absent::Absent;
use nodeprep_manifest::sections::{package_files::PackageFiles, packages::Packages};

use crate::engine::{Spec, Task};

/// One after the other, since the manager has one lock.
pub fn tasks<'a>(spec: Spec<'a>, listed: Packages<'a>, files: PackageFiles<'a>) -> [Task<'a>; 3] {
    [
        Task::new(listed::Listed {
            spec,
            section: listed,
        }),
        Task::new(files::Files {
            spec,
            section: files,
        }),
        Task::new(dropped::Dropped(spec)),
    ]
}
