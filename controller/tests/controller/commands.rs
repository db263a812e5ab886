//! `init`, `keygen`, `schema`, `completions`, and what all commands share.

use std::os::unix::fs::PermissionsExt;

use nodeprep_manifest::keys::{PublicKey, SigningKey};

use crate::folder::{Folder, says};

#[test]
fn what_init_writes_builds_and_tries_from_another_folder() {
    let folder = Folder::empty();
    folder.run("init -f infra/fleet.toml --cluster prod").exits(0);
    folder.run("try -f infra/fleet.toml").exits(0);
    folder.run("build -f infra/fleet.toml --out out").exits(0);
    folder.run("inspect out/general/user-data --trust infra/keys --cluster prod").exits(0);
    assert_eq!(folder.read("infra/keys/.gitignore"), "*.key\n");
}

#[test]
fn keygen_writes_a_matching_pair_with_a_private_mode() {
    for (flag, algorithm) in [("", "ed25519"), (" --algorithm p256", "p256")] {
        let folder = Folder::empty();
        let answer = folder.run(&format!("keygen keys/fleet.2030{flag}")).exits(0);
        let (private, public) = (folder.read("keys/fleet.2030.key"), folder.read("keys/fleet.2030.pub"));
        let key = SigningKey::read(private.as_bytes()).unwrap().public();
        assert_eq!(key.algorithm().as_str(), algorithm);
        assert_eq!(PublicKey::read_all(public.as_bytes()).unwrap(), [key]);
        assert_eq!(folder.path("keys/fleet.2030.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(!format!("{answer:?}").contains(private.lines().nth(1).unwrap()));
    }
}

#[test]
fn init_and_keygen_overwrite_nothing_and_write_no_half() {
    for (command, existing, absent) in [
        ("keygen a", "a.key", "a.pub"),
        ("keygen a", "a.pub", "a.key"),
        ("init", "nodeprep.toml", "keys"),
        ("init", "keys/fleet.key", "nodeprep.toml"),
    ] {
        let folder = Folder::empty();
        folder.write(existing, "mine");
        says(&folder.run(command).exits(2).stderr, &[existing]);
        assert_eq!((folder.read(existing).as_str(), folder.path(absent).exists()), ("mine", false));
    }
}

#[test]
fn the_schema_describes_keys_and_admits_no_others() {
    let schema = Folder::empty().run("schema").exits(0).json();
    let script = &schema["properties"]["node"]["properties"]["scripts"]["items"];
    assert_eq!([&schema["additionalProperties"], &script["additionalProperties"]], [false, false]);
    says(&script["properties"]["when"].to_string(), &["every-boot", "description"]);
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        says(&Folder::empty().run(&format!("completions {shell}")).exits(0).stdout, &["validate", "keygen"]);
    }
}

#[test]
fn json_is_one_document_on_failure_too() {
    let folder = Folder::with("");
    for (command, status) in [
        ("validate -f absent.toml", 2),
        ("validate -f fleet.pub", 2),
        ("validate -f .", 2),
        ("try --group absent", 2),
        ("build --out out --key fleet.pub", 2),
        ("build --out fleet.pub --key fleet.key", 1),
        ("inspect nodeprep.toml", 2),
        ("keygen fleet", 2),
        ("init -f new.toml --cluster a/b", 2),
    ] {
        let answer = folder.run(&format!("{command} --json")).exits(status);
        let error = &answer.json()["errors"][0];
        says(&answer.stderr, &[error["message"].as_str().unwrap(), error["remedy"].as_str().unwrap()]);
    }
}

#[test]
fn json_is_one_document_on_bad_usage_too() {
    let answer = Folder::empty().run("build --json").exits(2);
    says(&answer.json()["errors"][0].to_string(), &["--out"]);
}
