//! `nodeprep audit`.

use std::collections::BTreeMap;

use nodeprep_core::{
    Error, Result,
    audit::{self, Audit, Control, Counts, Expected, Row},
    export,
    fleet::Group,
    style::{BOLD, not_checked, printable},
    world::World,
};
use nodeprep_manifest::keys::PublicKey;
use serde_json::json;
use time::OffsetDateTime;

use super::{
    args::{AuditArgs, AuditFormat},
    session::Session,
    table::table,
};
use crate::{
    cloud::{observe, signing::Signer},
    commands::Answer,
};

impl Session<'_> {
    pub async fn audit(&self, args: &AuditArgs) -> Result<Answer> {
        let world = observe::resources(self.aws, &self.fleet.cluster.name).await?;
        self.check_identity(&world.cluster)?;
        let without = "Without it, no node can be audited.";
        let Some(api) = self.access.open(&world, without).await else {
            return Err(Error::failed(
                "no node was audited",
                "the warning above says what is missing",
            ));
        };
        let inventory = observe::inventory(self.aws, Some(api), self.fleet).await?;
        let names = self.group_names(&world, &inventory.hosts)?;
        let signers = self.trusted_key_ids().await;
        let mut expected = BTreeMap::new();
        for group in &self.fleet.groups {
            if names.contains(&group.name) {
                let of_group = self.expected_of(&world, group, signers.as_deref()).await?;
                expected.insert(group.name.as_str(), of_group);
            }
        }

        let hosts = inventory
            .hosts
            .iter()
            .filter(|host| host.is_running() && self.covers(&world, host))
            .map(|host| (host, host.group(&world, self.fleet)));
        let now = OffsetDateTime::now_utc().unix_timestamp();
        let mut report = Audit::new(&world.cluster.arn, hosts, &expected, now);
        if signers.is_none() {
            report.unchecked.push(
                "who signed the manifests, since the fleet file has no `signing.trust` and its key cannot be read here".into(),
            );
        }
        if !self.common.groups.is_empty() {
            let scope = self.common.groups.join(", ");
            report
                .unchecked
                .push(format!("the nodes of any group but {scope}"));
        }
        let text = match args.format {
            AuditFormat::Text => text(&report),
            AuditFormat::Json => format!("{:#}\n", json!(report)),
            AuditFormat::Csv => audit::csv::write(&report),
            AuditFormat::Html => audit::html::write(&report),
        };
        Ok(Answer::new(text, json!(report)).differs_if(!report.passes()))
    }

    /// What the group's nodes should have: one of its manifests, with that one's latest update.
    async fn expected_of<'a>(
        &self,
        world: &World,
        group: &'a Group,
        signers: Option<&'a [String]>,
    ) -> Result<Expected<'a>> {
        let mut manifests = Vec::new();
        for manifest in export::manifests(self.fleet, world, group) {
            let latest = observe::latest_update(self.aws, &manifest).await?;
            manifests.push((manifest.digest(), latest.map(|update| update.serial())));
        }
        Ok(Expected {
            group,
            manifests,
            signers,
        })
    }

    /// The ids of the keys that the file has nodes trust. An auditor may lack the signing key, which is the default.
    async fn trusted_key_ids(&self) -> Option<Vec<String>> {
        if !self.fleet.trust.is_empty() {
            return Some(self.fleet.trust.iter().map(PublicKey::id).collect());
        }
        let signer = Signer::open(self.aws, self.fleet.signing_key.as_ref()?)
            .await
            .ok()?;
        Some(vec![signer.public().id()])
    }
}

fn text(report: &Audit) -> String {
    let mut text = format!("{BOLD}{}{BOLD:#}, at {}\n\n", report.cluster, report.made);
    let nodes = report.nodes.iter().map(|row| {
        let cells = row.all_cells();
        cells.iter().map(|cell| one_line(cell)).collect()
    });
    text += &section(&Row::all_headings(), nodes);
    if !report.controls.is_empty() {
        let controls = report.controls.iter();
        let rows = controls.map(|(name, control)| control.cells(name).into());
        text += &section(&Control::HEADINGS, rows);
    }
    let lines = report.counts.lines();
    if !lines.is_empty() {
        let rows = lines
            .iter()
            .map(|line| line.cells.iter().map(|cell| one_line(cell)).collect());
        text += &section(&Counts::HEADINGS, rows);
    }
    text += &format!("{BOLD}{}{BOLD:#}\n", report.headline());
    for what in &report.unchecked {
        text += &not_checked(printable(&one_line(what)));
    }
    text + report.caveat + "\n"
}

fn section(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let capitals: Vec<String> = headings.iter().map(|it| it.to_uppercase()).collect();
    let capitals: Vec<&str> = capitals.iter().map(String::as_str).collect();
    table(&capitals, rows) + "\n"
}

/// A node's text must not be able to start a line of its own.
fn one_line(text: &str) -> String {
    if text.is_empty() {
        "-".into()
    } else {
        text.replace('\n', " ")
    }
}
