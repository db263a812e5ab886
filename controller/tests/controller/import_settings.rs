//! Where a tool's own settings and its user data both speak of one thing.

use nodeprep_manifest::text;
use serde_json::{Value, json};

use crate::{
    export::export,
    folder::{AMI, FLEET, Folder, ca, says},
    import::{Imported, import},
};

const STALE_AMI: &str = "ami-0bbbbbbbbbbbbbbbb";

/// A script, as a YAML string, that joins with these flags.
fn joining(flags: &str) -> Value {
    json!(format!(
        "#!/bin/bash\n/etc/eks/bootstrap.sh lab --kubelet-extra-args '{flags}'\n"
    ))
}

fn stale_labels() -> Value {
    joining(&format!(
        "--node-labels=eks.amazonaws.com/capacityType=SPOT,eks.amazonaws.com/nodegroup-image={STALE_AMI},eks.amazonaws.com/nodegroup=old"
    ))
}

/// A ClusterConfig with one group, `db`, in `list`.
fn eksctl(list: &str, keys: &str) -> Imported {
    let top = "kind: ClusterConfig\nmetadata: {name: lab, region: us-east-1}";
    import("eksctl", format!("{top}\n{list}: [{{name: db, {keys}}}]"))
}

/// A class and a pool, both `db`. `pool` is of the pool's `spec.template.spec`.
fn karpenter(class: &str, pool: &str) -> Imported {
    import(
        "karpenter",
        format!(
            "kind: EC2NodeClass\nmetadata: {{name: db}}\nspec: {{role: node, {class}}}\n---\n\
             kind: NodePool\nmetadata: {{name: db}}\nspec: {{template: {{spec: {{nodeClassRef: {{name: db}}, {pool}}}}}}}"
        ),
    )
}

#[test]
fn a_stale_label_sets_neither_the_capacity_nor_the_image() {
    let script = stale_labels();
    let command = format!("amiFamily: AmazonLinux2, overrideBootstrapCommand: {script}");
    let on_demand =
        "requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}]";
    let nebari = format!(
        "project_name: lab\namazon_web_services: {{node_groups: {{db: {{instance: m5.large, \
         launch_template: {{ami_id: {AMI}, pre_bootstrap_command: {script}}}}}}}}}"
    );
    let by_alias = format!("amiSelectorTerms: [{{alias: al2@latest}}], userData: {script}");
    let by_id = format!("amiFamily: Custom, amiSelectorTerms: [{{id: {AMI}}}], userData: {script}");
    for (imported, ami) in [
        (
            eksctl(
                "managedNodeGroups",
                &format!("ami: {AMI}, spot: false, {command}"),
            ),
            json!(AMI),
        ),
        (eksctl("managedNodeGroups", &command), Value::Null),
        (
            eksctl("nodeGroups", &format!("ami: {AMI}, {command}")),
            json!(AMI),
        ),
        (import("nebari", nebari), json!(AMI)),
        (karpenter(&by_alias, ""), Value::Null),
        (karpenter(&by_id, on_demand), json!(AMI)),
    ] {
        let group = &imported.file["groups"]["db"];
        assert_eq!(group["ami"], ami, "{}", imported.text);
        assert_ne!(group["capacity"], "spot", "{}", imported.text);
        says(
            &imported.comments(),
            &[
                "capacityType=SPOT`, which the group's own settings contradict",
                STALE_AMI,
            ],
        );
    }
}

#[test]
fn a_true_label_is_left_to_eks_or_else_kept() {
    let script =
        joining("--node-labels=eks.amazonaws.com/capacityType=SPOT,eks.amazonaws.com/nodegroup=db");
    let command =
        format!("ami: {AMI}, amiFamily: AmazonLinux2, overrideBootstrapCommand: {script}");
    let managed = eksctl("managedNodeGroups", &format!("spot: true, {command}"));
    assert!(
        !managed.text.contains("eks.amazonaws.com"),
        "{}",
        managed.text
    );

    let spot = "instancesDistribution: {onDemandPercentageAboveBaseCapacity: 0}";
    let own = eksctl("nodeGroups", &format!("{spot}, {command}"));
    let labels = &own.file["groups"]["db"]["labels"];
    assert_eq!(labels["eks.amazonaws.com/capacityType"], "SPOT");
    assert_eq!(labels["eks.amazonaws.com/nodegroup"], "db");
}

#[test]
fn user_data_alone_is_described_by_its_labels_and_says_so() {
    let imported = import("user-data", stale_labels().as_str().unwrap());
    let group = &imported.file["groups"]["old"];
    assert_eq!(group["ami"], STALE_AMI);
    assert_eq!(group["capacity"], "spot");
    says(&imported.comments(), &["To do: check `ami` and `capacity`"]);
}

#[test]
fn a_label_of_the_user_data_does_not_narrow_a_pool() {
    let script = joining(
        "--node-labels=karpenter.sh/capacity-type=spot,topology.kubernetes.io/zone=us-east-1a,team=data",
    );
    let class = format!("amiFamily: Custom, amiSelectorTerms: [{{id: {AMI}}}], userData: {script}");
    let imported = karpenter(&class, "");
    assert_eq!(
        imported.file["groups"]["db"]["labels"],
        json!({ "team": "data" })
    );
    says(
        &imported.comments(),
        &["`karpenter.sh/capacity-type` of the user data"],
    );
}

const CILIUM: &str = "node.cilium.io/agent-not-ready";

/// An AL2023 class's keys, with user data whose NodeConfig has this `kubelet`.
fn registering(kubelet: &str) -> String {
    let config = format!(
        "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {{kubelet: {kubelet}}}\n"
    );
    format!(
        "amiSelectorTerms: [{{alias: al2023@latest}}], userData: {}",
        json!(config)
    )
}

#[test]
fn a_startup_taint_that_the_user_data_repeats_stays_one() {
    for key in [CILIUM, "corp.example/warming"] {
        let taint = json!({ "key": key, "value": "true", "effect": "NoExecute" });
        for kubelet in [
            format!(
                "{{flags: ['--register-with-taints={key}=true:NoExecute,gpu=old:NoSchedule']}}"
            ),
            format!(
                "{{flags: ['--register-with-taints={key}:NoExecute,karpenter.sh/unregistered:NoExecute']}}"
            ),
            format!("{{config: {{registerWithTaints: [{taint}]}}}}"),
        ] {
            let pool = format!(
                "startupTaints: [{taint}], taints: [{{key: gpu, value: new, effect: NoSchedule}}]"
            );
            let imported = karpenter(&registering(&kubelet), &pool);
            let group = &imported.file["groups"]["db"];
            assert_eq!(group["taints"], json!(["gpu=new:NoSchedule"]), "{kubelet}");
            assert_eq!(group["raw"]["karpenter"]["startupTaints"], json!([taint]));
        }
    }
}

#[test]
fn a_taint_that_only_the_user_data_has_goes_by_its_key() {
    let flags = format!("{{flags: ['--register-with-taints={CILIUM}:NoExecute,gpu:NoSchedule']}}");
    let imported = karpenter(&registering(&flags), "");
    let group = &imported.file["groups"]["db"];
    assert_eq!(group["taints"], json!(["gpu:NoSchedule"]));
    assert_eq!(
        group["raw"]["karpenter"]["startupTaints"],
        json!([{ "key": CILIUM, "effect": "NoExecute" }])
    );
    says(
        &imported.comments(),
        &["To do: only the user data has the taint `gpu:NoSchedule`"],
    );

    let settings = json!("[settings.kubernetes.node-taints]\ngpu = ['a:NoSchedule']");
    let class = format!("amiSelectorTerms: [{{alias: bottlerocket@latest}}], userData: {settings}");
    let imported = karpenter(&class, "");
    assert_eq!(imported.file["groups"]["db"]["taints"], Value::Null);
    says(&imported.comments(), &["which Karpenter replaced"]);
}

#[test]
fn eksctls_version_is_carried_however_it_is_written() {
    for (written, version) in [
        ("'1.32'", json!("1.32")),
        ("1.30", json!("1.30")),
        ("latest", Value::Null),
    ] {
        let imported = import(
            "eksctl",
            format!(
                "kind: ClusterConfig\nmetadata: {{name: lab, version: {written}}}\nmanagedNodeGroups: [{{name: db}}]"
            ),
        );
        assert_eq!(imported.file["cluster"]["version"], version);
        assert_eq!(
            imported.comments().contains("`metadata.version`"),
            version.is_null()
        );
    }
}

#[test]
fn a_table_of_taints_needs_no_values() {
    let taints = "taints: {a: NoSchedule, b: ':NoExecute', c: 'd:PreferNoSchedule'}";
    assert_eq!(
        eksctl("nodeGroups", taints).file["groups"]["db"]["taints"],
        json!(["a:NoSchedule", "b:NoExecute", "c=d:PreferNoSchedule"])
    );
}

#[test]
fn a_variable_that_reaches_no_bootstrap_is_named() {
    let call = "/etc/eks/bootstrap.sh lab";
    for (lines, words) in [
        (
            "export KUBELET_EXTRA_ARGS='--max-pods=110'".to_owned(),
            "Not carried over: the value of `KUBELET_EXTRA_ARGS`",
        ),
        (
            "KUBELET_EXTRA_ARGS=\"$KUBELET_EXTRA_ARGS --v=2\"".into(),
            "Not carried over: the value of `KUBELET_EXTRA_ARGS`",
        ),
        (
            "if a; then export USE_MAX_PODS=false; fi".into(),
            "Not carried over: the value of `USE_MAX_PODS`",
        ),
        (
            format!("KUBELET_EXTRA_ARGS=--v=2\n{call}"),
            "Not carried over: the value of `KUBELET_EXTRA_ARGS`",
        ),
        (
            "echo 'KUBELET_EXTRA_ARGS=--v=2' >> /etc/environment".into(),
            "sets `KUBELET_EXTRA_ARGS` for a bootstrap that it does not call",
        ),
    ] {
        says(
            &import("user-data", format!("#!/bin/bash\n{lines}\n")).comments(),
            &[words],
        );
    }
    for lines in [
        "  # KUBELET_EXTRA_ARGS=--v=2\nls".to_owned(),
        format!("KUBELET_EXTRA_ARGS=--v=2\n{call} --kubelet-extra-args \"$KUBELET_EXTRA_ARGS\""),
        format!("KUBELET_EXTRA_ARGS=--v=2; {call} --kubelet-extra-args \"$KUBELET_EXTRA_ARGS\""),
    ] {
        let comments = import("user-data", format!("#!/bin/bash\n{lines}\n")).comments();
        assert!(!comments.contains("KUBELET_EXTRA_ARGS"), "{comments}");
    }
}

#[test]
fn a_karpenter_import_exports_once_each_to_do_is_done() {
    let authority = format!("certificate_authority = '{}'", text::base64(ca()));
    let answers = [
        ("set `region`", "region = 'us-east-1'"),
        (
            "set `agent",
            "agent = 'pulled'\nstore = 's3://nodes/lab'\nagent_dir = '.'",
        ),
        ("set `subnets`", "subnets = ['subnet-0a1b2c3d']"),
        ("`endpoint`", "endpoint = 'https://api.corp'"),
        ("`certificate_authority`", &authority),
        ("`service_cidr`", "service_cidr = '172.20.0.0/16'"),
    ];
    for class in [
        "amiSelectorTerms: [{alias: al2023@v20260101}]".to_owned(),
        "amiSelectorTerms: [{alias: bottlerocket@latest}]".to_owned(),
        format!("amiFamily: AL2, amiSelectorTerms: [{{id: {AMI}}}]"),
        format!(
            "amiFamily: Custom, amiSelectorTerms: [{{name: ours}}], userData: {}",
            joining("--v=2")
        ),
    ] {
        let mut file = String::new();
        for line in karpenter(&class, "").text.lines() {
            file += &format!("{line}\n");
            for (asked, answer) in answers {
                if line.starts_with("# To do:") && line.contains(asked) {
                    file += &format!("{answer}\n");
                }
            }
        }
        let folder = Folder::with("");
        folder.write(FLEET, file);
        folder.write("nodeprep-agent-x86_64", "agent");
        export(&folder, "karpenter", "--key fleet.key").exits(0);
    }
}

#[test]
fn a_groups_own_label_beats_that_of_its_user_data_which_is_named() {
    let script = joining("--node-labels=team=old,tier=db");
    let node_config =
        json!("kind: NodeConfig\nspec: {kubelet: {flags: ['--node-labels=team=old,tier=db']}}");
    let own = "labels: {team: data, tier: db}";
    let class = format!("amiFamily: Custom, amiSelectorTerms: [{{id: {AMI}}}], userData: {script}");
    let pool = format!(
        "kind: EC2NodeClass\nmetadata: {{name: db}}\nspec: {{role: node, {class}}}\n---\n\
         kind: NodePool\nmetadata: {{name: db}}\nspec: {{template: {{metadata: {{{own}}}, spec: {{nodeClassRef: {{name: db}}}}}}}}"
    );
    let with_command = |list, command: &Value| {
        eksctl(
            list,
            &format!("{own}, ami: {AMI}, overrideBootstrapCommand: {command}"),
        )
    };
    for imported in [
        with_command("nodeGroups", &script),
        with_command("managedNodeGroups", &script),
        with_command("managedNodeGroups", &node_config),
        import("karpenter", pool),
    ] {
        assert_eq!(imported.file["groups"]["db"]["labels"]["team"], "data");
        says(
            &imported.comments(),
            &["`team=old`, which the group's own label contradicts"],
        );
        assert!(!imported.comments().contains("tier"), "{}", imported.text);
    }
}

/// What is imported of a NodeConfig with this configuration of containerd.
fn with_containerd(config: &str) -> (Imported, Value) {
    let node_config = json!({ "apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": { "containerd": { "config": config } } });
    let imported = eksctl(
        "managedNodeGroups",
        &format!(
            "overrideBootstrapCommand: {}",
            json!(node_config.to_string())
        ),
    );
    let config = imported.file["groups"]["db"]["node"]["containerd"]["config"].clone();
    (imported, config)
}

#[test]
fn only_the_settings_that_containerd_would_refuse_are_left_out() {
    let cri = "plugins.'io.containerd.grpc.v1.cri'";
    let good = format!("# Ours\noom_score = -999\n[{cri}]\nmax_container_log_line_size = 4321\n");
    for (bad, named) in [
        (
            "max_concurrent_downloads = 'ten'".into(),
            "max_concurrent_downloads",
        ),
        (
            "systemd_cgroup = true\nenable_cdl = true".into(),
            "enable_cdl",
        ),
        (
            format!("[{cri}.registry.mirrors.'docker.io']\nendpoint = ['https://m']"),
            "registry.mirrors",
        ),
        (
            format!("[{cri}.registry.configs.'a.io'.auth]\npassword = 'hunter2hunter2'"),
            "\"a.io\".auth",
        ),
        (
            "[proxy_plugins.a]\naddress = '/run/a.sock'".into(),
            "proxy_plugins.a",
        ),
    ] {
        let (imported, config) = with_containerd(&format!("{good}{bad}\n"));
        assert_eq!(config, good, "{}", imported.text);
        says(
            &imported.comments(),
            &[&format!("{named}` of `node.containerd.config`")],
        );
        assert!(!imported.text.contains("hunter2"), "{}", imported.text);
    }
    for nothing_good in ["[debug]\nlevel = 'loud'", "not TOML"] {
        let (imported, config) = with_containerd(nothing_good);
        assert_eq!(config, Value::Null);
        says(&imported.comments(), &["`node.containerd.config`"]);
    }
}
