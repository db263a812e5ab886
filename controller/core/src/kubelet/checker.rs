//! What every rule needs: the merged settings to read, and a finding put down to the user's own.

use nodeprep_manifest::Problem;
use serde_json::Value;

use super::{Finding, Subject, names::Config, syntax};

/// What comes of a setting.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// kubelet refuses it.
    Exit,
    /// kubelet runs, and the cluster gets no proper node.
    Useless,
    /// It was most likely not meant, or depends on the machine.
    Doubt,
}

pub struct Checker<'a> {
    pub merged: &'a Config,
    pub found: Vec<Finding>,
}

pub fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty() && syntax::duration(text) != Some(0.0),
        Value::Array(items) => !items.is_empty(),
        _ => true,
    }
}

impl<'a> Checker<'a> {
    pub fn new(merged: &'a Config) -> Self {
        Self {
            merged,
            found: Vec::new(),
        }
    }

    /// It is put down to the first of `fields` that the user has set.
    pub fn report(
        &mut self,
        outcome: Outcome,
        applies: bool,
        fields: &[&str],
        what: impl Into<String>,
        remedy: &str,
    ) {
        if applies {
            let subject = fields.iter().find_map(|field| self.merged.source(field));
            self.add(outcome, subject, what.into(), remedy);
        }
    }

    /// The same for one entry of a field that is a table.
    pub fn report_entry(
        &mut self,
        outcome: Outcome,
        field: &str,
        key: &str,
        what: String,
        remedy: &str,
    ) {
        let subject = self.merged.source_of(vec![field.into(), key.into()]);
        self.add(outcome, subject, what, remedy);
    }

    fn add(&mut self, outcome: Outcome, subject: Option<Subject>, what: String, remedy: &str) {
        let Some(subject) = subject else { return };
        let what = match outcome {
            Outcome::Exit => format!("kubelet would exit: {what}"),
            Outcome::Useless | Outcome::Doubt => what,
        };
        self.found.push(Finding {
            subject,
            problem: Problem::new(what, remedy),
            is_certain: outcome != Outcome::Doubt,
        });
    }

    /// A number, or a duration's seconds.
    pub fn number(&self, field: &str) -> Option<f64> {
        let value = self.merged.get(field);
        value.as_f64().or_else(|| syntax::duration(value.as_str()?))
    }

    pub fn entries(&self, field: &str) -> impl Iterator<Item = (&'a String, &'a str)> + use<'a> {
        self.merged
            .get(field)
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(key, value)| Some((key, value.as_str()?)))
    }

    pub fn items(&self, field: &str) -> Vec<&'a str> {
        self.merged
            .get(field)
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .collect()
    }
}
