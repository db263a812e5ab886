//! Nebari's and eksctl's files.

use serde_json::{Value, json};

use crate::folder::{AMI, FLEET, Folder, says};

pub struct Imported {
    pub text: String,
    pub file: Value,
}

impl Imported {
    /// The comments as one line, however they were wrapped.
    pub fn comments(&self) -> String {
        Vec::from_iter(self.text.lines().filter_map(|line| line.strip_prefix("# "))).join(" ")
    }

    /// The text of each of a group's scripts.
    pub fn scripts(&self, group: &str) -> Vec<&str> {
        let scripts = self.file["groups"][group]["node"]["scripts"]
            .as_array()
            .into_iter()
            .flatten();
        scripts
            .map(|script| script["run"].as_str().unwrap())
            .collect()
    }
}

/// Whatever is imported must validate. A group for Karpenter first needs to know how its nodes get the agent.
#[track_caller]
pub fn import(format: &str, input: impl AsRef<[u8]>) -> Imported {
    let folder = Folder::empty();
    folder.write("input", input);
    let text = folder
        .run(&format!("import {format} input"))
        .exits(0)
        .stdout;
    let agent = if format == "karpenter" {
        "\nagent = 'baked'"
    } else {
        ""
    };
    folder.write(
        FLEET,
        text.replace("[delivery]", &format!("[delivery]{agent}")),
    );
    folder.run("validate").exits(0);
    Imported {
        file: toml::from_str(&text).unwrap(),
        text,
    }
}

#[track_caller]
pub fn refusal(format: &str, input: impl AsRef<[u8]>) -> String {
    let folder = Folder::empty();
    folder.write("input", input);
    let answer = folder.run(&format!("import {format} input")).exits(2);
    assert_eq!(answer.stdout, "");
    answer.stderr
}

fn nebari(aws: &str) -> Imported {
    let top =
        "provider: aws\nproject_name: lab\nnebari_version: 2025.4.1\nsecurity: {password: hunter2}";
    import(
        "nebari",
        format!(
            "{top}\namazon_web_services:\n  region: us-west-2\n  kubernetes_version: 1.30\n{aws}"
        ),
    )
}

#[test]
fn nebaris_defaults_are_written_out() {
    let imported = nebari("");
    let (file, groups) = (&imported.file, &imported.file["groups"]);
    assert_eq!(
        file["cluster"],
        json!({ "name": "lab-dev", "region": "us-west-2", "version": "1.30" })
    );
    assert_eq!(file["defaults"]["root_volume"]["size_gib"], 50);
    assert_eq!(
        (
            &groups["general"]["instance_types"],
            &groups["general"]["taints"]
        ),
        (&json!(["m5.2xlarge"]), &Value::Null)
    );
    let user = json!({
        "instance_types": ["m5.xlarge"],
        "size": { "min": 0, "max": 5 },
        "labels": { "dedicated": "user", "eks.amazonaws.com/nodegroup": "user" },
        "taints": ["dedicated=nebari:NoSchedule"],
    });
    assert_eq!(groups["user"], user);
    says(&imported.comments(), &["To do: set `node_role`"]);
    assert!(!imported.text.contains("hunter2"));

    let old = import(
        "nebari",
        "provider: aws\nproject_name: awsome\nnamespace: prod\nnebari_version: 2024.9.1",
    );
    assert_eq!(
        (
            &old.file["cluster"]["name"],
            &old.file["groups"]["user"]["taints"]
        ),
        (&json!("aawsome-prod"), &Value::Null)
    );
}

#[test]
fn nebaris_group_keys_are_carried_or_named() {
    let imported = nebari(
        "  existing_subnet_ids: [subnet-0a1b2c3d, subnet-0f1e2d3c]\n  existing_security_group_id: sg-0a1b2c3d\n  tags: {cost: 7}\n  \
         node_groups:\n    gpu:\n      {instance: g4dn.xlarge, gpu: true, spot: true, single_subnet: true, max_nodes: 4,\n       \
         permissions_boundary: arn, taints: ['a=b:NoExecute', {key: c, effect: NoSchedule}, 'd:Never', e]}\n    \
         plain: {instance: m5.large, taints: [], launch_template: null}",
    );
    let (defaults, gpu) = (&imported.file["defaults"], &imported.file["groups"]["gpu"]);
    assert_eq!(
        (&defaults["security_groups"], &defaults["tags"]),
        (&json!(["sg-0a1b2c3d"]), &json!({ "cost": "7" }))
    );
    assert_eq!(
        (&gpu["capacity"], &gpu["subnets"]),
        (&json!("spot"), &json!(["subnet-0a1b2c3d"]))
    );
    assert_eq!(gpu["taints"], json!(["a=b:NoExecute", "c:NoSchedule"]));
    assert_eq!(imported.file["groups"]["plain"]["taints"], Value::Null);
    says(
        &imported.comments(),
        &["`permissions_boundary`", "`Never` is not a taint's effect"],
    );
}

#[test]
fn nebaris_command_is_found_in_every_place_and_spelling() {
    let script = "#!/bin/bash\necho ${x} '''é'\n";
    let command = json!(script);
    for key in [
        format!("launch_template: {{pre_bootstrap_command: {command}}}"),
        format!("launch_template: {{node_prebootstrap_command: {command}}}"),
        format!("node_prebootstrap_command: {command}"),
    ] {
        let one = nebari(&format!(
            "  node_groups:\n    a: {{instance: m5.large, {key}}}\n    b: {{instance: m5.large}}"
        ));
        assert_eq!(
            (one.scripts("a"), one.scripts("b")),
            (vec![script], vec![]),
            "{key}"
        );
        let all = nebari(&format!(
            "  {key}\n  node_groups:\n    a: {{instance: m5.large}}\n    b: {{instance: m5.large, node_prebootstrap_command: own}}"
        ));
        assert_eq!(
            (all.scripts("a"), all.scripts("b")),
            (vec![script], vec!["own"]),
            "{key}"
        );
    }
}

#[test]
fn nebaris_image_is_found_with_or_without_its_type() {
    for template in [
        format!("{{ami_id: {AMI}}}"),
        format!("{{ami_id: {AMI}, ami_type: CUSTOM}}"),
    ] {
        for aws in [
            format!("  launch_template: {template}"),
            format!("  node_groups: {{user: {{instance: m5.large, launch_template: {template}}}}}"),
        ] {
            let imported = nebari(&aws);
            let user = &imported.file["groups"]["user"];
            assert_eq!((&user["ami"], &user["os"]), (&json!(AMI), &json!("al2")));
            assert!(
                !imported.comments().contains("launch_template"),
                "{}",
                imported.text
            );
        }
    }
    says(
        &nebari("  launch_template: {ami_type: CUSTOM}").comments(),
        &["`ami_type: CUSTOM`, which has no `ami_id`"],
    );
}

const EKSCTL: &str = r#"
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata: {name: prod, region: eu-west-1, version: "1.33"}
vpc: {id: vpc-1, subnets: {private: {eu-west-1a: {id: subnet-0a1b2c3d}, second: {id: subnet-0f1e2d3c}}}}
managedNodeGroups:
  - &web
    name: web
    instanceTypes: [m6i.large, m5.large]
    spot: true
    minSize: 1
    maxSize: 4
    privateNetworking: true
    labels: {team: data, enabled: true, node-role.kubernetes.io/web: ""}
    taints: [{key: a, value: b, effect: NoSchedule}]
    iam: {withAddonPolicies: {ebs: true}}
    preBootstrapCommands:
      - "echo one"
      - |
        mkfs.xfs /dev/nvme1n1
        echo "${x}"
    overrideBootstrapCommand: |
      apiVersion: node.eks.aws/v1alpha1
      kind: NodeConfig
      spec: {kubelet: {config: {maxPods: 40}}}
  - {<<: *web, name: copy, subnets: [second]}
  - {name: windows, amiFamily: WindowsServer2022CoreContainer}
  - {name: "no good"}
nodeGroups:
  - name: old
    ami: ami-0123456789abcdef0
    amiFamily: AmazonLinux2
    taints: {gpu: "true:NoSchedule"}
    volumeType: io1
    volumeIOPS: 100
    overrideBootstrapCommand: |
      #!/bin/bash
      source /var/lib/cloud/scripts/eksctl/bootstrap.helper.sh
      /etc/eks/bootstrap.sh ${CLUSTER_NAME} --container-runtime containerd --kubelet-extra-args "--node-labels=${NODE_LABELS} --v=2"
"#;

#[test]
fn eksctls_groups_come_over_with_their_commands() {
    let imported = import("eksctl", EKSCTL);
    let groups = &imported.file["groups"];
    assert_eq!(
        Vec::from_iter(groups.as_object().unwrap().keys()),
        ["copy", "old", "web"]
    );
    let (web, old) = (&groups["web"], &groups["old"]);
    assert_eq!(
        imported.scripts("web"),
        ["echo one", "mkfs.xfs /dev/nvme1n1\necho \"${x}\"\n"]
    );
    assert_eq!(
        (&web["capacity"], &web["size"]),
        (&json!("spot"), &json!({ "min": 1, "max": 4 }))
    );
    assert_eq!(
        web["labels"],
        json!({ "team": "data", "enabled": "true", "alpha.eksctl.io/cluster-name": "prod", "alpha.eksctl.io/nodegroup-name": "web" })
    );
    assert_eq!(
        (
            &web["node"]["kubelet"]["max_pods"],
            &web["root_volume"]["size_gib"]
        ),
        (&json!(40), &json!(80))
    );
    assert_eq!(
        (&web["subnets"], &groups["copy"]["subnets"]),
        (
            &json!(["subnet-0a1b2c3d", "subnet-0f1e2d3c"]),
            &json!(["subnet-0f1e2d3c"])
        )
    );
    assert_eq!(
        (&old["kind"], &old["os"], &old["taints"]),
        (
            &json!("self-managed"),
            &json!("al2"),
            &json!(["gpu=true:NoSchedule"])
        )
    );
    assert_eq!(old["node"], json!({ "kubelet": { "flags": ["--v=2"] } }));
    says(
        &imported.comments(),
        &[
            "`iam.withAddonPolicies`",
            "node-role.kubernetes.io/web",
            "`windows`",
            "no good",
            "`volumeIOPS`, `volumeType`",
            "`vpc.id`",
            "Line 1 has `mkfs`",
        ],
    );
}

/// eksctl, pkg/cfn/builder/managed_launch_template.go and pkg/apis/eksctl.io/v1alpha5/defaults.go.
#[test]
fn what_eksctl_would_add_is_carried_and_nothing_is_invented_beside_a_template() {
    let groups = "[{name: train, instanceType: p4d.24xlarge, efaEnabled: true}, {name: own, launchTemplate: {id: lt-1}}]";
    let imported = import(
        "eksctl",
        format!("kind: ClusterConfig\nmetadata: {{name: demo}}\nmanagedNodeGroups: {groups}"),
    );
    let (train, own) = (
        &imported.file["groups"]["train"],
        &imported.file["groups"]["own"],
    );
    assert_eq!(
        (&train["efa"], &train["placement"]),
        (&json!(true), &json!({ "strategy": "cluster" }))
    );
    assert_eq!(
        [
            &own["instance_types"],
            &own["root_volume"],
            &own["metadata"]
        ],
        [&Value::Null; 3]
    );
    says(
        &imported.comments(),
        &[
            "that eksctl adds for EFA",
            "`launchTemplate`",
            "import nodegroup",
        ],
    );
}

#[test]
fn a_file_saved_on_windows_is_imported_alike() {
    assert_eq!(
        import(
            "eksctl",
            format!("\u{feff}{}", EKSCTL.replace('\n', "\r\n"))
        )
        .text,
        import("eksctl", EKSCTL).text
    );
}

#[test]
fn the_wrong_file_is_refused_and_not_quoted() {
    says(
        &refusal("nebari", EKSCTL),
        &["input", "amazon_web_services"],
    );
    says(&refusal("eksctl", "- a\n"), &["kind: ClusterConfig"]);
    says(
        &refusal("eksctl", "kind: ClusterConfig"),
        &["no Linux node groups"],
    );
    let broken = refusal("nebari", "password: hunter2\na: [b\n");
    says(&broken, &["not YAML", "line"]);
    assert!(!broken.contains("hunter2"), "{broken}");
}
