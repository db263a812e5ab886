//! What `nodeprep rehearse` refuses before any guest boots. tests/boot/test_rehearse.py boots them.

use crate::folder::{Folder, agent, says};

#[test]
fn what_is_missing_is_named_with_its_remedy() {
    for (body, image, status, words) in [
        ("", "absent", 2, "cannot read absent"),
        ("", "disk.xz", 2, "unpack it"),
        ("groups = { a = {}, b = {} }", "disk", 2, "one of: a, b"),
        ("defaults.os = 'bottlerocket'", "disk", 2, "runs no agent"),
        (
            "node.files.'/etc/a'.secret = 'ssm:/a#b'",
            "disk",
            2,
            "--secret ssm:/a#b=FILE",
        ),
        ("defaults.agent = 'pulled'", "disk", 2, "agent_dir"),
        ("", "disk", 1, "install QEMU"),
    ] {
        let folder = Folder::with(body);
        folder.write("disk", [0; 512]);
        folder.write("disk.xz", b"\xfd7zXZ\0");
        says(
            &folder
                .run_with(&["rehearse", "--image", image], &[("PATH", "/nonexistent")])
                .exits(status)
                .stderr,
            &[words],
        );
    }
}

#[test]
fn it_says_first_if_the_agent_at_hand_is_not_the_pinned_one() {
    let folder = Folder::with("");
    folder.edit(
        "agent = 'baked'",
        "agent = 'pulled'\nagent_dir = '.'\nagent_version = '0.2.0'\nstore = 's3://nodes'",
    );
    folder.edit("name = 'prod'", "name = 'prod'\nregion = 'us-east-1'");
    folder.write("disk", [0; 512]);
    let said_with = |binary: Vec<u8>| {
        folder.write("nodeprep-agent-x86_64", binary);
        let words = ["rehearse", "--image", "disk", "--arch", "x86_64"];
        let answer = folder.run_with(&words, &[("PATH", "/nonexistent")]);
        answer.exits(1).stderr
    };
    assert!(!said_with(agent("0.2.0", "")).contains("pinned"));
    folder.build();
    assert!(!said_with(agent("0.2.0", "")).contains("pinned"));
    for (binary, words) in [
        (agent("0.3.0", ""), "is 0.3.0"),
        (agent("0.2.0", "other"), "is another build"),
    ] {
        says(
            &said_with(binary),
            &["not run the pinned agent 0.2.0", words],
        );
    }
}
