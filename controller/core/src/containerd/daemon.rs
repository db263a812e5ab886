//! The values of containerd's own process: its log, its folders and what it listens on.
//!
//! Source, unless one is named: containerd/containerd, `cmd/containerd/command/main.go` and `cmd/containerd/server/server.go`.

use nodeprep_manifest::{
    Problem,
    sections::{containerd::CRI_V2, disks::CONTAINERD_DIR},
};

use super::rules::Rules;
use crate::diagnostics::suggest;

const LOG_LEVELS: [&str; 8] = [
    "trace", "debug", "info", "warn", "warning", "error", "fatal", "panic",
];
const SHARING_POLICIES: [&str; 2] = ["shared", "isolated"];
const STATE_DIR: &str = "/run/containerd";
/// Where kubelet looks for containerd.
const SOCKET: &str = "/run/containerd/containerd.sock";

impl Rules<'_> {
    pub fn daemon(&mut self) {
        let level = ["debug", "level"];
        if let Some(word) = self.filled(&level)
            && !LOG_LEVELS.contains(&word.to_lowercase().as_str())
        {
            self.refuse(&level, "", suggest(word, &LOG_LEVELS));
        }
        self.one_of(&["debug", "format"], &["text", "json"]);
        let policy = [
            "plugins",
            "io.containerd.metadata.v1.bolt",
            "content_sharing_policy",
        ];
        self.one_of(&policy, &SHARING_POLICIES);
        self.state();
        self.places();
        self.listeners();
        self.streaming();
    }

    fn one_of(&mut self, keys: &[&str], words: &[&str]) {
        if let Some(word) = self.filled(keys)
            && !words.contains(&word)
        {
            self.refuse(keys, "", suggest(word, words));
        }
    }

    fn state(&mut self) {
        let root = self.filled(&["root"]).unwrap_or(CONTAINERD_DIR);
        let state = self.filled(&["state"]);
        if root.trim_end_matches('/') == state.unwrap_or(STATE_DIR).trim_end_matches('/') {
            let key = if state.is_some() { "state" } else { "root" };
            self.refuse(
                &[key],
                ", since `root` and `state` are one folder",
                "remove it",
            );
        }
    }

    fn places(&mut self) {
        let around = self.around;
        if self
            .filled(&["root"])
            .is_some_and(|root| root.trim_end_matches('/') != CONTAINERD_DIR)
        {
            let remedy = "remove it; to use another disk, give `[node.disks.NAME]` a `bind` of \"containerd\"";
            let sandbox = self.of_images(&["sandbox_image"], &["pinned_images", "sandbox"]);
            // Source: awslabs/amazon-eks-ami, `templates/al2023/runtime/bin/cache-pause-container`.
            if around.has_nodeadm() && self.filled(&sandbox).is_none() {
                let what = format!(
                    "with another `root`, containerd would lack the pause image in {CONTAINERD_DIR}, which cannot be pulled, so no pod would start"
                );
                let is_certain = !around.has_additions && !around.has_custom_image;
                self.report(&["root"], is_certain, Problem::new(what, remedy));
            } else {
                let what = format!(
                    "with another `root`, containerd would lack the images in {CONTAINERD_DIR}, and no `bind` would move its data"
                );
                self.report(&["root"], false, Problem::new(what, remedy));
            }
        }
        let address = ["grpc", "address"];
        if let Some(socket) = self.filled(&address)
            && socket.trim_start_matches("/var") != SOCKET
        {
            let what = format!("kubelet, `ctr` and the agent look for containerd at {SOCKET}");
            let is_certain = around.kubelet["containerRuntimeEndpoint"].is_null();
            self.report(
                &address,
                is_certain,
                Problem::new(what, "remove `grpc.address`"),
            );
        }
    }

    fn listeners(&mut self) {
        let mut all = vec![["metrics", "address"], ["grpc", "tcp_address"]];
        let debug = ["debug", "address"];
        // This one may also be a socket's path.
        if self.filled(&debug).is_some_and(|it| !it.starts_with('/')) {
            all.push(debug);
        }
        for keys in all {
            if self.filled(&keys).is_some_and(|it| !is_host_and_port(it)) {
                self.refuse(&keys, "", "write it like \"127.0.0.1:1338\"");
            }
        }
    }

    /// Source: containerd/containerd, `internal/cri/config/streaming.go`.
    fn streaming(&mut self) {
        let port = ["plugins", CRI_V2, "stream_server_port"];
        if self.filled(&port).is_some_and(|it| !is_port(it)) {
            self.refuse(&port, "", "write a port's number, in quotes");
        }
        let pair = ["plugins", CRI_V2, "x509_key_pair_streaming"];
        let has = |key| self.filled(&[&pair[..], &[key]].concat()).is_some();
        let is_on = self.switch(&["plugins", CRI_V2, "enable_tls_streaming"]) == Some(true);
        match (has("tls_cert_file"), has("tls_key_file")) {
            (false, false) => {}
            (true, true) if is_on => {}
            (true, true) => self.refuse(&pair, " without TLS", "add `enable_tls_streaming = true`"),
            (true, false) | (false, true) => {
                self.refuse(
                    &pair,
                    " with one file",
                    "give `tls_cert_file` and `tls_key_file`",
                );
            }
        }
    }
}

/// An empty one stands for any that is free.
fn is_port(text: &str) -> bool {
    text.is_empty() || text.parse::<u16>().is_ok()
}

/// As Go's `net.Listen` takes it: the host may be empty, and an IPv6 address is in brackets.
fn is_host_and_port(text: &str) -> bool {
    let Some((host, port)) = text.rsplit_once(':') else {
        return false;
    };
    let is_in_brackets = host.starts_with('[') && host.ends_with(']');
    is_port(port) && (is_in_brackets || !host.contains([':', '/', ' ']))
}
