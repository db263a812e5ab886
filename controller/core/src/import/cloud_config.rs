//! The parts of a `#cloud-config` that have a step of their own.

use nodeprep_manifest::{Phase, When, text};
use serde_json::{Value, json};

use super::{
    bootstrap::Joining,
    fields::{Fields, text_of},
    mime,
    script::{
        Timing, {self},
    },
    sheet::Table,
};

/// Returns `runcmd` as a script, which cloud-init runs after all others.
pub fn read(table: &mut Table, joining: &mut Joining, mut config: Fields) -> Option<String> {
    if let Some(commands) = config.list("bootcmd").and_then(|commands| script_of(&commands)) {
        script::carry(table, joining, "bootcmd", &commands, Timing(When::EveryBoot, Phase::Early));
    }
    config.list("write_files").into_iter().flatten().for_each(|entry| file(table, Fields::of(entry)));
    config.list("packages").into_iter().flatten().for_each(|name| table.push("node.packages", name));
    let trusted = ["ca_certs.trusted", "ca-certs.trusted"].into_iter().filter_map(|key| config.list(key)).flatten();
    for (number, pem) in (1..).zip(trusted) {
        table.set(&format!("node.certs.trusted-{number}.pem"), pem);
    }
    let commands = config.list("runcmd").and_then(|commands| script_of(&commands));
    config.take("merge_how");
    config.leave_rest(table, " of the cloud-config");
    commands
}

/// As cloud-init joins them: a string is a line of shell, and a list is one command's words.
fn script_of(commands: &[Value]) -> Option<String> {
    let line = |command: &Value| match command.as_array() {
        Some(words) => {
            shlex::try_join(Vec::from_iter(words.iter().filter_map(text_of)).iter().map(String::as_str)).ok()
        }
        None => text_of(command),
    };
    let lines: String = commands.iter().filter_map(line).map(|line| line + "\n").collect();
    (!lines.is_empty()).then(|| format!("#!/bin/sh\n{lines}"))
}

fn file(table: &mut Table, mut entry: Fields) {
    let path = entry.text("path").unwrap_or_default();
    let content = entry.take("content").as_ref().map_or(Some(String::new()), text_of);
    let content = match entry.text("encoding").filter(|encoding| encoding != "text/plain") {
        Some(_) => content.and_then(|packed| text::from_base64(&packed)).and_then(|bytes| {
            match bytes.starts_with(&[0x1f, 0x8b]) {
                true => mime::unwrap(&bytes).ok(),
                false => String::from_utf8(bytes).ok(),
            }
        }),
        None => content,
    };
    // YAML 1.1 reads `0644` as octal, and this parser as it is written.
    let mode =
        entry.text("permissions").map(|mode| format!("{:0>4}", mode.trim_start_matches("0o").trim_end_matches(".0")));
    let fields = [("mode", json!(mode)), ("owner", json!(entry.text("owner"))), ("content", json!(content))];
    entry.take("defer");
    let rest = entry.rest();
    if content.is_none() || rest.values().any(|value| *value != false) {
        let why = if content.is_none() {
            "is not text".into()
        } else {
            format!("uses {}", Vec::from_iter(rest.keys().cloned()).join(", "))
        };
        return table.leave_out(format!("the file {path} of `write_files`, which {why}"));
    }
    let key = format!("node.files.{}", super::toml_text::key(&path));
    fields.into_iter().for_each(|(name, value)| table.set_in(&key, name, value));
}
