//! Holds each key and its type against what one version of containerd knows.

use std::{collections::BTreeMap, sync::LazyLock};

use nodeprep_manifest::{
    Problem,
    sections::containerd::{CRI_V2, IMAGES_V3, RUNTIME_V3, is_empty_retired_key},
};
use toml::{Table, Value};

use super::{Finding, Format, Version, dotted};
use crate::{diagnostics::closest, kubelet};

/// Stands for any key of a table, and for any item of a list of tables.
const ANY: &str = "*";
/// The switches that asking the programs does not show: each with its column, its plugin and its key.
const UNSEEN: [[&str; 3]; 2] = [
    // It came with 1.7.26, after the build that was asked. Amazon Linux 2 has it.
    ["1.7/2", "io.containerd.service.v1.diff-service", "sync_fs"],
    // The migration takes a value of any type. Source: containerd/containerd, `core/runtime/v2/shim_manager.go`.
    ["2.1/2", "io.containerd.runtime.v2.task", "sched_core"],
];

/// runc's `options`. containerd reads them only when a pod starts, in any letter case, and passes over any other.
/// Source: containerd/containerd, `api/types/runc/options/oci.proto`.
pub const RUNC_OPTIONS: [(&str, Kind); 13] = [
    ("BinaryName", Kind::String),
    ("CriuImagePath", Kind::String),
    ("CriuPath", Kind::String),
    ("CriuWorkPath", Kind::String),
    ("IoGid", Kind::Unsigned),
    ("IoUid", Kind::Unsigned),
    ("NoNewKeyring", Kind::Bool),
    ("NoPivotRoot", Kind::Bool),
    ("Root", Kind::String),
    ("ShimCgroup", Kind::String),
    ("SystemdCgroup", Kind::Bool),
    ("TaskApiAddress", Kind::String),
    ("TaskApiVersion", Kind::Unsigned),
];

/// What a key takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Int,
    Unsigned,
    Float,
    String,
    Duration,
    Strings,
    Table,
    Tables,
    /// A table whose keys containerd passes on unread.
    Free,
}

type Column = BTreeMap<Vec<&'static str>, Kind>;

/// By the name in the table's head, such as `2.1/3`.
static COLUMNS: LazyLock<BTreeMap<&str, Column>> = LazyLock::new(|| {
    let mut rows = include_str!("keys.txt")
        .lines()
        .filter(|line| !line.starts_with('#'));
    let head: Vec<&str> = rows.next().expect("it has a head").split(' ').collect();
    let mut columns: BTreeMap<&str, Column> = BTreeMap::new();
    for row in rows {
        let cells: Vec<&str> = row.split(' ').collect();
        for (name, cell) in head.iter().zip(&cells).skip(1) {
            if let Some(kind) = Kind::of_cell(cell) {
                let path = cells[0].split('/').collect();
                columns.entry(name).or_default().insert(path, kind);
            }
        }
    }
    for [name, plugin, key] in UNSEEN {
        let path = vec!["plugins", plugin, key];
        columns.entry(name).or_default().insert(path, Kind::Bool);
    }
    columns
});

fn column(version: Version, format: Format) -> &'static Column {
    &COLUMNS[match (version, format) {
        (Version::V1_7, _) => "1.7/2",
        (Version::V2_1, Format::V2) => "2.1/2",
        (Version::V2_1, Format::V3) => "2.1/3",
    }]
}

impl Kind {
    fn of_cell(cell: &str) -> Option<Self> {
        Some(match cell {
            "bool" => Self::Bool,
            "int" => Self::Int,
            "unsigned" => Self::Unsigned,
            "float" => Self::Float,
            "string" => Self::String,
            "duration" => Self::Duration,
            "strings" => Self::Strings,
            "table" => Self::Table,
            "tables" => Self::Tables,
            "free" => Self::Free,
            "-" => return None,
            _ => panic!("keys.txt has the cell `{cell}`"),
        })
    }

    pub fn takes(self, value: &Value) -> bool {
        let items = value.as_array();
        match self {
            Self::Bool => value.is_bool(),
            Self::Int => value.is_integer(),
            Self::Unsigned => value.as_integer().is_some_and(|number| number >= 0),
            Self::Float => value.is_float(),
            Self::String => value.is_str(),
            Self::Duration => value.as_str().and_then(kubelet::duration).is_some(),
            Self::Strings => items.is_some_and(|items| items.iter().all(Value::is_str)),
            Self::Table | Self::Free => value.is_table(),
            Self::Tables => items.is_some_and(|items| items.iter().all(Value::is_table)),
        }
    }

    /// The mistake of a value at `keys` that it does not take. The value may be a password, and is not shown.
    pub fn refusal(self, keys: &[String]) -> Finding {
        let remedy = match self {
            Self::Bool => "write `true` or `false`, without quotes",
            Self::Int => "write a whole number, without quotes",
            Self::Unsigned => "write a whole number of 0 or more, without quotes",
            Self::Float => "write a number with a decimal point, without quotes",
            Self::String => "write a string, in quotes",
            Self::Duration => "write a duration with its unit, in quotes, such as \"1m30s\"",
            Self::Strings => "write a list of strings",
            Self::Table | Self::Free => "write a table",
            Self::Tables => "write a list of tables",
        };
        let what = format!("containerd would refuse the value of `{}`", dotted(keys));
        Finding {
            keys: keys.into(),
            problem: Problem::new(what, remedy),
            is_certain: true,
        }
    }
}

/// With `may_be_newer`, a key that is new to us may be right.
pub fn check(
    settings: &Table,
    version: Version,
    format: Format,
    may_be_newer: bool,
) -> Vec<Finding> {
    let mut walk = Walk {
        known: column(version, format),
        format,
        may_be_newer,
        found: Vec::new(),
    };
    walk.table(settings, &[], &[]);
    walk.found
}

/// What a key is that containerd does not know where it stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stray {
    /// With the key that was meant.
    Misspelt(&'static str),
    /// With the table that has it.
    Misplaced(&'static [&'static str]),
    /// An unrelated table has a key of that name.
    MaybeMisplaced(&'static [&'static str]),
    OptionOfRunc,
    /// Only containerd 1 has it.
    Dropped,
    /// Version 3 of the configuration has another key for this one.
    SandboxImage,
    MaybeNewer,
    Unknown,
}

impl Stray {
    fn remedy(self) -> String {
        match self {
            Self::Misspelt(meant) => format!("did you mean `{meant}`?"),
            Self::Misplaced([]) => "move it to the top, before any table".into(),
            Self::Misplaced(home) => format!("move it under `[{}]`", dotted(home)),
            Self::MaybeMisplaced(home) => format!("remove it, or move it under `[{}]`", dotted(home)),
            Self::OptionOfRunc => "move it to the runtime's `options`".into(),
            Self::Dropped => "remove it; containerd 2 has dropped it".into(),
            Self::SandboxImage => format!("write `pinned_images.sandbox` under `[plugins.\"{IMAGES_V3}\"]`"),
            Self::MaybeNewer => "remove it, unless the image's containerd is another than the 1.7 and 2.1 that nodeprep has read; a node whose containerd ignores it stays out".into(),
            Self::Unknown => "remove it".into(),
        }
    }
}

struct Walk {
    known: &'static Column,
    format: Format,
    may_be_newer: bool,
    found: Vec<Finding>,
}

impl Walk {
    /// `above` leads to the table in the user's settings, and `row` to it in the column.
    fn table(&mut self, table: &Table, above: &[String], row: &[&'static str]) {
        for (key, value) in table {
            let keys = [above, std::slice::from_ref(key)].concat();
            let known = self
                .under(row)
                .find(|(name, _)| name == key || *name == ANY);
            let Some((name, kind)) = known else {
                if sets_anything(value) && !is_empty_retired_key(key, value.as_str()) {
                    self.found.push(self.unknown(keys, row, key));
                }
                continue;
            };
            let row = [row, &[name]].concat();
            match (kind, value) {
                _ if !kind.takes(value) => self.found.push(kind.refusal(&keys)),
                (Kind::Table, Value::Table(inner)) => self.table(inner, &keys, &row),
                (Kind::Tables, Value::Array(items)) => {
                    let row = [&row[..], &[ANY]].concat();
                    for item in items.iter().filter_map(Value::as_table) {
                        self.table(item, &keys, &row);
                    }
                }
                _ => {}
            }
        }
    }

    /// The keys of the table at `row`.
    fn under(&self, row: &[&'static str]) -> impl Iterator<Item = (&'static str, Kind)> {
        self.known.iter().filter_map(move |(path, kind)| {
            let (name, above) = path.split_last()?;
            (above == row).then_some((*name, *kind))
        })
    }

    fn unknown(&self, keys: Vec<String>, row: &[&'static str], key: &str) -> Finding {
        let stray = self.stray(row, key);
        let is_certain = stray != Stray::MaybeNewer;
        let verb = if is_certain { "would" } else { "may" };
        let what = format!("containerd {verb} ignore `{}`", dotted(&keys));
        Finding {
            problem: Problem::new(what, stray.remedy()),
            keys,
            is_certain,
        }
    }

    fn stray(&self, row: &[&'static str], key: &str) -> Stray {
        let near = closest(key, self.under(row).map(|(name, _)| name));
        if let Some(meant) = near.filter(|meant| is_slip(key, meant)) {
            return Stray::Misspelt(meant);
        }
        let home = self.home_of(key, row);
        let is_plainly_its =
            |home: &&[&str]| home.is_empty() || row.is_empty() || (is_cri(home) && is_cri(row));
        if let Some(home) = home.filter(is_plainly_its) {
            return Stray::Misplaced(home);
        }
        if matches!(row, [.., "runtimes", ANY])
            && RUNC_OPTIONS.iter().any(|(option, _)| *option == key)
        {
            return Stray::OptionOfRunc;
        }
        if let Some(stray) = self.of_containerd_1(row, key) {
            return stray;
        }
        // Builds differ in their plugins.
        if self.may_be_newer || row == ["plugins"] {
            return Stray::MaybeNewer;
        }
        match (home, near) {
            (Some(home), _) => Stray::MaybeMisplaced(home),
            (None, Some(meant)) => Stray::Misspelt(meant),
            (None, None) => Stray::Unknown,
        }
    }

    /// What has become of the key, if containerd 1.7 has it in this table or elsewhere in its CRI.
    fn of_containerd_1(&self, row: &[&'static str], key: &str) -> Option<Stray> {
        let is_its = |path: &Vec<&str>| match path.split_last() {
            Some((name, above)) => *name == key && (above == row || (is_cri(above) && is_cri(row))),
            None => false,
        };
        if row == ["plugins"] || !column(Version::V1_7, Format::V2).keys().any(is_its) {
            return None;
        }
        Some(match (self.format, key) {
            (Format::V3, "sandbox_image") => Stray::SandboxImage,
            (Format::V3, "sandbox_mode") => Stray::Misspelt("sandboxer"),
            (Format::V2 | Format::V3, _) => Stray::Dropped,
        })
    }

    /// The table that has this key, and is most like the one at `row`.
    fn home_of(&self, key: &str, row: &[&'static str]) -> Option<&'static [&'static str]> {
        let homes = self.known.keys().filter_map(|path| {
            let (name, above) = path.split_last()?;
            (*name == key).then_some(above)
        });
        homes.min_by_key(|home| (is_cri(home) != is_cri(row), home.len()))
    }
}

/// Whether a value is more than empty tables.
fn sets_anything(value: &Value) -> bool {
    match value {
        Value::Table(table) => table.values().any(sets_anything),
        _ => true,
    }
}

fn is_cri(row: &[&str]) -> bool {
    matches!(row, ["plugins", CRI_V2 | IMAGES_V3 | RUNTIME_V3, ..])
}

/// Whether `key` is too like `meant` to be a key of its own. containerd's `enable_cdi` and `enable_criu` differ in two letters.
fn is_slip(key: &str, meant: &str) -> bool {
    let plain = |text: &str| text.replace(['-', '_'], "").to_lowercase();
    let allowed = if meant.len() < 16 { 1 } else { 2 };
    strsim::damerau_levenshtein(&plain(key), &plain(meant)) <= allowed
}
