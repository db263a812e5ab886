//! Kernel modules to load, or to keep from loading.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    image::Image,
    problem::Problems,
    rules::{Verdict, expect, made_of},
    section::{Claim, Entry, Item, Section, is_default, step_if_used},
};

/// Lists the modules that every boot loads.
pub const LOADED_AT_BOOT: &str = "/etc/modules-load.d/nodeprep.conf";
/// Holds their options, and blocks the others.
pub const SETTINGS: &str = "/etc/modprobe.d/nodeprep.conf";

/// Modules by name.
#[derive(Clone, Copy)]
pub struct Modules<'a>(pub &'a BTreeMap<String, Module>);

/// A kernel module that is to be loaded, or kept from loading.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Module {
    /// Its parameters.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<String, String>,
    /// Whether it is kept from loading.
    #[serde(default, skip_serializing_if = "is_default")]
    pub blocked: bool,
}

impl Module {
    /// Its parameters as modprobe takes them, each after a space.
    pub fn option_words(&self) -> String {
        self.options
            .iter()
            .map(|(key, value)| format!(" {key}={value}"))
            .collect()
    }
}

impl Section for Modules<'_> {
    fn check(&self, _: &Image, problems: &mut Problems) {
        for (name, module) in self.0 {
            problems.each("modules", module.options.keys().chain([name]), word);
            problems.each("modules", module.options.values(), option);
        }
    }

    /// Also with no module, when the step removes both.
    fn claims(&self, _: &Image) -> Vec<Claim> {
        vec![
            Claim::file("modules", LOADED_AT_BOOT),
            Claim::file("modules", SETTINGS),
        ]
    }

    fn step_names(&self) -> Vec<String> {
        step_if_used("modules", !self.0.is_empty())
    }

    fn items(&self) -> Vec<Item> {
        let item = |(name, module): (&String, &Module)| {
            let expected = if module.blocked {
                format!("the module {name} is blocked, and not loaded")
            } else {
                format!("the module {name}{} is loaded", module.option_words())
            };
            Item::new("modules", name, expected)
        };
        self.0.iter().map(item).collect()
    }

    fn entries(&self) -> Vec<Entry> {
        let entry = |(name, module): (&String, &Module)| {
            let blocked = if module.blocked { ", blocked" } else { "" };
            Entry::named(
                "module",
                name,
                module,
                format!("{name}{}{blocked}", module.option_words()),
            )
        };
        self.0.iter().map(entry).collect()
    }
}

/// A kernel module's name, or that of one of its parameters.
pub fn word(name: &str) -> Verdict {
    let holds = (1..=64).contains(&name.len()) && !name.starts_with('-') && made_of(name, "-_");
    expect(
        holds,
        name,
        "the name of a module or its parameter",
        "write it like `br_netfilter`, without `.ko`",
    )
}

/// The value of a module's parameter.
pub fn option(value: &str) -> Verdict {
    let holds = !value.is_empty()
        && value
            .chars()
            .all(|c| c.is_ascii_graphic() && !"\"'\\#".contains(c));
    expect(
        holds,
        value,
        "a parameter's value",
        "write it without spaces, quotes, `#` or `\\`",
    )
}
