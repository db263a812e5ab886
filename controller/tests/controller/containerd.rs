//! `validate` knows containerd. tests/system/test_containerd_keys.py asks the real one.

use crate::folder::{AMI, Folder, finds, quoted, script};

const CRI: &str = "plugins.'io.containerd.grpc.v1.cri'";
const IMAGES: &str = "plugins.'io.containerd.cri.v1.images'";
const RUNTIME: &str = "plugins.'io.containerd.cri.v1.runtime'";
const CRUN: &str = "runtimes.crun.runtime_type = 'io.containerd.runc.v2'";

fn with(other: &str, config: &str) -> Folder {
    Folder::with(&format!(
        "node.containerd.config = {}\n{other}",
        quoted(config)
    ))
}

/// A group with no `ami` also gets a warning about its agent.
fn warnings(folder: &Folder) -> Vec<String> {
    let mut all = folder.warnings();
    all.retain(|warning| warning.contains("containerd"));
    all
}

#[test]
fn what_leaves_a_node_without_pods_or_has_no_effect_is_a_mistake() {
    for (config, words) in [
        (
            format!("[{IMAGES}]\nmax_concurrent_downloads = '10'"),
            "a whole number",
        ),
        (
            format!("[{IMAGES}]\nmax_concurent_downloads = 10"),
            "did you mean `max_concurrent_downloads`",
        ),
        (
            format!("[{RUNTIME}.containerd]\ndiscard_unpacked_layers = false"),
            "move it under `[plugins.\"io.containerd.cri.v1.images\"]`",
        ),
        (format!("[{IMAGES}]\noom_score = 1"), "move it to the top"),
        (format!("[{CRI}]\nsystemd_cgroup = false"), "has dropped it"),
        (
            format!("[{RUNTIME}.containerd]\ndefault_runtime_name = 'crun'"),
            "defined nowhere",
        ),
        (
            format!("[{RUNTIME}.containerd]\ndefault_runtime_name = 'crun'\n{CRUN}"),
            "`SystemdCgroup = true`",
        ),
        (
            format!("[{RUNTIME}.containerd.runtimes.runc.options]\nSystemdCgroup = false"),
            "`SystemdCgroup = true`",
        ),
        (
            format!("[{CRI}.containerd.runtimes.runc.options]\nSystemdCgroup = 'true'"),
            "without quotes",
        ),
        (
            format!("[{CRI}.containerd.runtimes.runc.options]\nbinary_name = 'crun'"),
            "did you mean `BinaryName`",
        ),
        (
            format!("[{CRI}.containerd.runtimes.kata]\npod_annotations = []"),
            "has no type",
        ),
        (
            format!("[{IMAGES}]\ndiscard_unpacked_layers = false\nregistry.config_path = '/a:/b'"),
            "for one path",
        ),
        (
            format!("[{IMAGES}]\nsandbox_image = 'registry.corp/pause:3'"),
            "`pinned_images.sandbox`",
        ),
        (
            format!("[{RUNTIME}.containerd.runtimes.runc]\nSystemdCgroup = true"),
            "the runtime's `options`",
        ),
        (
            format!("[{RUNTIME}.containerd.runtimes.runc]\nsnapshotter = 'nydus'"),
            "no snapshotter `nydus`",
        ),
        (
            format!("[{RUNTIME}.containerd.runtimes.gvisor]\nruntime_type = 'runsc'"),
            "no shim",
        ),
        (
            format!("[{RUNTIME}.containerd.runtimes.old]\nruntime_type = 'io.containerd.runc.v1'"),
            "no shim",
        ),
        (
            format!("[{IMAGES}]\nsnapshotter = 'aufs'"),
            "no snapshotter `aufs`",
        ),
        (format!("[{IMAGES}]\nsnapshotter = 'soci'"), "FastImagePull"),
        (
            format!("[{CRI}.containerd]\nsnapshotter = 'devmapper'"),
            "`pool_name`",
        ),
        (
            format!("[{RUNTIME}.containerd.runtimes.runc]\nsandboxer = 'pod-sandbox'"),
            "did you mean `podsandbox`",
        ),
        (
            format!("[{RUNTIME}.containerd.runtimes.runc]\nsandboxer = 'shim'"),
            "makes no sandboxes",
        ),
        (
            format!("[{CRI}.containerd.runtimes.runc]\nsystemd_cgroup = false"),
            "has dropped it",
        ),
        ("proxy_plugins.a.type = 'snapshot'".into(), "has no address"),
        ("state = '/var/lib/containerd/'".into(), "one folder"),
        ("root = '/mnt/data/containerd'".into(), "pause image"),
        ("grpc.address = '/run/other.sock'".into(), "kubelet"),
        (
            "disabled_plugins = ['io.containerd.grpc.v1.cri']".into(),
            "kubelet cannot use",
        ),
    ] {
        finds(&with("", &config).mistakes(), &[&[words]]);
        let raw = format!(
            "defaults.raw.node_config.containerd.config = {}",
            quoted(&config)
        );
        finds(&Folder::with(&raw).mistakes(), &[&[words]]);
    }
}

#[test]
fn what_can_work_is_a_warning() {
    let ubuntu = format!("defaults = {{ os = 'ubuntu', ami = '{AMI}' }}");
    let drop_in = "node.files.'/etc/containerd/conf.d/a.toml'.content = 'version = 3'";
    for (other, config, words) in [
        ("", format!("[{RUNTIME}]\nenable_criu = true"), "may ignore"),
        (
            "",
            format!("[{RUNTIME}.containerd]\ndefault_runtime_name = 'nvidia'"),
            "only if the image",
        ),
        ("", format!("[{RUNTIME}.containerd]\n{CRUN}"), "cgroups"),
        (&ubuntu, "root = '/mnt/a'".into(), "no `bind`"),
        (
            &ubuntu,
            format!("[{CRI}]\ndisable_cgroup = false"),
            "if the image has containerd 2.1",
        ),
        (drop_in, "oom_score = 1".into(), "does not import"),
        (
            "defaults.raw.node_config.featureGates.FastImagePull = true",
            format!("[{IMAGES}]\nsnapshotter = 'soci'"),
            "too small",
        ),
        (
            "node.packages = ['btrfs-progs']",
            format!("[{IMAGES}]\nsnapshotter = 'btrfs'"),
            "such a file system",
        ),
        (
            "node.kubelet.config.cgroupDriver = 'cgroupfs'",
            format!("[{CRI}.containerd.runtimes.runc.options]\nSystemdCgroup = false"),
            "leaves cgroups to systemd",
        ),
    ] {
        finds(&warnings(&with(other, &config)), &[&[words]]);
    }
    for edit in [
        "cat >>/etc/containerd/config.toml <<EOF\n[a]\nEOF",
        "sudo sed -i s/a/b/ /etc/containerd/config.toml",
        "echo a | tee -a \"/etc/containerd/config.toml\"",
        "nvidia-ctk runtime configure --runtime=containerd",
    ] {
        let folder = Folder::with(&script("a", edit));
        finds(&warnings(&folder), &[&["edits containerd's"]]);
    }
}

#[test]
fn what_works_gets_no_word() {
    let file = |dir| format!("node.files.'/etc/containerd/{dir}/a.toml'.content = 'version = 2'");
    for (other, config) in [
        (
            String::new(),
            format!(
                "[{CRI}.containerd]\ndefault_runtime_name = 'crun'\n{CRUN}\nruntimes.crun.options.SystemdCgroup = true"
            ),
        ),
        (
            String::new(),
            format!(
                "[{CRI}.containerd.runtimes.a]\nruntime_type = 'io.containerd.runsc.v1'\noptions.Any = 1"
            ),
        ),
        (
            String::new(),
            format!("[{CRI}.containerd.runtimes.nvidia]\nruntime_engine = ''\nruntime_root = ''"),
        ),
        (
            String::new(),
            format!(
                "[{IMAGES}]\nsnapshotter = 'devmapper'\n[plugins.'io.containerd.snapshotter.v1.devmapper']\npool_name = 'a'\nbase_image_size = '8GB'"
            ),
        ),
        (file("conf.d"), "imports = ['conf.d/*.toml']".into()),
        (
            file("config.d") + "\ndefaults.os = 'al2'",
            "oom_score = 1".into(),
        ),
        (
            script("a", "cp /etc/containerd/config.toml /tmp/a"),
            "root = '/var/lib/containerd'".into(),
        ),
    ] {
        finds(&warnings(&with(&other, &config)), &[]);
    }
}
