//! Holds a value of `raw.karpenter` against what Karpenter's definitions allow.

use nodeprep_manifest::{Problem, rules::Verdict};
use regex_lite::Regex;
use serde_json::{Map, Value};

use crate::{
    diagnostics::{closest, suggest},
    kubelet::quantity,
};

/// What a value must be.
pub enum Shape {
    Flag,
    /// A whole number, from the first to the second.
    Whole(u64, u64),
    /// Text that matches a pattern, and the same in words.
    Text(&'static str, &'static str),
    /// Text that follows one of nodeprep's own rules.
    Named(fn(&str) -> Verdict),
    OneOf(&'static [&'static str]),
    /// A whole number, or text such as `100Gi`.
    Quantity,
    /// With at least and at most this many items.
    List(&'static Shape, usize, usize),
    /// The fields that it must have, and those that it may have.
    Table(Fields, Fields),
    /// A table with any keys.
    Map(&'static Shape),
    /// Any table.
    Unknown,
    /// A shape, and a rule for what has it. The rule says what is wrong.
    Ruled(&'static Shape, fn(&Value) -> Option<&'static str>),
}

type Fields = &'static [(&'static str, Shape)];

/// What was found of one value.
#[derive(Default)]
pub struct Flaws {
    pub errors: Vec<Problem>,
    /// Fields that a newer Karpenter may have.
    pub warnings: Vec<Problem>,
}

const REMEDY: &str = "write it as Karpenter's API has it";

impl Shape {
    pub fn check(&self, value: &Value, path: &str, flaws: &mut Flaws) {
        let must_be = |words: &str| Problem::new(format!("`{path}` must be {words}"), REMEDY);
        let text = value.as_str();
        let problem = match self {
            Self::Flag => (!value.is_boolean()).then(|| must_be("true or false")),
            Self::Whole(least, most) => {
                let fits = value
                    .as_u64()
                    .is_some_and(|it| (*least..=*most).contains(&it));
                (!fits).then(|| must_be(&format!("a whole number from {least} to {most}")))
            }
            Self::Text(pattern, words) => {
                let pattern = Regex::new(pattern).expect("the patterns are valid");
                (!text.is_some_and(|text| pattern.is_match(text))).then(|| must_be(words))
            }
            Self::Named(rule) => match text {
                Some(text) => rule(text).err().map(|it| it.at(format!("`{path}`"))),
                None => Some(must_be("a string")),
            },
            Self::OneOf(words) => match text {
                Some(text) if words.contains(&text) => None,
                _ => Some(Problem::new(
                    format!("`{path}` must be one of {}", words.join(", ")),
                    suggest(text.unwrap_or_default(), words),
                )),
            },
            Self::Quantity => {
                let fits = value.is_i64() || text.and_then(quantity).is_some();
                (!fits).then(|| must_be("a whole number, or a quantity such as \"100Gi\""))
            }
            Self::List(item, least, most) => match value.as_array() {
                Some(items) if (*least..=*most).contains(&items.len()) => {
                    for (index, value) in items.iter().enumerate() {
                        item.check(value, &format!("{path}[{index}]"), flaws);
                    }
                    None
                }
                _ => Some(must_be(&format!("a list of {least} to {most} items"))),
            },
            Self::Table(..) | Self::Map(_) | Self::Unknown => match value.as_object() {
                Some(table) => {
                    self.check_table(table, path, flaws);
                    None
                }
                None => Some(must_be("a table")),
            },
            Self::Ruled(shape, rule) => {
                let earlier = flaws.errors.len();
                shape.check(value, path, flaws);
                let what = (flaws.errors.len() == earlier).then(|| rule(value));
                what.flatten()
                    .map(|what| Problem::new(format!("`{path}` {what}"), REMEDY))
            }
        };
        flaws.errors.extend(problem);
    }

    fn check_table(&self, table: &Map<String, Value>, path: &str, flaws: &mut Flaws) {
        let given = table.iter().filter(|(_, value)| !value.is_null());
        for (key, value) in given {
            let path = format!("{path}.{}", key.escape_debug());
            match self {
                Self::Map(shape) => shape.check(value, &path, flaws),
                Self::Table(required, optional) => {
                    let known = || required.iter().chain(*optional);
                    match known().find(|(name, _)| name == key) {
                        Some((_, shape)) => shape.check(value, &path, flaws),
                        None => unknown(key, &path, known().map(|it| it.0), flaws),
                    }
                }
                _ => {}
            }
        }
        if let Self::Table(required, _) = self {
            for (name, _) in required.iter().filter(|it| !table.contains_key(it.0)) {
                let what = format!("`{path}` needs `{name}`");
                flaws.errors.push(Problem::new(what, REMEDY));
            }
        }
    }
}

/// A slip of the pen is a mistake. Any other name may be newer than nodeprep.
fn unknown<'a>(key: &str, path: &str, known: impl Iterator<Item = &'a str>, flaws: &mut Flaws) {
    match closest(key, known) {
        Some(meant) => flaws.errors.push(Problem::new(
            format!("Karpenter has no field `{path}`"),
            format!("did you mean `{meant}`?"),
        )),
        None => flaws.warnings.push(Problem::new(
            format!("Karpenter refuses or drops `{path}`, unless it is newer than nodeprep"),
            "remove it, unless your Karpenter has that field",
        )),
    }
}
