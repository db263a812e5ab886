//! Checks a whole manifest against the rules.

use std::collections::BTreeSet;

use crate::{
    File, Manifest, MaxPods, Problem, Proxy, Script, Source, certs,
    rules::{self, Verdict},
    text,
};

/// The instance store, and the volumes `sdf` to `sdz`.
const MAX_DISKS: usize = 22;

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
        self.each(&place, script.secret_env.keys(), rules::env_name);
        self.check(&place, rules::script_timing(script));
    }

    fn each<'a, T>(
        &mut self,
        place: &str,
        values: impl IntoIterator<Item = &'a String>,
        rule: impl Fn(&str) -> Result<T, Problem>,
    ) {
        values.into_iter().for_each(|value| self.check(place, rule(value)));
    }

    fn file(&mut self, path: &str, file: &File) {
        self.check("files", rules::file_path(path).and_then(|()| rules::file_mode(file)));
        self.each("files", &file.owner, rules::owner);
        self.each("files", &file.restart, rules::service);
        match &file.source {
            Source::Text(content) => self.check("files", rules::plain_text(content)),
            Source::Base64(content) => self.require("files", text::from_base64(content).is_some(), "not base64"),
            Source::Download { url, .. } => self.check("files", rules::download_url(url)),
            Source::Secret(_) => {}
        }
    }

    fn proxy(&mut self, proxy: &Proxy) {
        self.each("proxy", proxy.https.iter().chain(&proxy.http), rules::proxy_url);
        self.each("proxy", &proxy.no_proxy, rules::no_proxy);
    }

    fn system(&mut self, manifest: &Manifest) {
        manifest.proxy.iter().for_each(|proxy| self.proxy(proxy));
        manifest.files.iter().for_each(|(path, file)| self.file(path, file));
        self.each("containerd", &manifest.containerd, rules::plain_text);
        self.each("packages", &manifest.packages, rules::package);
        self.each("services", &manifest.services, rules::service);
        for (name, module) in &manifest.modules {
            self.each("modules", module.options.keys().chain([name]), rules::module_word);
            self.each("modules", module.options.values(), rules::module_option);
        }
        self.each("sysctl", manifest.sysctl.keys(), rules::sysctl_name);
        self.each("sysctl", manifest.sysctl.values(), rules::sysctl_value);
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
            found.require("bootstrap", self.os.has_bootstrap_sh(), "this image has no bootstrap.sh");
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
            found.each("mirrors", &mirror.endpoints, rules::mirror_endpoint);
            found.each("mirrors", mirror.ca.iter().chain(&mirror.client_cert), |pem| certs::read(pem.as_bytes()));
            found.check("mirrors", rules::mirror_access(mirror));
        }
        // More than there are devices for would only make the search for pairs slow.
        found.require("disks", self.disks.len() <= MAX_DISKS, "there are too many disks");
        for (index, (name, disk)) in self.disks.iter().enumerate().take(MAX_DISKS) {
            self.disks.values().take(index).for_each(|other| found.check("disks", rules::disks_apart(disk, other)));
            found.each("disks", &disk.volume, rules::volume_device);
            found.require("disks", disk.volume.is_some() || !disk.never_format, "the instance store needs formatting");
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
        found.system(self);
        found.0
    }
}
