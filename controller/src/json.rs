//! Laying one JSON document over another, and trimming one.

use serde_json::{Value, json};

pub use crate::release::merge;

/// Removes what is unset, and the tables and lists that this leaves empty.
pub fn prune(value: &mut Value) {
    let is_set = |value: &Value| !value.is_null() && *value != json!({}) && *value != json!([]);
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            prune(field);
            is_set(field)
        }),
        Value::Array(items) => items.iter_mut().for_each(prune),
        _ => {}
    }
}

/// `value`, pruned.
pub fn pruned(mut value: Value) -> Value {
    prune(&mut value);
    value
}
