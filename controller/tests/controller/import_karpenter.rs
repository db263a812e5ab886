//! Karpenter's objects, and nodeprep's own exports.

use serde_json::{Value, json};

use crate::{
    export::{export, fleet},
    folder::{FLEET, Folder, ca, says},
    import::{import, refusal},
};

const OBJECTS: &str = r#"
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: shared, annotations: {team: data}}
spec:
  role: node
  amiSelectorTerms: [{alias: al2023@v20260101}]
  subnetSelectorTerms: [{tags: {karpenter.sh/discovery: prod}}]
  securityGroupSelectorTerms: [{id: sg-0a1b2c3d}]
  instanceStorePolicy: RAID0
  metadataOptions: {httpPutResponseHopLimit: 2, httpTokens: optional}
  kubelet: {maxPods: 40, systemReserved: {cpu: 100m}}
  blockDeviceMappings:
    - {deviceName: /dev/xvda, ebs: {volumeSize: 100G, volumeType: gp3, encrypted: true}}
    - {deviceName: /dev/xvdb, ebs: {volumeSize: 1Ti, volumeType: io2, iops: 900}}
  userData: |
    #!/bin/bash
    echo ${HOME}
  fromTheFuture: 1
---
apiVersion: v1
kind: List
items:
  - kind: NodePool
    metadata: {name: batch, uid: abc}
    spec:
      limits: {cpu: 1000}
      disruption: {consolidationPolicy: WhenEmpty, consolidateAfter: 5m}
      template:
        metadata: {labels: {team: batch}, annotations: {a: b}}
        spec:
          nodeClassRef: {name: shared}
          expireAfter: 720h
          taints: [{key: batch, effect: NoSchedule}]
          requirements:
            - {key: karpenter.sh/capacity-type, operator: In, values: [spot]}
            - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: [2]}
  - {kind: NodePool, metadata: {name: web}, spec: {template: {spec: {nodeClassRef: {name: shared}}}}}
  - {kind: NodePool, metadata: {name: lost}, spec: {template: {spec: {nodeClassRef: {name: other}}}}}
  - {kind: EC2NodeClass, metadata: {name: windows}, spec: {amiFamily: Windows2022}}
"#;

#[test]
fn each_pool_becomes_a_group_with_its_class_and_the_rest_is_named() {
    let imported = import("karpenter", OBJECTS);
    assert_eq!(
        Vec::from_iter(imported.file["groups"].as_object().unwrap().keys()),
        ["batch", "web"]
    );
    let batch = &imported.file["groups"]["batch"];
    assert_eq!(
        (&imported.file["cluster"]["name"], &batch["managed_by"]),
        (&json!("prod"), &json!("karpenter"))
    );
    assert_eq!(
        (&batch["root_volume"], &batch["volumes"]),
        (
            &json!({ "size_gib": 94 }),
            &json!({ "sdf": { "size_gib": 1024 } })
        )
    );
    assert_eq!(
        batch["node"]["kubelet"],
        json!({ "max_pods": 40, "config": { "systemReserved": { "cpu": "100m" } } })
    );
    assert_eq!(imported.scripts("web"), ["#!/bin/bash\necho ${HOME}\n"]);
    let named = [
        "`lost`",
        "`windows`",
        "`fromTheFuture`",
        "`ebs.iops`, `ebs.volumeType`",
        "/dev/xvdb",
        "`metadataOptions.httpTokens`",
        "`metadata.annotations`",
    ];
    says(&imported.comments(), &named);

    let folder = Folder::with("");
    folder.write(
        FLEET,
        imported
            .text
            .replace("[delivery]", "[delivery]\nagent = 'baked'"),
    );
    export(&folder, "karpenter", "--key fleet.key").exits(0);
    let objects = |group: &str| {
        serde_saphyr::from_multiple::<Value>(&folder.read(&format!("karpenter/{group}.yaml")))
            .unwrap()
    };
    let (given, [class, pool]) = (
        serde_saphyr::from_multiple::<Value>(OBJECTS).unwrap(),
        objects("batch").try_into().unwrap(),
    );
    assert_eq!(class["metadata"]["annotations"]["team"], "data");
    for field in [
        "role",
        "amiSelectorTerms",
        "subnetSelectorTerms",
        "securityGroupSelectorTerms",
        "instanceStorePolicy",
        "kubelet",
    ] {
        assert_eq!(class["spec"][field], given[0]["spec"][field], "{field}");
    }
    let disruption = json!({ "consolidationPolicy": "WhenEmpty", "consolidateAfter": "5m", "budgets": [{ "nodes": "10%" }] });
    assert_eq!(
        (&pool["spec"]["disruption"], &pool["spec"]["limits"]),
        (&disruption, &json!({ "cpu": 1000 }))
    );
    let any_capacity = json!([{ "key": "karpenter.sh/capacity-type", "operator": "Exists" }]);
    assert_eq!(
        objects("web")[1]["spec"]["template"]["spec"]["requirements"],
        any_capacity
    );
    says(
        &refusal("karpenter", "kind: NodePool"),
        &["no `kind: EC2NodeClass`"],
    );
}

const EVERY_STEP: &str = r#"
labels.team = 'data'
taints = ['a=b:NoSchedule']
volumes.data.size_gib = 50
[defaults.node]
on_failure = 'poweroff'
packages = ['jq', 'aide']
services = ['chronyd']
kernel_args = ['audit=1']
sysctl = { 'vm.swappiness' = 1, 'net.ipv4.tcp_rmem' = '1 2 3' }
modules = { ip_vs = {}, dccp.blocked = true, nbd.options.max_part = 8 }
certs.corp.file = 'ca.pem'
mirrors.'docker.io' = { endpoints = ['https://m.corp/v2/hub'], fallback = true, ca = 'ca.pem', client_cert = 'ca.pem', client_key.secret = 'ssm:/k' }
disks = { fast = {}, slow = { source = 'volume:data', filesystem = 'ext4' } }
proxy = { https = 'http://proxy.corp:3128', no_proxy = ['.corp', '10.0.0.0/8'] }
containerd.config = "oom_score = 1\n"
kubelet = { max_pods = 30, flags = ['--v=2', '--system-reserved=cpu=1'], config.podPidsLimit = 9 }
scripts = [
  { name = 'one', when = 'once', run = "echo '''é'", check = 'true', retries = 1, timeout = '90s', env = { A = 'b', C.secret = 'ssm:/c' } },
  { name = 'two', when = 'every-boot', phase = 'joined', run = 'true', required = false },
]
[defaults.node.files]
'/etc/a' = { content = "a\r\n", verbatim = true, restart = ['sshd'] }
'/etc/b' = { file = 'binary', mode = '0644' }
'/etc/c' = { file = 'program', owner = 'bin' }
'/etc/d' = { url = 's3://bucket/d', sha256 = '0000000000000000000000000000000000000000000000000000000000000000' }
'/etc/e' = { secret = 'secretsmanager:e#field' }
"#;
const BOTTLEROCKET: &str = "os = 'bottlerocket'\ntaints = ['a=b:NoSchedule']\nnode.certs.corp_root.file = 'ca.pem'\n\
                            node.kubelet.config.imageGCHighThresholdPercent = 90\nraw.bottlerocket.motd = 'hello'";

#[test]
fn importing_our_own_export_gives_the_same_manifest() {
    use std::os::unix::fs::PermissionsExt;
    let with_raw = format!(
        "raw.node_config = {{ featureGates.InstanceIdNodeName = true, kubelet.flags = ['--v=3'] }}\n{EVERY_STEP}"
    );
    for body in [
        &with_raw,
        &format!("os = 'ubuntu'{EVERY_STEP}"),
        BOTTLEROCKET,
    ] {
        let folder = fleet(&format!("{body}\n[groups.web]"));
        folder.edit("[delivery]", "[delivery]\nstore = 's3://nodes/prod'");
        folder.write("ca.pem", ca());
        folder.write("binary", b"\0\xff");
        folder.write("program", "#!/bin/sh\n");
        std::fs::set_permissions(
            folder.path("program"),
            std::fs::Permissions::from_mode(0o755),
        )
        .unwrap();
        let digest = folder.build()["groups"][0]["digest"].take();
        for (tool, kind, file) in [
            ("karpenter", "karpenter", "web.yaml"),
            ("eksctl", "eksctl", "cluster.yaml"),
            ("terraform", "user-data", "web/user-data"),
        ] {
            export(&folder, tool, "").exits(0);
            let imported = folder.run(&format!("import {kind} {tool}/{file}")).exits(0);
            assert_eq!(imported.stderr, "", "{}", imported.stdout);
            // Only a custom image's own user data says where its cluster is.
            let address = folder
                .read(FLEET)
                .split_once("name = 'prod'")
                .unwrap()
                .1
                .to_owned();
            let missing = address.lines().filter(|line| {
                !imported
                    .stdout
                    .contains(&format!("\n{} ", line.split(' ').next().unwrap()))
            });
            let cluster = format!("[cluster]\n{}", Vec::from_iter(missing).join("\n"));
            folder.write("again.toml", imported.stdout.replace("[cluster]", &cluster));
            let again = folder
                .run("build -f again.toml --json --key fleet.key --out again")
                .exits(0)
                .json();
            assert_eq!(
                again["groups"][0]["digest"], digest,
                "{tool}: {}",
                imported.stdout
            );
            assert!(
                imported.stdout.contains("a=b:NoSchedule")
                    && (imported.stdout.contains("hello") == (body == BOTTLEROCKET))
            );
        }
    }
}

#[test]
fn only_the_refused_item_of_a_list_is_left_out() {
    let imported = import(
        "karpenter",
        "kind: EC2NodeClass\nmetadata: {name: web}\n\
         spec: {subnetSelectorTerms: [{id: subnet-0a1b2c3d}, {id: lan}, {id: subnet-0f1e2d3c}]}",
    );
    assert_eq!(
        imported.file["groups"]["web"]["subnets"],
        json!(["subnet-0a1b2c3d", "subnet-0f1e2d3c"])
    );
    assert!(imported.comments().contains("Not carried over: `subnets`"));
}
