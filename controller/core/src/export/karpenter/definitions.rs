//! The shapes of the fields that `raw.karpenter` takes. tests/exports holds them against the real definitions.
//!
//! Source: aws/karpenter-provider-aws v1.14.1, `pkg/apis/crds/`.

use std::collections::BTreeSet;

use nodeprep_manifest::rules::{label_value, qualified_name};
use serde_json::Value;

use super::shape::Shape::{self, List, Map, Named, OneOf, Quantity, Ruled, Table, Text, Whole};

const INT32: u64 = i32::MAX as u64;
/// For a list to which the definition sets no limit.
const MANY: usize = 1000;

pub const ANY_TEXT: Shape = Text("", "a string");
pub const NAME: Shape = Text(".", "a string that is not empty");
pub const COUNT: Shape = Whole(0, INT32);
pub const WEIGHT: Shape = Whole(1, 100);
pub const LIMITS: Shape = Map(&Quantity);
pub const DURATION: Shape = Text(r"^(\d+[smh])+$", "a time such as \"1h30m\"");
pub const DURATION_OR_NEVER: Shape = Text(
    r"^((\d+[smh])+|Never)$",
    "a time such as \"720h\", or \"Never\"",
);

pub const METADATA: Shape = Ruled(
    &Table(
        &[],
        &[
            ("annotations", Map(&ANY_TEXT)),
            ("labels", Map(&Named(label_value))),
        ],
    ),
    |metadata| {
        let tables = || metadata.as_object().into_iter().flatten();
        let mut keys = tables()
            .filter_map(|it| it.1.as_object())
            .flat_map(|it| it.keys());
        if tables().any(|(name, _)| name != "annotations" && name != "labels") {
            Some("takes only `annotations` and `labels`")
        } else {
            keys.any(|key| qualified_name(key).is_err())
                .then_some("has a key that Kubernetes does not take")
        }
    },
);

pub const DISRUPTION: Shape = Table(
    &[],
    &[
        ("budgets", List(&BUDGET, 0, 50)),
        ("consolidateAfter", DURATION_OR_NEVER),
        (
            "consolidationPolicy",
            OneOf(&["WhenEmpty", "WhenEmptyOrUnderutilized", "Balanced"]),
        ),
    ],
);

const BUDGET: Shape = Ruled(
    &Table(
        &[],
        &[
            (
                "duration",
                Text(
                    r"^(\d+[hm]|\d+h\d+m)(0s)?$",
                    "hours and minutes, such as \"8h30m\"",
                ),
            ),
            (
                "nodes",
                Text(
                    r"^((100|\d{1,2})%|\d+)$",
                    "a string such as \"3\" or \"10%\"",
                ),
            ),
            (
                "reasons",
                List(&OneOf(&["Underutilized", "Empty", "Drifted"]), 0, 3),
            ),
            (
                "schedule",
                Text(
                    r"^@(annually|yearly|monthly|weekly|daily|midnight|hourly)$|^\S+(\s+\S+){4}$",
                    "the five fields of a crontab, or a word such as \"@daily\"",
                ),
            ),
        ],
    ),
    |budget| {
        if has(budget, "schedule") != has(budget, "duration") {
            Some("needs both `schedule` and `duration`, or neither")
        } else {
            has_twice(items(&budget["reasons"]).iter().map(Value::to_string))
                .then_some("has a reason twice")
        }
    },
);

pub const REQUIREMENTS: Shape = List(&Ruled(&REQUIREMENT, check_requirement), 0, 100);

const REQUIREMENT: Shape = Table(
    &[
        ("key", Named(qualified_name)),
        (
            "operator",
            OneOf(&[
                "In",
                "NotIn",
                "Exists",
                "DoesNotExist",
                "Gt",
                "Lt",
                "Gte",
                "Lte",
            ]),
        ),
    ],
    &[
        ("minValues", Whole(1, 50)),
        ("values", List(&ANY_TEXT, 0, MANY)),
    ],
);

fn check_requirement(requirement: &Value) -> Option<&'static str> {
    let values = items(&requirement["values"]);
    let is_number = |value: &Value| value.as_str().is_some_and(|it| it.parse::<u64>().is_ok());
    match requirement["operator"].as_str()? {
        "In" if values.is_empty() => Some("needs `values`"),
        "In" if requirement["minValues"].as_u64() > Some(values.len() as u64) => {
            Some("has fewer `values` than its `minValues`")
        }
        "Gt" | "Lt" | "Gte" | "Lte" if !matches!(values, [only] if is_number(only)) => {
            Some("needs one value, which is a whole number in quotes")
        }
        _ => None,
    }
}

pub const TAINTS: Shape = List(
    &Table(
        &[
            (
                "effect",
                OneOf(&["NoSchedule", "PreferNoSchedule", "NoExecute"]),
            ),
            ("key", Named(qualified_name)),
        ],
        &[("timeAdded", ANY_TEXT), ("value", Named(label_value))],
    ),
    1,
    MANY,
);

const TAGS: Shape = Ruled(&Map(&NAME), |tags| {
    let tags = tags.as_object()?;
    (tags.len() > 20 || tags.contains_key("")).then_some("takes up to 20 tags, each with a name")
});

pub const SUBNETS: Shape = Ruled(
    &List(
        &Table(
            &[],
            &[
                ("id", Text("subnet-[0-9a-z]+", "a subnet's id")),
                ("tags", TAGS),
            ],
        ),
        1,
        30,
    ),
    |terms| check_terms(terms, &["id", "tags"]),
);

pub const SECURITY_GROUPS: Shape = Ruled(
    &List(
        &Table(
            &[],
            &[
                ("id", Text("sg-[0-9a-z]+", "a security group's id")),
                ("name", ANY_TEXT),
                ("tags", TAGS),
            ],
        ),
        1,
        30,
    ),
    |terms| check_terms(terms, &["id", "name", "tags"]),
);

/// Each term needs one of `ways`. The definition refuses a mix of them only where every term has one.
fn check_terms(terms: &Value, ways: &[&str]) -> Option<&'static str> {
    let count = |term: &Value| ways.iter().filter(|way| has(term, way)).count();
    if items(terms).iter().any(|term| count(term) == 0) {
        Some(SELECTS_NOTHING)
    } else {
        let is_mixed = |way: &&str| items(terms).iter().all(|it| has(it, way) && count(it) > 1);
        let mut alone = ways.iter().filter(|way| **way != "tags");
        alone.any(is_mixed).then_some(MIXES)
    }
}

const SELECTS_NOTHING: &str = "has a term that selects nothing";
const MIXES: &str = "has a term that selects in two ways at once";

pub const RESERVATIONS: Shape = Ruled(
    &List(
        &Table(
            &[],
            &[
                ("id", Text("^cr-[0-9a-z]+$", "a capacity reservation's id")),
                ("instanceMatchCriteria", OneOf(&["open", "targeted"])),
                (
                    "ownerID",
                    Text(r"^\d{12}$", "an account's twelve digits, in quotes"),
                ),
                ("tags", TAGS),
            ],
        ),
        1,
        30,
    ),
    |terms| {
        let terms = items(terms);
        let others = ["tags", "ownerID", "instanceMatchCriteria"];
        if terms
            .iter()
            .any(|term| !has_any(term, &["id", "tags", "instanceMatchCriteria"]))
        {
            Some(SELECTS_NOTHING)
        } else {
            let is_mixed = |term: &Value| has(term, "id") && has_any(term, &others);
            terms.iter().all(is_mixed).then_some(MIXES)
        }
    },
);

pub const IMAGES: Shape = Ruled(
    &List(
        &Table(
            &[],
            &[
                (
                    "alias",
                    Text(
                        "^(al2|al2023|bottlerocket)@.{1,17}$",
                        "such as \"al2023@v20260101\"",
                    ),
                ),
                ("id", Text("ami-[0-9a-z]+", "an image's id")),
                ("name", ANY_TEXT),
                ("owner", ANY_TEXT),
                ("ssmParameter", ANY_TEXT),
                ("tags", TAGS),
            ],
        ),
        1,
        30,
    ),
    check_images,
);

fn check_images(terms: &Value) -> Option<&'static str> {
    let terms = items(terms);
    let is_mixed = |term: &Value| {
        let has_filter = has_any(term, &["tags", "name", "owner"]);
        (has(term, "id") && has(term, "alias")) || (has_any(term, &["id", "alias"]) && has_filter)
    };
    let ways = ["alias", "id", "name", "ssmParameter", "tags"];
    if terms.iter().any(|term| !has_any(term, &ways)) {
        Some(SELECTS_NOTHING)
    } else if terms.iter().any(is_mixed) {
        Some(MIXES)
    } else {
        (terms.len() > 1 && terms.iter().any(|term| has(term, "alias")))
            .then_some("takes no other term beside an `alias`")
    }
}

pub const PLACEMENT: Shape = Ruled(
    &Table(
        &[],
        &[
            ("id", Text("^pg-[0-9a-z]+$", "a placement group's id")),
            ("name", NAME),
        ],
    ),
    |selector| {
        (has(selector, "id") == has(selector, "name")).then_some("needs either `id` or `name`")
    },
);

pub const CONNECTION_TRACKING: Shape = Table(
    &[],
    &[
        ("tcpEstablishedTimeout", Whole(60, 432_000)),
        ("udpStreamTimeout", Whole(60, 180)),
        ("udpTimeout", Whole(30, 60)),
    ],
);

pub const CPU_OPTIONS: Shape = Table(
    &[],
    &[("nestedVirtualization", OneOf(&["enabled", "disabled"]))],
);

pub const INTERFACES: Shape = Ruled(
    &List(
        &Table(
            &[
                ("deviceIndex", COUNT),
                ("interfaceType", OneOf(&["interface", "efa-only"])),
                ("networkCardIndex", COUNT),
            ],
            &[],
        ),
        1,
        150,
    ),
    check_interfaces,
);

fn check_interfaces(interfaces: &Value) -> Option<&'static str> {
    let all = items(interfaces);
    let card = |it: &Value| it["networkCardIndex"].as_u64();
    let place = |it: &Value| (card(it), it["deviceIndex"].as_u64());
    let is_efa = |it: &&Value| it["interfaceType"] == "efa-only";
    if !all
        .iter()
        .any(|it| place(it) == (Some(0), Some(0)) && !is_efa(&it))
    {
        Some("needs an `interface` as device 0 of card 0")
    } else if has_twice(all.iter().map(place)) {
        Some("has one device twice")
    } else {
        has_twice(all.iter().filter(is_efa).map(card)).then_some("has two EFA devices on one card")
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// An export leaves out an empty table.
fn has(table: &Value, field: &str) -> bool {
    let value = &table[field];
    !value.is_null() && value.as_object().is_none_or(|inner| !inner.is_empty())
}

fn has_any(table: &Value, fields: &[&str]) -> bool {
    fields.iter().any(|field| has(table, field))
}

fn has_twice<T: Ord>(mut all: impl Iterator<Item = T>) -> bool {
    let mut seen = BTreeSet::new();
    all.any(|one| !seen.insert(one))
}
