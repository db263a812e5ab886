//! `nodeprep diff` of a live group.

use serde_json::{Value, json};

use crate::folder::{FLEET, Folder, says};

fn change(old: &str, new: &str) -> Folder {
    let folder = Folder::with("");
    for (body, name) in [(old, "old.toml"), (new, FLEET)] {
        folder.set(&format!("node.live = true\n{body}\n"));
        folder.edit("[delivery]", "[delivery]\nstore = 'https://store.example'");
        folder.write(name, folder.read(FLEET));
    }
    folder
}

fn group(folder: &Folder) -> Value {
    folder.run("diff old.toml --json").exits(0).json()["groups"][0].take()
}

fn script(run: &str, is_live: bool) -> String {
    format!(
        "node.scripts = [{{ name = 'fix', run = '{run}', when = 'once', check = 'true', live = {is_live} }}]"
    )
}

#[test]
fn each_entry_is_marked_as_live_or_not() {
    let (live, pinned) = (script("echo 1", true), script("echo 1", false));
    for (old, new, is_live) in [
        ("", "node.modules.sctp.blocked = true", true),
        ("", "node.packages = ['openssl-3.2.2']", true),
        ("", "node.packages = ['containerd-2.0.5']", false),
        ("node.services = ['chronyd']", "", true),
        ("", "node.images.'docker.io/library/redis:8' = {}", true),
        ("", "node.watch.every = '5m'", true),
        ("", "node.kernel_args = ['audit=1']", false),
        ("", &live, true),
        (&live, &script("echo 2", true), true),
        (&live, "", true),
        ("", &pinned, false),
        (&pinned, &live, false),
        (&live, &pinned, false),
    ] {
        let group = group(&change(old, new));
        let changes = group["changes"].as_array().unwrap().iter();
        let marks: Vec<&Value> = changes.filter_map(|it| it.get("live")).collect();
        assert_eq!(marks, [is_live], "{old} to {new}");
        let effect = if is_live { "live" } else { "rolled" };
        assert_eq!(group["effect"], effect, "{old} to {new}");
    }
}

#[test]
fn a_live_script_cannot_run_before_a_file_that_it_names() {
    let body = |run: &str, phase: &str| {
        let script = script(run, true).replace("when", &format!("phase = '{phase}', when"));
        format!("node.files.'/etc/rules'.content = 'a'\n{script}")
    };
    let mistakes = change("", &body("cat /etc/rules", "early")).mistakes();
    says(
        &mistakes.concat(),
        &["would run before a new /etc/rules is written"],
    );
    for (run, phase) in [("cat /etc/rules", "main"), ("cat /etc/other", "early")] {
        change("", &body(run, phase)).run("validate").exits(0);
    }
}

#[test]
fn it_warns_of_a_file_that_changes_under_a_script_which_does_not_run_again() {
    let body = |text: &str, run: &str, is_live: bool| {
        let file = format!("node.files.'/opt/vendor/sensor.rpm'.content = '{text}'");
        format!("{file}\n{}", script(run, is_live))
    };
    let install = "rpm -U /opt/vendor/sensor.rpm";
    let folder = change(&body("7", install, false), &body("8", install, false));
    let warning =
        "warning: running nodes get the new /opt/vendor/sensor.rpm, but do not run script fix";
    for format in ["text", "markdown"] {
        let diff = folder.run(&format!("diff old.toml --format {format}"));
        says(&diff.exits(0).stdout, &[warning]);
    }
    for (old, new) in [
        (body("7", install, true), body("8", install, true)),
        (body("7", "true", false), body("8", "true", false)),
        // New nodes run it.
        (body("7", "true", false), body("8", install, false)),
    ] {
        assert_eq!(group(&change(&old, &new))["warnings"], json!([]), "{new}");
    }
}
