//! `mount_options` on a model of the mount table. The system suite has the real one.

use nodeprep_manifest::report::{Code, Outcome, Status};
use serde_json::{Value, json};

use super::{Booted, hardening_programs::MOUNTS, step};

const STEP: &str = "mount-options";
pub const FSTAB: &str = "/etc/fstab";
pub const IMAGES_LINES: &str = "UUID=1 / xfs defaults 1 1\nUUID=2\t/home  xfs nodev 0 2\n";
const TABLE: &str = "\
1 0 8:1 / / rw - xfs /dev/xvda1 rw
2 1 0:2 / /dev/shm nodev,nosuid,rw - tmpfs tmpfs rw
3 1 0:3 / /tmp nosuid,rw - tmpfs tmpfs rw,size=99k
4 1 8:2 / /home nodev,rw - xfs /dev/xvda2 rw
";

impl Booted {
    fn with_mounts(self) -> Self {
        self.add_mounts();
        self
    }

    pub fn add_mounts(&self) {
        for dir in ["/dev/shm", "/tmp", "/home", "/var/tmp"] {
            self.write(&format!("{dir}/file"), "");
        }
        let unit = "[Mount]\nOptions=mode=1777,nosuid,size=50%%\n";
        self.write("/usr/lib/systemd/system/tmp.mount", unit);
        self.write(FSTAB, IMAGES_LINES);
        self.write(MOUNTS, TABLE);
    }

    /// Those of the last mount at `path`.
    pub fn mount_options(&self, path: &str) -> String {
        let table = self.read(MOUNTS);
        let mut lines = table.lines().map(|line| Vec::from_iter(line.split(' ')));
        let found = lines.rfind(|fields| fields[4] == path);
        found.map_or(String::new(), |fields| fields[5].into())
    }
}

fn fields() -> Value {
    json!({ "mount_options": {
        "/dev/shm": ["nodev", "noexec"], "/home": ["nodev", "nosuid"], "/tmp": ["noexec"], "/var/tmp": ["noexec"],
    } })
}

const OUR_LINES: &str = "\
UUID=1 / xfs defaults 1 1
UUID=2\t/home  xfs nodev,nosuid 0 2
tmpfs /dev/shm tmpfs rw,nofail,x-nodeprep,nodev,nosuid,noexec 0 0
tmpfs /tmp tmpfs mode=1777,nosuid,size=50%,x-systemd.before=local-fs.target,rw,nofail,x-nodeprep,noexec 0 0
/var/tmp /var/tmp none rbind,rslave,rshared,rw,nofail,x-nodeprep,noexec 0 0
";

#[test]
fn cut_off_at_any_call_the_options_come_and_only_they_go() {
    for calls in 0.. {
        let node = Booted::with(fields()).with_mounts();
        let was_cut_off = node.joins_after_dying_at(calls);
        assert_eq!(node.read(FSTAB), OUR_LINES);
        assert_eq!(node.mount_options("/dev/shm"), "nodev,noexec,nosuid,rw");
        assert_eq!(node.mount_options("/var/tmp"), "noexec,rw");
        assert_eq!(step(&node.joins(), STEP).status, Status::Unchanged);
        node.deliver(json!({}));
        node.joins_after_dying_at(calls);
        assert_eq!(node.read(FSTAB), IMAGES_LINES);
        assert!(node.read(MOUNTS).starts_with(TABLE));
        assert!(!node.mount_options("/var/tmp").contains("noexec"));
        if !was_cut_off {
            assert!(calls > 5);
            break;
        }
    }
}

#[test]
fn a_bake_writes_the_lines_and_leaves_the_builders_mounts() {
    let mut fields = fields();
    fields["mount_options"]["/mnt/later"] = json!(["nodev"]);
    let node = Booted::with(fields).with_mounts();
    assert_eq!(node.bake().result, Outcome::Ready);
    assert_eq!([node.read(FSTAB), node.read(MOUNTS)], [OUR_LINES, TABLE]);
    let detail = node.fails(STEP, Code::WrongImage);
    assert!(detail.starts_with("there is no directory /mnt/later"));
}

#[test]
fn only_the_mount_that_a_path_leads_to_counts() {
    let fields = json!({ "mount_options": { "/var/tmp": ["noexec"] } });
    let covered = "9 1 0:9 / /var/tmp noexec,rw - tmpfs tmpfs rw\n";
    for cover in ["8 9 0:8 / /var/tmp rw", "8 1 0:8 / /var rw"] {
        let node = Booted::with(fields.clone()).with_mounts();
        node.append(MOUNTS, &format!("{cover} - tmpfs tmpfs rw\n{covered}"));
        let report = node.check();
        let detail = &step(&report, STEP).detail;
        assert!(detail.contains("mount /var/tmp with noexec"), "{detail}");
    }
}

#[test]
fn a_directory_on_one_of_the_agents_disks_gets_no_line() {
    let node = Booted::with(json!({
        "disks": { "a": { "mount": "/mnt/a", "filesystem": "xfs", "bind": [] } },
        "mount_options": { "/mnt/a/cache": ["nodev"] },
    }));
    let node = node.with_mounts();
    node.write("/mnt/a/cache/file", "");
    node.bake();
    assert_eq!(node.read(FSTAB), IMAGES_LINES);
}

#[test]
fn without_a_mount_table_nothing_is_proven() {
    let node = Booted::with(fields()).with_mounts();
    node.remove(MOUNTS);
    node.fails(STEP, Code::Io);
    assert_eq!(node.read(FSTAB), IMAGES_LINES);
}
