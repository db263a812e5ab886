//! The rules for kubelet's own flags, its ports, its clients and its log.
//!
//! Source: kubernetes/kubernetes, `cmd/kubelet/app/server.go`.

use std::net::IpAddr;

use nodeprep_manifest::image::Join;

use super::{
    Subject,
    checker::{Checker, Outcome::Exit, is_set},
    facts::RULES,
};

const DEFAULT_PORT: f64 = 10250.0;
/// Go's server does not start without one of these.
const FOR_HTTP2: [&str; 2] = [
    "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
];

pub fn check(checker: &mut Checker) {
    checker.flags();
    checker.addresses();
    checker.tls();
    checker.clients();
    checker.logging();
}

impl Checker<'_> {
    /// Whether 0 and "" do not stand for the default. kubelet fills in a drop-in's defaults only from 1.32.
    fn is_taken_as_given(&self, field: &str) -> bool {
        let is_drop_in = match self.merged.os.image().join {
            Join::Nodeadm | Join::BootstrapSh => true,
            Join::Settings => false,
        };
        match self.merged.source(field) {
            Some(Subject::Flag(_)) => true,
            Some(Subject::Field(_)) => is_drop_in && self.merged.minor < 32,
            None => false,
        }
    }

    fn flags(&mut self) {
        let merged = self.merged;
        for field in ["--help", "--version", "runOnce"] {
            let value = merged.get(field);
            self.report(
                Exit,
                is_set(value) && value != "false",
                &[field],
                format!("`{field}` has it end by itself"),
                "remove it",
            );
        }
        let remedy = "give another value, or remove it";
        for field in &RULES.not_empty {
            let is_empty = self.is_taken_as_given(field) && merged.get(field) == "";
            self.report(
                Exit,
                is_empty,
                &[field],
                format!("`{field}` cannot be empty"),
                remedy,
            );
        }
        for field in &RULES.not_zero {
            let is_zero = self.is_taken_as_given(field) && self.number(field) == Some(0.0);
            self.report(
                Exit,
                is_zero,
                &[field],
                format!("`{field}` cannot be 0"),
                remedy,
            );
        }
        self.report(
            Exit,
            !merged.text("--root-dir").starts_with('/'),
            &["--root-dir"],
            "`--root-dir` must be an absolute path",
            "write it like `/var/lib/kubelet`",
        );
        self.report(
            Exit,
            is_set(merged.get("staticPodPath"))
                && self.number("fileCheckFrequency").is_some_and(|it| it < 0.0),
            &["fileCheckFrequency"],
            "it cannot look at `staticPodPath` at a negative interval",
            "write it like \"20s\"",
        );
        let provider = merged.text("--cloud-provider");
        self.report(
            Exit,
            !matches!(provider, "" | "external") && merged.minor >= 27,
            &["--cloud-provider"],
            format!("it has no cloud provider `{provider}` built in"),
            "remove it; the bootstrap passes `--cloud-provider=external`",
        );
        self.report(
            Exit,
            is_set(merged.get("--exit-on-lock-contention")) && !is_set(merged.get("--lock-file")),
            &["--exit-on-lock-contention"],
            "`--exit-on-lock-contention` needs `--lock-file`",
            "give both, or neither",
        );
        let field = "showHiddenMetricsForVersion";
        let previous = format!("1.{}", merged.minor.saturating_sub(1));
        self.report(
            Exit,
            is_set(merged.get(field)) && merged.text(field) != previous,
            &[field],
            format!("`{field}` can only be the version before kubelet's"),
            &format!("write \"{previous}\", or remove it"),
        );
    }

    fn addresses(&mut self) {
        let merged = self.merged;
        let address = merged.text("address");
        self.report(
            Exit,
            !address.is_empty() && address.parse::<IpAddr>().is_err(),
            &["address"],
            format!("it cannot listen on {address:?}"),
            "give an IP address, such as \"0.0.0.0\"",
        );
        let port = self
            .number("port")
            .filter(|port| *port != 0.0)
            .unwrap_or(DEFAULT_PORT);
        for field in ["readOnlyPort", "healthzPort"] {
            let what = format!("`port` and `{field}` are both {port}");
            self.report(
                Exit,
                self.number(field) == Some(port),
                &[field, "port"],
                what,
                "give each its own",
            );
        }
        let given = merged.text("--node-ip").split(',');
        let own: Vec<IpAddr> = given.filter_map(|it| it.trim().parse().ok()).collect();
        let is_sound = match own[..] {
            [] | [_] => true,
            [one, other] => {
                one.is_ipv4() != other.is_ipv4() && !one.is_unspecified() && !other.is_unspecified()
            }
            _ => false,
        };
        self.report(
            Exit,
            !is_sound,
            &["--node-ip"],
            "`--node-ip` takes one address, or one of each family",
            "remove it; the bootstrap passes the instance's",
        );
    }

    fn tls(&mut self) {
        let merged = self.merged;
        let ciphers = self.items("tlsCipherSuites");
        let has_http2 = ciphers.is_empty() || ciphers.iter().any(|it| FOR_HTTP2.contains(it));
        self.report(
            Exit,
            !has_http2
                && merged.text("tlsMinVersion") != "VersionTLS13"
                && merged.get("enableServer") != false,
            &["tlsCipherSuites"],
            "`tlsCipherSuites` lacks the ciphers that HTTP/2 requires",
            &format!("add {}", FOR_HTTP2.join(" and ")),
        );
        let fields @ [certificate, key] = ["tlsCertFile", "tlsPrivateKeyFile"];
        self.report(
            Exit,
            is_set(merged.get(certificate)) != is_set(merged.get(key)),
            &fields,
            format!("`{certificate}` and `{key}` need each other"),
            "give both, or neither",
        );
    }

    fn clients(&mut self) {
        let merged = self.merged;
        for field in ["containerRuntimeEndpoint", "imageServiceEndpoint"] {
            let endpoint = merged.text(field);
            self.report(
                Exit,
                !endpoint.is_empty()
                    && !endpoint.starts_with("unix://")
                    && !endpoint.starts_with('/'),
                &[field],
                format!("`{field}` must be a Unix socket"),
                "write it like \"unix:///run/containerd/containerd.sock\"",
            );
        }
        let burst = "kubeAPIBurst";
        self.report(
            Exit,
            self.is_taken_as_given(burst)
                && self.number(burst) == Some(0.0)
                && self.number("kubeAPIQPS") != Some(0.0),
            &[burst],
            "a limited rate of calls needs a burst above 0",
            "give another value, or remove it",
        );
        let field = "tracing.endpoint";
        let scheme = merged
            .text(field)
            .split_once("://")
            .map(|(scheme, _)| scheme);
        self.report(
            Exit,
            scheme.is_some_and(|it| !["dns", "unix", "unix-abstract"].contains(&it)),
            &[field],
            format!("`{field}` is an address for gRPC, and no URL"),
            "write it like \"localhost:4317\"",
        );
    }

    fn logging(&mut self) {
        let merged = self.merged;
        let field = "logging.flushFrequency";
        self.report(
            Exit,
            self.number(field).is_none(),
            &[field],
            format!("`{field}` must be a duration"),
            "write it like \"5s\"",
        );
        let field = "logging.options";
        let options = merged.get(field);
        self.report(
            Exit,
            !options.is_object(),
            &[field],
            format!("`{field}` must be a table"),
            "write it like `{ json.splitStream = true }`",
        );
        let is_alpha = |format: &str| is_set(&options[format]["infoBufferSize"]);
        self.report(
            Exit,
            (is_alpha("json") || is_alpha("text")) && merged.is_off("LoggingAlphaOptions"),
            &[field],
            format!("`{field}` needs the feature gate `LoggingAlphaOptions`"),
            "set `featureGates.LoggingAlphaOptions = true`",
        );
        let field = "logging.vmodule";
        self.report(
            Exit,
            !merged.get(field).is_array(),
            &[field],
            format!("`{field}` must be a list"),
            "write it like `[{ filePattern = \"eviction*\", verbosity = 4 }]`",
        );
        self.report(
            Exit,
            is_set(merged.get(field)) && merged.text("logging.format") == "json",
            &[field],
            format!("`{field}` works only with the `text` format"),
            "keep one of them",
        );
    }
}
