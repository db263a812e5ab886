//! The keys of `[node]` that describe the system: what they become, and what is refused.

use serde_json::{Value, json};

use crate::folder::{AMI, Folder, ca, finds, says, script};

const HASH: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

pub fn with_image(body: &str) -> Folder {
    Folder::with(&format!("defaults.ami = '{AMI}'\n{body}"))
}

pub fn node_config(folder: &Folder) -> Value {
    let contents = nodeprep::user_data::read(folder.read("out/default/user-data").as_bytes()).unwrap().unwrap();
    contents.node_config.unwrap()["spec"].clone()
}

#[test]
fn each_slip_is_named_with_its_remedy() {
    for (line, remedy) in [
        ("node.files.'etc/motd'.content = 'a'", "/etc/motd"),
        ("node.files.'/a' = {}", "one of `content`"),
        ("node.files.'/a' = { content = 'a', secret = 'ssm:/a' }", "several sources"),
        ("node.files.'/a'.url = 'https://f/a'", "add its hash"),
        ("node.files.'/a' = { url = 'https://f/a', sha256 = 'abc' }", "64 hex digits"),
        ("node.files.'/a' = { content = 'a', mode = 644 }", "\"0644\""),
        ("node.files.'/a' = { content = 'a', mode = '0999' }", "octal"),
        ("node.files.'/a' = { secret = 'ssm:/a', mode = '0644' }", "\"0600\""),
        ("node.files.'/etc/containerd/config.toml'.content = 'a'", "[node.containerd]"),
        ("node.files.'/proc/sys/vm/swappiness'.content = '1'", "[node.sysctl]"),
        ("node.packages = ['jq curl']", "one name in each"),
        ("node.packages = ['--nogpgcheck']", "one name in each"),
        ("node.services = ['kubelet']", "the bootstrap starts it"),
        ("node.sysctl.vm.swappiness = 1", "\"vm.swappiness\""),
        ("node.sysctl.'vm.overcommit_memory' = 0", "unless vm.overcommit_memory is 1"),
        ("node.modules.'a.ko' = {}", "without `.ko`"),
        ("node.modules.a = { blocked = true, options.b = 1 }", "keep one"),
        ("node.containerd.config = 'a ='", "line 1"),
        ("node.containerd.config = '[plugins.io.containerd.grpc.v1.cri]'", "in quotes"),
        ("node.disks.a.source = 'volume:data'", "volumes.data"),
        ("node.disks.a.source = 'ebs'", "volume:NAME"),
        ("node.disks.a.format = 'never'", "snapshot"),
        ("node.proxy.https = 'proxy:3128'", "http://proxy.corp:3128"),
        ("node.proxy.no_proxy = ['.corp']", "no URL"),
        ("node.proxy = { https = 'http://p', no_proxy = ['*.corp'] }", "`.domain`"),
        ("node.mirrors.'a.io' = { endpoints = ['https://m'], client_key.secret = 'ssm:/k' }", "give both"),
        ("node.mirrors.'a.io' = { endpoints = ['http://m'], credentials.secret = 'ssm:/k' }", "unencrypted"),
        ("defaults.raw.node_config.instance.enviroment = {}", "did you mean `environment`"),
        ("defaults = { os = 'al2', raw.node_config = {} }", "needs nodeadm"),
        ("defaults = { node.disks.a = {}, raw.node_config.instance.localStorage.strategy = 'RAID0' }", "keep one"),
        ("defaults.raw.bottlerocket = {}", "os = \"bottlerocket\""),
    ] {
        finds(&Folder::with(line).mistakes(), &[&["nodeprep.toml:2:", remedy]]);
    }
    for (keys, remedy) in [
        ("reboot = true\nphase = 'joined'", "has pods"),
        ("phase = 'bake'\nenv.A.secret = 'ssm:/a'", "secret in the image"),
        ("env.A = {}", "names no secret"),
    ] {
        finds(&Folder::with(&(script("a", "true") + keys)).mistakes(), &[&[remedy]]);
    }
    let looping = script("a", "true").replace("once", "every-boot") + "reboot = true";
    finds(&Folder::with(&looping).mistakes(), &[&[":6:", "never join"]]);
}

#[test]
fn a_secret_in_the_place_of_its_reference_is_refused_and_not_repeated() {
    for line in [
        "node.files.'/a'.secret = 'hunter2'".to_owned(),
        "node.proxy = { https = 'http://p', credentials = 'me:hunter2' }".into(),
        "node.proxy.https = 'http://me:hunter2@p:3128'".into(),
        format!("node.files.'/a' = {{ url = 'https://f/a?X-Amz-Signature=hunter2', sha256 = '{HASH}' }}"),
        "node.containerd.config = \"plugins.cri.registry.configs.m.auth.password = 'hunter2'\"".into(),
        "defaults.raw.node_config.instance.environment.default.HTTPS_PROXY = 'http://me:hunter2@p'".into(),
    ] {
        for command in ["validate", "validate --json"] {
            let answer = Folder::with(&line).run(command).exits(2);
            assert!(!format!("{answer:?}").contains("hunter2"), "{answer:?}");
            assert!(answer.stderr.contains("ssm:/NAME") || answer.stderr.contains("s3://"), "{answer:?}");
        }
    }
}

#[test]
fn a_text_file_is_cleaned_and_any_other_kept() {
    let folder = with_image(
        "[node.files]
         '/text'.file = 'text'
         '/kept' = { file = 'text', verbatim = true, mode = '755', owner = 'a:b' }
         '/binary'.file = 'binary'",
    );
    folder.write("text", "\u{feff}a\r\n");
    folder.write("binary", [0xff, 0, b'\r', b'\n']);
    folder.build();
    let expected = json!({
        "/text": { "source": { "text": "a\n" }, "mode": 0o644 },
        "/kept": { "source": { "base64": "77u/YQ0K" }, "mode": 0o755, "owner": "a:b" },
        "/binary": { "source": { "base64": "/wANCg==" }, "mode": 0o644 },
    });
    assert_eq!(folder.payload("default")["files"], expected);
}

#[test]
fn only_utf_8_without_nul_is_text() {
    let folder = with_image("node.files.'/a'.file = 'a'");
    for bytes in [&b"\xff\xfeab\r\n"[..], b"\xfe\xffab", b"\xff\xfea\0\r\0\n\0", b"a\0\r\n", b"caf\xe9\r\n"] {
        folder.write("a", bytes);
        folder.build();
        let source = json!({ "base64": nodeprep_manifest::text::base64(bytes) });
        assert_eq!(folder.payload("default")["files"]["/a"]["source"], source);
    }
}

#[test]
fn verbatim_content_keeps_its_line_ends() {
    let folder =
        with_image(r#"node.files = { '/a'.content = "a\r\n", '/b' = { content = "b\r\n", verbatim = true } }"#);
    folder.build();
    let files = &folder.payload("default")["files"];
    assert_eq!([&files["/a"]["source"]["text"], &files["/b"]["source"]["text"]], ["a\n", "b\r\n"]);
}

#[test]
fn a_group_can_give_a_file_another_source() {
    let folder = with_image(&format!(
        "node.files.'/a' = {{ url = 's3://bucket/a', sha256 = '{}', mode = '0400' }}
         groups.one = {{}}
         groups.two.node.files.'/a'.secret = 'secretsmanager:a#key'",
        HASH.to_uppercase()
    ));
    folder.build();
    let download = json!({ "download": { "url": "s3://bucket/a", "sha256": format!("sha256:{HASH}") } });
    assert_eq!(folder.payload("one")["files"]["/a"]["source"], download);
    assert_eq!(
        folder.payload("two")["files"]["/a"],
        json!({ "source": { "secret": "secretsmanager:a#key" }, "mode": 0o400 })
    );
    let policy = folder.run("iam --json").exits(0).json()["node"].to_string();
    says(&policy, &["s3:::bucket/a\"", "secretsmanager:GetSecretValue", ":secret:a-??????\""]);
}

#[test]
fn a_named_volume_is_the_device_that_the_template_attaches() {
    let folder = with_image(
        "defaults.volumes = { logs.size_gib = 5, data.snapshot = 'snap-0123456789abcdef0' }
         [node.disks]
         scratch = {}
         logs = { source = 'volume:logs', bind = ['/var/log/audit'] }
         models = { source = 'volume:data', format = 'never' }",
    );
    folder.build();
    let disks = &folder.payload("default")["disks"];
    assert_eq!(
        disks["models"],
        json!({ "mount": "/mnt/models", "filesystem": "xfs", "volume": "sdf", "never_format": true })
    );
    assert_eq!(disks["logs"]["volume"], "sdg");
    folder.edit("'/var/log/audit'", "'kubelet'");
    finds(&folder.mistakes(), &[&["/var/lib/kubelet", "overlap"]]);
}

#[test]
fn raw_node_config_is_merged_last_and_its_flags_follow_ours() {
    for level in ["", "spec."] {
        let folder = with_image(&format!(
            "node.containerd.config = 'oom_score = 1'
             node.kubelet.config = {{ a = 1, b = 1 }}
             defaults.raw.node_config.{level}kubelet = {{ flags = ['--v=4'], config.b = false }}"
        ));
        folder.build();
        let spec = node_config(&folder);
        assert_eq!(
            (&spec["kubelet"]["config"], &spec["kubelet"]["flags"][1]),
            (&json!({ "a": 1, "b": false }), &json!("--v=4"))
        );
        says(&spec["kubelet"]["flags"][0].to_string(), &["nodeprep/manifest="]);
        assert_eq!(spec["containerd"]["config"], "oom_score = 1");
    }
}

#[test]
fn a_mirror_in_ecr_is_a_warning_and_a_clients_certificate_need_not_be_a_ca() {
    let ecr =
        with_image("node.mirrors.'docker.io'.endpoints = ['https://111122223333.dkr.ecr.us-east-1.amazonaws.com/hub']");
    finds(&ecr.warnings(), &[&[":3:", "ECR will refuse"]]);
    let folder = with_image(
        "node.mirrors.'a.io' = { endpoints = ['https://m'], ca = 'ca', client_cert = 'me', client_key.secret = 'ssm:/k' }",
    );
    folder.write("ca", ca());
    folder.write("me", crate::folder::certificate("me", |params| params.is_ca = rcgen::IsCa::NoCa));
    finds(&folder.warnings(), &[]);
}

#[test]
fn every_example_is_valid_and_rehearses() {
    for example in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples")).unwrap() {
        let file = example.unwrap().path().join("nodeprep.toml");
        if file.exists() {
            Folder::empty().run_words(&["try", "--file", file.to_str().unwrap()]).exits(0);
        }
    }
}
