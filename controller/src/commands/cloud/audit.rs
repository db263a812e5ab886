//! `nodeprep audit`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use nodeprep_core::{
    Error, Result,
    audit::{
        Audit, Expected, FleetFile,
        formats::{csv, html, text},
    },
    export,
    fleet::Group,
    redact::redacted,
    world::World,
};
use nodeprep_manifest::keys::PublicKey;
use serde_json::{Value, json};
use time::OffsetDateTime;

use super::{
    args::{AuditArgs, AuditFormat},
    commits,
    session::Session,
};
use crate::{
    cloud::{observe, signing::Signer},
    commands::Answer,
};

impl Session<'_> {
    /// `files_read` are those that the fleet came from.
    pub async fn audit(&self, args: &AuditArgs, files_read: &BTreeSet<PathBuf>) -> Result<Answer> {
        // Before any wait, in which the files could change.
        let fleet_file = self.fleet_file(files_read);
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
        let mut report = Audit::new(&world.cluster.arn, fleet_file, hosts, &expected, now);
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
        // Only the form that is printed is made, since each is megabytes for a large cluster.
        let answer = if self.common.json {
            Answer::new(String::new(), json!(report))
        } else {
            Answer::new(formatted(&report, args), Value::Null)
        };
        Ok(answer.differs_if(!report.passes()))
    }

    fn fleet_file(&self, files_read: &BTreeSet<PathBuf>) -> FleetFile {
        let vars = self.common.vars.iter();
        FleetFile {
            vars: vars
                .map(|(name, value)| redacted(&format!("{name}={value}")))
                .collect(),
            ..commits::of_fleet_file(&self.common.file, files_read)
        }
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

fn formatted(report: &Audit, args: &AuditArgs) -> String {
    match args.format {
        AuditFormat::Text if args.all => text::write(report, text::Length::Whole),
        AuditFormat::Text => text::write(report, text::Length::Brief),
        AuditFormat::Json => {
            serde_json::to_string_pretty(report).expect("every key is text") + "\n"
        }
        AuditFormat::Csv => csv::nodes(report),
        AuditFormat::ControlsCsv => csv::controls(report),
        AuditFormat::Html => html::write(report),
    }
}
