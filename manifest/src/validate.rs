//! Checks a whole manifest against the rules.

use std::collections::BTreeSet;

use crate::{
    Manifest, MaxPods, Os, Problem, Script, certs,
    rules::{self, Verdict},
};

#[derive(Default)]
struct Problems(Vec<Problem>);

impl Problems {
    fn check<T>(&mut self, place: &str, result: Result<T, Problem>) {
        self.0.extend(result.err().map(|problem| problem.at(place)));
    }

    fn require(&mut self, place: &str, holds: bool, what: &str) {
        let verdict: Verdict =
            if holds { Ok(()) } else { Err(Problem::new(what, "build the manifest again with `nodeprep build`")) };
        self.check(place, verdict);
    }

    fn script(&mut self, script: &Script) {
        let place = format!("scripts.{}", script.name.escape_debug());
        self.check(&place, rules::entry_name(&script.name));
        for text in std::iter::once(&script.run).chain(&script.check) {
            self.check(&place, rules::script_text(text));
        }
        self.require(&place, rules::TIMEOUT_SECONDS.contains(&script.timeout_seconds), "the timeout is out of range");
        self.require(&place, script.retries <= rules::MAX_RETRIES, "there are too many retries");
        for (name, value) in &script.env {
            self.check(&place, rules::env_name(name).and_then(|()| rules::plain_text(value)));
        }
    }
}

impl Manifest {
    /// Everything that is wrong with this manifest, each with its field.
    pub fn problems(&self) -> Vec<Problem> {
        let mut found = Problems::default();
        found.check("cluster", rules::cluster_name(&self.cluster));
        found.check("group", rules::group_name(&self.group));
        if let Some(region) = &self.region {
            found.check("region", rules::region(region));
        }
        if let Some(day) = &self.expires {
            found.check("expires", rules::day(day));
        }
        if let Some(connection) = &self.bootstrap {
            found.require("bootstrap", self.os != Os::Al2023, "al2023 has no bootstrap.sh");
            found.check("bootstrap", rules::cluster_endpoint(&connection.endpoint));
            found.check("bootstrap", rules::cluster_ca(&connection.certificate_authority));
            found.check("bootstrap", rules::service_cidr(&connection.service_cidr));
        }
        for (name, pem) in &self.certs {
            found.check("certs", rules::entry_name(name).and_then(|()| certs::read(pem.as_bytes())));
        }
        for (registry, mirror) in &self.mirrors {
            found.check("mirrors", rules::registry(registry));
            found.require("mirrors", !mirror.endpoints.is_empty(), "a mirror has no endpoint");
            for endpoint in &mirror.endpoints {
                found.check("mirrors", rules::mirror_endpoint(endpoint));
            }
        }
        found.check("disks", rules::disk_count(self.disks.len()));
        for (name, disk) in &self.disks {
            found.check("disks", rules::entry_name(name).and_then(|()| rules::disk_layout(disk)));
            for path in std::iter::once(&disk.mount).chain(&disk.bind) {
                found.check("disks", rules::mount_point(path));
            }
        }
        let mut names = BTreeSet::new();
        for script in &self.scripts {
            found.require("scripts", names.insert(&script.name), "two scripts have one name");
            found.script(script);
        }
        for flag in &self.kubelet.flags {
            found
                .check("kubelet.flags", rules::kubelet_flag(flag).and_then(|()| rules::kubelet_flag_on(self.os, flag)));
        }
        match self.kubelet.max_pods {
            Some(MaxPods::Expression(_)) => found.check("kubelet.max_pods", rules::max_pods_expression_on(self.os)),
            Some(MaxPods::Count(count)) => found.require("kubelet.max_pods", count > 0, "the limit is 0"),
            None => {}
        }
        found.0
    }
}
