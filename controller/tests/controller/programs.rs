//! `validate` knows the programs that it configures. tests/system/test_kubelet.py asks the real kubelet.

use serde_json::json;

use crate::folder::{AMI, Folder, finds, quoted, says, script};

pub fn with(body: &str) -> Folder {
    Folder::with(&format!("defaults.ami = '{AMI}'\n{body}"))
}

pub fn on(version: &str, body: &str) -> Folder {
    let folder = with(body);
    folder.edit(
        "name = 'prod'",
        &format!("name = 'prod'\nversion = '{version}'"),
    );
    folder
}

#[test]
fn what_a_program_would_refuse_or_ignore_is_a_mistake_with_its_remedy() {
    let containerd = |text: &str| format!("node.containerd.config = {}", quoted(text));
    let bottlerocket =
        |raw: &str| format!("defaults.os = 'bottlerocket'\ndefaults.raw.bottlerocket.{raw}");
    for (body, words) in [
        (
            "node.kubelet.config.imageGCHighThresholdPercent = 65".into(),
            "`imageGCLowThresholdPercent` is 80",
        ),
        (
            "node.kubelet.config.maxpods = 40".into(),
            "did you mean `maxPods`",
        ),
        (
            "node.kubelet.config.authentication.webhok.enabled = true".into(),
            "did you mean `webhook`",
        ),
        (
            "node.kubelet.config.featureGates.InstanceIdNodeName = true".into(),
            "raw.node_config.featureGates",
        ),
        (
            "node.kubelet.config.kubeReserved = { cpu = 1 }".into(),
            "put it in quotes",
        ),
        (
            "node.kubelet.flags = ['--container-runtime=remote']".into(),
            "has been removed",
        ),
        (
            "node.kubelet.flags = ['--image-gc-high-treshold=90']".into(),
            "`--image-gc-high-threshold`",
        ),
        (
            "node.kubelet.max_pods = '${pods}'".into(),
            "cannot have `$`",
        ),
        (
            "node.kubelet.max_pods = 'maxpods - 2'".into(),
            "did you mean `max_pods`",
        ),
        (
            "defaults.raw.node_config.kubelet.config.maxpods = 4".into(),
            "did you mean `maxPods`",
        ),
        (
            "defaults.raw.node_config.kubelet.flags = ['--log-dir=/x']".into(),
            "has been removed",
        ),
        (
            "defaults.raw.node_config.featureGates.FastImagePul = true".into(),
            "`FastImagePull`",
        ),
        (
            "defaults.raw.node_config.featureGates.FastImagePull = 'yes'".into(),
            "true or false",
        ),
        (
            "defaults.raw.node_config.instance.localStorage.strategy = 'raid0'".into(),
            "`RAID0`",
        ),
        (
            "defaults.raw.node_config.instance.environment.default.A = 1".into(),
            "a string",
        ),
        (
            "node.kubelet.config.registerNode = false".into(),
            "would never join",
        ),
        (
            "node.kubelet.flags = ['--register-node=false']".into(),
            "would never join",
        ),
        (
            "defaults.raw.node_config.kubelet.config.registerNode = false".into(),
            "would never join",
        ),
        (
            "node.kubelet.flags = ['--cloud-provider=']".into(),
            "without a cloud provider",
        ),
        (bottlerocket("kubernets.max-pods = 4"), "`kubernetes`"),
        (bottlerocket("kubernetes.maxPods = 4"), "`max-pods`"),
        (
            bottlerocket("kubernetes.node-labels.'node-role.kubernetes.io/worker' = 'true'"),
            "node-role",
        ),
        (
            containerd("[plugins.'io.containerd.grpc.v1.cri'.registry.mirrors.a]\nendpoint = []"),
            "[node.mirrors",
        ),
        (
            containerd("[plugins.'io.containerd.grpc.v1.crl']"),
            "did you mean",
        ),
        (
            format!(
                "defaults.os = 'al2'\n{}",
                containerd("[plugins.'io.containerd.cri.v1.images']")
            ),
            "containerd 1.7",
        ),
        (script("a", "if true; then\necho"), "does not parse"),
        (
            script("a", "true") + "check = 'echo \"open'",
            "does not parse",
        ),
    ] {
        finds(&with(&body).mistakes(), &[&[words]]);
    }
}

#[test]
fn what_may_be_meant_is_a_warning() {
    let slow = |name| script(name, "true") + "timeout = '3m'\ncheck = 'true'\n";
    for (body, words) in [
        (
            script("a", "/etc/eks/bootstrap.sh prod"),
            "calls bootstrap.sh",
        ),
        (
            script("a", "true && sudo systemctl enable --now kubelet"),
            "starts kubelet",
        ),
        (slow("a") + &slow("b"), "18 minutes"),
        (
            format!(
                "node.kubelet.config.registerNode = false\n{}",
                script("a", "true")
            ),
            "unless a script makes the Node",
        ),
        (
            "node.sysctl.'net.netfilter.nf_conntrack_max' = 1".into(),
            "kube-proxy",
        ),
        (
            "defaults.os = 'bottlerocket'\ndefaults.raw.bottlerocket.quantum.on = true".into(),
            "unless your release",
        ),
    ] {
        finds(&with(&body).warnings(), &[&[words]]);
    }
    for body in [
        script("a", "# systemctl start kubelet\necho /etc/eks/bootstrap.sh\nsystemctl try-restart kubelet"),
        script("a", "systemctl restart kubelet") + "phase = 'joined'",
        "node.kubelet.max_pods = '((default_enis - 1) * (ips_per_eni - 1)) + 2 < 30 ? max_pods : 30'".into(),
    ] {
        finds(&with(&body).warnings(), &[]);
    }
}

#[test]
fn the_version_decides_and_a_newer_one_is_never_refused_for_a_name() {
    let late = "node.kubelet.config.mergeDefaultEvictionSettings = true";
    finds(
        &with(late).warnings(),
        &[&["on Kubernetes 1.31, 1.32)", "cluster.version"]],
    );
    finds(
        &on("1.32", late).mistakes(),
        &[&["came with Kubernetes 1.33"]],
    );
    finds(&on("1.33", late).warnings(), &[]);
    finds(
        &with(&format!("defaults.os = 'al2'\n{late}")).mistakes(),
        &[&["1.33"]],
    );

    let gate = "node.kubelet.config.featureGates = { ImageVolumeWithDigest = true, ExecProbeTimeout = false }";
    assert_eq!(with(gate).warnings().len(), 2);
    finds(
        &on("1.34", gate).mistakes(),
        &[&["came with Kubernetes 1.35"]],
    );
    finds(
        &on("1.35", gate).mistakes(),
        &[&["`ExecProbeTimeout` is locked on"]],
    );

    let new = "node.kubelet = { flags = ['--quantum=1'], config = { quantum = 1, featureGates.Quantum = true } }";
    assert_eq!(
        [with(new).mistakes().len(), on("1.99", new).warnings().len()],
        [3, 3]
    );
    says(
        &on("1.99", new).run("validate").stdout,
        &["valid", "Not checked: kubelet's new and removed flags"],
    );
    finds(
        &on("1.99", "node.kubelet.config.maxPods = 'x'").mistakes(),
        &[&["a whole number"]],
    );
}

#[test]
fn reserved_cpus_clear_the_bootstraps_cgroups() {
    let folder = with("node.kubelet.flags = ['--reserved-cpus=0-1']");
    folder.build();
    assert_eq!(
        folder.payload("default")["kubelet"]["config"],
        json!({ "kubeReservedCgroup": "", "systemReservedCgroup": "" })
    );
}

#[test]
fn a_script_that_is_not_parsed_is_named() {
    for text in ["#!/usr/bin/python3\nif (".to_owned(), "(".repeat(5000)] {
        says(
            &with(&script("a", &text)).run("validate").exits(0).stdout,
            &["Not checked: the syntax of the script `a`"],
        );
    }
}

#[test]
fn try_shows_what_it_wrote_and_claims_nothing_of_the_join() {
    let file = "node.files.'/etc/a'.content = 'PermitRootLogin no'\n".to_owned();
    let text = with(&(file + &script("a", "false")))
        .run("try")
        .exits(0)
        .stdout;
    says(
        &text,
        &[
            "| PermitRootLogin no",
            "written: 1 file\n",
            "not run: 1 script",
            "nodeprep rehearse",
        ],
    );
    assert!(!text.contains("joins") && !text.contains("ready"), "{text}");
}

#[test]
fn a_startup_taint_is_never_advised_or_left_to_be_permanent_in_a_pool() {
    let in_pool = |body: &str| with(&format!("defaults.managed_by = 'karpenter'\n{body}"));
    for body in [
        "node.kubelet.flags = ['--register-with-taints=a:NoExecute']",
        "node.kubelet.config.registerWithTaints = [{ key = 'a', effect = 'NoExecute' }]",
        "defaults.raw.node_config.kubelet.flags = ['--register-with-taints=a:NoExecute']",
        "defaults.raw.node_config.kubelet.config.registerWithTaints = [{ key = 'a', effect = 'NoExecute' }]",
        "defaults.taints = ['a=b:NoExecute']\ndefaults.raw.karpenter.startupTaints = [{ key = 'a', effect = 'NoExecute' }]",
    ] {
        finds(
            &in_pool(body).mistakes(),
            &[&["raw.karpenter.startupTaints"]],
        );
    }
    let cilium = "defaults.taints = ['node.cilium.io/agent-not-ready=true:NoExecute']";
    finds(
        &in_pool(cilium).warnings(),
        &[&["permanent", "raw.karpenter.startupTaints"]],
    );
    finds(&with(cilium).warnings(), &[]);
}

#[test]
fn a_base_runtime_spec_that_would_run_no_pod_is_refused() {
    let spec = |keys: &str| {
        with(&format!(
            "defaults.raw.node_config.containerd.baseRuntimeSpec.{keys}"
        ))
    };
    let limit = |keys: &str| format!("process.rlimits = [{{ type = 'RLIMIT_MEMLOCK', {keys} }}]");
    for (keys, words) in [
        (limit("soft = -1, hard = -1"), "not negative"),
        (limit("soft = 1, hard = 'unlimited'"), "not negative"),
        (limit("soft = 2, hard = 1"), "above the `hard` one"),
        (limit("soft = 2"), "above the `hard` one"),
        (
            limit("soft = 1, hard = 1 }, { type = 'RLIMIT_MEMLOCK'"),
            "twice",
        ),
        (
            "process.rlimits = [{ type = 'NOFILE' }]".into(),
            "RLIMIT_NOFILE",
        ),
        (
            "process.rlimits.type = 'RLIMIT_NOFILE'".into(),
            "a list of tables",
        ),
        ("process.user.umask = '0022'".into(), "a whole number"),
        (
            "linux.sysctl.'net.core.somaxconn' = 1024".into(),
            "a table of strings",
        ),
    ] {
        finds(&spec(&keys).mistakes(), &[&[words]]);
    }
    finds(&spec(&limit("soft = 1, Hard = 1")).warnings(), &[]);
    finds(&spec("rlimits = []").warnings(), &[&["under `process`"]]);
}

#[test]
fn what_karpenter_keeps_for_itself_is_a_mistake_in_a_pool() {
    let requirement =
        |key| format!("raw.karpenter.requirements = [{{ key = '{key}', operator = 'Exists' }}]");
    let label = |key| format!("labels.'{key}' = 'a'");
    for tool in ["karpenter", "auto-mode"] {
        for (keys, words) in [
            (label("karpenter.sh/nodepool"), "each node gets its own"),
            (label("kubernetes.io/hostname"), "each node gets its own"),
            (label("karpenter.sh/do-not-disrupt"), "a prefix of your own"),
            (label("team.karpenter.sh/a"), "a prefix of your own"),
            (label("karpenter.k8s.aws/team"), "a prefix of your own"),
            (
                requirement("karpenter.sh/provisioner-name"),
                "a requirement on",
            ),
            (
                "taints = ['karpenter.sh/unregistered:NoExecute']".into(),
                "Karpenter's own taint",
            ),
            (
                "taints = ['karpenter.sh/disrupted:NoSchedule']".into(),
                "Karpenter's own taint",
            ),
        ] {
            let folder = Folder::with(&format!("defaults.managed_by = '{tool}'\ndefaults.{keys}"));
            finds(&folder.mistakes(), &[&[words]]);
        }
    }
    let warnings = |body: String| {
        let mut all = with(&body).warnings();
        all.retain(|warning| warning.contains("Karpenter"));
        all
    };
    let in_pool = |keys: String| {
        warnings(format!(
            "defaults.managed_by = 'karpenter'\ndefaults.{keys}"
        ))
    };
    finds(&in_pool(label("karpenter.k8s.aws/instance-family")), &[]);
    finds(&in_pool(requirement("karpenter.sh/capacity-type")), &[]);
    finds(
        &in_pool(requirement("karpenter.k8s.aws/instance-famly")),
        &[&["instance-family`?"]],
    );

    // Karpenter's own pods run on a group with this label and this taint.
    let own = "defaults.labels.'karpenter.sh/controller' = 'true'\ndefaults.taints = ['karpenter.sh/controller:NoSchedule']";
    finds(&warnings(own.into()), &[]);
    finds(
        &warnings("defaults.taints = ['karpenter.sh/unregistered:NoExecute']".into()),
        &[&["would keep it"]],
    );
}
