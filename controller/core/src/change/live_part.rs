//! The live parts of two manifests whose bases may pin different things.
//!
//! A base that an earlier release made pins modules, packages and more. Any base may pin a script that another has live.

use std::collections::BTreeSet;

use nodeprep_manifest::{LiveSection, Manifest};

/// Whether the two are alike in all that is live in both.
pub fn agree(one: &Manifest, other: &Manifest) -> bool {
    let sections = &one.live_sections & &other.live_sections;
    alone(&pinning_like(one, other), &sections) == alone(&pinning_like(other, one), &sections)
}

/// Whether nodes that run `present` have all that is live in `wanted`, be it live or pinned for them.
pub fn covers(present: &Manifest, wanted: &Manifest) -> bool {
    let [present, wanted] = compared(present, wanted);
    present == wanted
}

/// What [`covers`] compares: of `present` and of `wanted`, only what is live in `wanted`.
pub fn compared(present: &Manifest, wanted: &Manifest) -> [Manifest; 2] {
    let mut present = present.clone();
    for script in &mut present.scripts {
        if let Some(same) = wanted.scripts.iter().find(|it| it.name == script.name) {
            script.live = same.live;
        }
    }
    [&present, wanted].map(|manifest| alone(manifest, &wanted.live_sections))
}

/// `own` after an update to `content`. What either of the two pins stays as `own` has it.
pub fn updated(own: &Manifest, content: &Manifest) -> Manifest {
    if agree(own, content) {
        return own.clone();
    }
    let narrowed = Manifest {
        live_sections: &own.live_sections & &content.live_sections,
        ..own.clone()
    };
    Manifest {
        live_sections: own.live_sections.clone(),
        ..narrowed.with_live_part_of(content)
    }
}

/// What a base with these sections would have live of `manifest`, on a base that is the same for all.
fn alone(manifest: &Manifest, sections: &BTreeSet<LiveSection>) -> Manifest {
    let blank = Manifest {
        live: Some(String::new()),
        live_sections: sections.clone(),
        ..Manifest::default()
    };
    blank.with_live_part_of(manifest)
}

/// `manifest`, with each script pinned that `other` pins.
fn pinning_like(manifest: &Manifest, other: &Manifest) -> Manifest {
    let mut manifest = manifest.clone();
    for script in &mut manifest.scripts {
        let mut of_other = other.scripts.iter();
        if of_other.any(|it| it.name == script.name && !it.live) {
            script.live = false;
        }
    }
    manifest
}
