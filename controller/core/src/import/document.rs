//! The fleet file that an import is building.

use std::{collections::BTreeMap, ops::Range};

use nodeprep_manifest::rules;

use super::{
    encoding::Decoder,
    inner_toml,
    render::{self, Spans},
    table::{Entry, Key, Line, Table},
};
use crate::diagnostics::Mistake;

pub struct Document {
    /// The keys before the first header.
    pub top: Table,
    pub cluster: Table,
    pub delivery: Table,
    pub defaults: Table,
    pub groups: Vec<Table>,
    /// One limit covers the user data of all groups.
    pub decoder: Decoder,
}

impl Document {
    pub fn new(format: &str) -> Self {
        let mut top = Table::default();
        top.comment(format!(
            "From `nodeprep import {format}`. Read each comment, then run `nodeprep try`."
        ));
        top.comment("A failed script now keeps its node out. A script without a #! line runs in `bash -eo pipefail`.");
        top.comment(
            "A script that had no time limit gets all of the 15 minutes in which a node must join.",
        );
        top.set("version", 1);
        top.todo("make a key with `nodeprep keygen keys/fleet`");
        top.set("signing.key", "keys/fleet.key");
        Self {
            top,
            cluster: Table::named("cluster"),
            delivery: Table::named("delivery"),
            defaults: Table::named("defaults"),
            groups: Vec::new(),
            decoder: Decoder::default(),
        }
    }

    /// The region is signed, so a manifest without one must stay without.
    pub fn ask_for_region(&mut self) {
        let is_generated = self.groups.iter().any(|group| group.original.is_some());
        if !self.cluster.has("region") && !is_generated {
            self.cluster
                .todo("set `region`, without which nodes cannot read a store in S3");
        }
    }

    pub fn ask_for_delivery(&mut self) {
        if self.groups.iter().any(|group| !group.has("agent")) {
            self.delivery.todo(
                "set `agent = \"pulled\"` and `store = \"s3://BUCKET/PREFIX\"`; or `\"baked\"`, if the image has it",
            );
        }
    }

    /// Sets the one key without which there is no fleet file, on the first line of `[cluster]`.
    pub fn name_cluster(&mut self, name: Option<String>) {
        let mut first = Table::default();
        match name {
            Some(name) if rules::cluster_name(&name).is_ok() => first.set("name", name),
            unusable => {
                if let Some(name) = unusable {
                    self.cluster
                        .leave_out(format!("`{name}`, which is no cluster's name"));
                }
                first.todo("give the cluster's name");
                first.set("name", "my-cluster");
            }
        }
        self.cluster.lines.splice(..0, first.lines);
    }

    /// Sets the keys of `[cluster]` that user data gives, apart from its name.
    pub fn set_connection(&mut self, keys: BTreeMap<&str, String>) {
        for (key, value) in keys {
            if key != "name" {
                self.cluster.set(key, value);
            }
        }
    }

    /// Names a store that cannot exist, so that nothing is sent anywhere before the user has chosen one.
    pub fn need_store(&mut self) {
        self.delivery
            .todo("the manifest is too large for user data, so replace this with a store of yours");
        self.delivery.set("store", "https://store.invalid/nodeprep");
    }

    /// In the order of the file.
    fn tables(&self) -> impl Iterator<Item = &Table> {
        let fixed = [&self.top, &self.cluster, &self.delivery, &self.defaults];
        fixed.into_iter().chain(&self.groups)
    }

    pub fn render(&self) -> String {
        let mut tables = vec![&self.top, &self.cluster, &self.delivery];
        if !self.defaults.is_empty() {
            tables.push(&self.defaults);
        }
        tables.extend(&self.groups);
        render::text(&tables)
    }

    /// What the comments say was not carried over, each with its table.
    pub fn left_out(&self) -> Vec<String> {
        let mut all = Vec::new();
        for table in self.tables() {
            let of_scripts = table.scripts.iter().flat_map(|script| &script.lines);
            for line in table.lines.iter().chain(of_scripts) {
                let Line::LeftOut(what) = line else { continue };
                if table.header.is_empty() {
                    all.push(what.trim().to_owned());
                } else {
                    all.push(format!("[{}] {}", table.header, what.trim()));
                }
            }
        }
        all
    }

    /// Replaces with a comment whatever has one of the `mistakes` that were found in `text`, which
    /// [`Self::render`] gave. Returns whether there was any such thing.
    pub fn remove_invalid(&mut self, text: &str, mistakes: &[Mistake]) -> bool {
        let fixed = [
            &mut self.top,
            &mut self.cluster,
            &mut self.delivery,
            &mut self.defaults,
        ];
        let parsed = Spans::parse(text);
        let mut has_removed = false;
        for table in fixed.into_iter().chain(&mut self.groups) {
            let reasons = match &parsed {
                Some(spans) => remove_from(table, spans, mistakes),
                None => remove_unreadable(table, mistakes),
            };
            for reason in reasons {
                table.leave_out(reason);
                has_removed = true;
            }
        }
        if has_removed {
            return true;
        }
        // What is left is a mistake in a group's own name.
        let Some(spans) = parsed else { return false };
        for group in std::mem::take(&mut self.groups) {
            match first_in(spans.header(&group.header), mistakes) {
                Some(why) => {
                    self.top.leave_out(format!("`{}`: {why}", group.header));
                    has_removed = true;
                }
                None => self.groups.push(group),
            }
        }
        has_removed
    }
}

fn messages_in(span: Option<Range<usize>>, mistakes: &[Mistake]) -> impl Iterator<Item = &String> {
    mistakes
        .iter()
        .filter(move |mistake| span.as_ref().is_some_and(|it| it.contains(&mistake.offset)))
        .map(|mistake| &mistake.what)
}

fn first_in(span: Option<Range<usize>>, mistakes: &[Mistake]) -> Option<&String> {
    messages_in(span, mistakes).next()
}

/// Returns the reasons. They never repeat a value, which may have been refused as a secret.
fn remove_from(table: &mut Table, spans: &Spans, mistakes: &[Mistake]) -> Vec<String> {
    let mut reasons = Vec::new();
    table.lines.retain_mut(|line| {
        let Line::Entry(Entry { key, value }) = line else {
            return true;
        };
        let Some(entry) = spans.entry(&table.header, key) else {
            return true;
        };
        let of_entry = mistakes
            .iter()
            .filter(|it| entry.whole.contains(&it.offset));
        if let Some(pruned) = value
            .as_str()
            .and_then(|text| inner_toml::without(text, of_entry))
        {
            for (setting, why) in pruned.removed {
                reasons.push(format!("`{setting}` of `{key}`: {why}"));
            }
            let Some(rest) = pruned.text else {
                return false;
            };
            *value = rest.into();
            return true;
        }
        let of_whole = messages_in(Some(entry.whole), mistakes).last();
        if let Some(why) = of_whole {
            reasons.push(format!("`{key}`: {why}"));
        }
        if let Some(items) = value.as_array_mut() {
            let mut item_spans = entry.items.into_iter();
            items.retain(|_| {
                let why = messages_in(item_spans.next(), mistakes).last();
                if let Some(why) = why {
                    reasons.push(format!("`{key}`: {why}"));
                }
                why.is_none()
            });
        }
        of_whole.is_none()
    });
    let mut script_spans = spans.scripts(&table.header).into_iter();
    table.scripts.retain(|script| {
        let why = first_in(script_spans.next(), mistakes);
        if let Some(why) = why {
            reasons.push(format!("the script `{}`: {why}", script.name()));
        }
        why.is_none()
    });
    reasons
}

/// The same for a text that is not TOML at all, because a value is nested more deeply than its parser allows.
fn remove_unreadable(table: &mut Table, mistakes: &[Mistake]) -> Vec<String> {
    let Some(Mistake { what, .. }) = mistakes.first() else {
        return Vec::new();
    };
    let unreadable: Vec<Key> = table
        .entries()
        .filter(|entry| !render::is_readable(&entry.value))
        .map(|entry| entry.key.clone())
        .collect();
    let mut reasons = Vec::new();
    for key in unreadable {
        reasons.push(format!("`{key}`: {what}"));
        table.remove(key);
    }
    reasons
}
