//! Which of kubelet's settings each of its flags stands for.

/// The settings that are not named as their flags are, apart from letter case and dashes.
/// Source: kubernetes/kubernetes, `AddKubeletConfigFlags` in `cmd/kubelet/app/options/options.go`.
const RENAMED: [(&str, &str); 25] = [
    ("--anonymous-auth", "authentication.anonymous.enabled"),
    (
        "--authentication-token-webhook",
        "authentication.webhook.enabled",
    ),
    (
        "--authentication-token-webhook-cache-ttl",
        "authentication.webhook.cacheTTL",
    ),
    ("--authorization-mode", "authorization.mode"),
    (
        "--authorization-webhook-cache-authorized-ttl",
        "authorization.webhook.cacheAuthorizedTTL",
    ),
    (
        "--authorization-webhook-cache-unauthorized-ttl",
        "authorization.webhook.cacheUnauthorizedTTL",
    ),
    ("--client-ca-file", "authentication.x509.clientCAFile"),
    ("--contention-profiling", "enableContentionProfiling"),
    ("--event-qps", "eventRecordQPS"),
    ("--image-gc-high-threshold", "imageGCHighThresholdPercent"),
    ("--image-gc-low-threshold", "imageGCLowThresholdPercent"),
    ("--kube-api-content-type", "contentType"),
    ("--log-flush-frequency", "logging.flushFrequency"),
    ("--logging-format", "logging.format"),
    ("--manifest-url", "staticPodURL"),
    ("--manifest-url-header", "staticPodURLHeader"),
    ("--minimum-image-ttl-duration", "imageMinimumGCAge"),
    ("--pod-manifest-path", "staticPodPath"),
    ("--pod-max-pids", "podPidsLimit"),
    ("--registry-qps", "registryPullQPS"),
    ("--reserved-cpus", "reservedSystemCPUs"),
    ("--rotate-server-certificates", "serverTLSBootstrap"),
    ("--v", "logging.verbosity"),
    ("--vmodule", "logging.vmodule"),
    ("-v", "logging.verbosity"),
];

/// Whether `flag` overrides `setting`, whose keys are joined by dots.
///
/// If it does, this gives the key within the flag's table. That is empty for a flag with one value, or with a list.
pub fn overridden_part<'a>(flag: &str, setting: &'a str) -> Option<&'a str> {
    let field = match RENAMED.iter().find(|(name, _)| *name == flag) {
        Some((_, field)) => (*field).to_owned(),
        None => flag.replace('-', ""),
    };
    let (start, rest) = setting.split_at_checked(field.len())?;
    if !start.eq_ignore_ascii_case(&field) {
        return None;
    }
    match rest {
        "" => Some(rest),
        _ => rest.strip_prefix('.'),
    }
}
