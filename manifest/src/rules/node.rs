//! Names, paths, scripts and dates of a node's steps.

use std::{ops::RangeInclusive, path::Path};

use time::{Date, macros::format_description};

use super::{Verdict, expect, is_word, made_of};
use crate::{Disk, KNOWN_BINDS, Phase, Problem, Script, When, certs};

/// How long one attempt of a script may be allowed, in seconds.
pub const TIMEOUT_SECONDS: RangeInclusive<u32> = 1..=86_400;

/// The most further attempts of a script.
pub const MAX_RETRIES: u32 = 100;

/// The name of a certificate, disk or script. It becomes part of a file's name.
pub fn entry_name(name: &str) -> Verdict {
    let remedy = "use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";
    expect(is_word(name, "-_.", 63), name, "a usable name", remedy)
}

/// A day, as `YYYY-MM-DD`.
pub fn day(text: &str) -> Result<Date, Problem> {
    Date::parse(text, format_description!("[year]-[month]-[day]"))
        .map_err(|_| Problem::new(format!("`{text}` is not a day"), "write it like `2030-01-31`"))
}

/// A directory that may be mounted over.
pub fn mount_point(path: &str) -> Verdict {
    /// Nothing inside these may be covered.
    const SEALED: &[&str] = &[
        "/bin",
        "/boot",
        "/dev",
        "/etc",
        "/lib",
        "/lib64",
        "/proc",
        "/run",
        "/sbin",
        "/sys",
        "/usr/bin",
        "/usr/lib",
        "/usr/lib64",
        "/usr/sbin",
        "/usr/local/share/ca-certificates",
        "/var/run",
        "/var/lib/cloud",
        "/var/lib/nodeprep",
        "/var/log/journal",
    ];
    let holds = path.len() <= 200
        && made_of(path, "/-_.")
        && path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(|part| !matches!(part, "" | "." | "..")));
    let remedy = "write a directory like `/mnt/scratch`, with letters, digits, `-`, `_` and `.`";
    expect(holds, path, "a plain absolute path", remedy)?;
    let holds = !SEALED.iter().any(|sealed| overlap(path, sealed));
    expect(
        holds,
        path,
        "safe to cover: the running system lives there",
        "choose a data directory, such as `/mnt/scratch`",
    )
}

fn overlap(one: &str, other: &str) -> bool {
    Path::new(one).starts_with(other) || Path::new(other).starts_with(one)
}

/// A disk's mount point and binds may not contain one another.
pub fn disk_layout(disk: &Disk) -> Verdict {
    if let Some(known) = KNOWN_BINDS.iter().find(|known| overlap(&disk.mount, known.path)) {
        let remedy = format!("mount it elsewhere, and move the directory with `bind = [\"{}\"]`", known.name);
        return Err(Problem::new(format!("a mount at `{}` would hide what is in {}", disk.mount, known.path), remedy));
    }
    directories_apart(&directories(disk))
}

fn directories(disk: &Disk) -> Vec<&String> {
    std::iter::once(&disk.mount).chain(&disk.bind).collect()
}

fn directories_apart(paths: &[&String]) -> Verdict {
    for (index, one) in paths.iter().enumerate() {
        if let Some(other) = paths[..index].iter().find(|other| overlap(one, other)) {
            return Err(Problem::new(
                format!("`{one}` and `{other}` overlap"),
                "keep the mount point and every bound directory apart",
            ));
        }
    }
    Ok(())
}

/// Two disks need their own devices and their own directories.
pub fn disks_apart(one: &Disk, other: &Disk) -> Verdict {
    if one.volume == other.volume {
        let what = if one.volume.is_some() { "one volume" } else { "the instance store" };
        return Err(Problem::new(
            format!("2 disks ask for {what}, and each would take all of it"),
            "keep one, and drop an inherited one with `disks.NAME = false`",
        ));
    }
    directories_apart(&[directories(one), directories(other)].concat())
}

/// A volume's device, as in a block device mapping.
pub fn volume_device(name: &str) -> Verdict {
    let holds = matches!(name.as_bytes(), [b's', b'd', b'f'..=b'z']);
    expect(holds, name, "a volume's device", "use `sdf` to `sdz`")
}

/// What a script's phase rules out.
pub fn script_timing(script: &Script) -> Verdict {
    let is_once = script.when == When::Once;
    let (what, remedy) = match script.phase {
        _ if script.reboot && !is_once => ("reboots on every boot, so it would never join", "set `when = \"once\"`"),
        Phase::Joined if script.reboot => ("would reboot a node that has pods", "use the `main` or `early` phase"),
        Phase::Bake if script.reboot => ("cannot reboot an image", "remove `reboot`; a new node boots anyway"),
        Phase::Bake if !is_once => ("is baked, so it cannot run on every boot", "set `when = \"once\"`"),
        Phase::Bake if !script.secret_env.is_empty() => ("could leave its secret in the image", "use the `main` phase"),
        _ => return Ok(()),
    };
    Err(Problem::new(format!("the script `{}` {what}", script.name.escape_debug()), remedy))
}

/// A script's text.
pub fn script_text(text: &str) -> Verdict {
    if text.trim().is_empty() {
        return Err(Problem::new("the script is empty", "write its commands, or remove it"));
    }
    if text.trim_end().contains('\r') && !text.trim_end().contains('\n') && text.starts_with('#') {
        return Err(Problem::new(
            "the script's lines end in CR alone, which makes it one comment",
            "save it with LF or CRLF line ends",
        ));
    }
    if text.lines().next().is_some_and(|line| line.trim_end() == "#!") {
        return Err(Problem::new("the `#!` line names no interpreter", "write `#!/bin/bash`, or remove the line"));
    }
    plain_text(text)
}

/// Text that travels in a manifest, and may be handed to a program.
pub fn plain_text(text: &str) -> Verdict {
    if text.contains('\0') {
        return Err(Problem::new("the text holds a NUL byte", "save it as plain UTF-8"));
    }
    if certs::holds_private_key(text) {
        return Err(Problem::new(
            "the text holds a private key, and anyone on the node can read user data",
            "keep the key in SSM or Secrets Manager, and refer to it with `secret = \"ssm:/NAME\"`",
        ));
    }
    Ok(())
}

/// The name of a script's environment variable.
pub fn env_name(name: &str) -> Verdict {
    let holds = made_of(name, "_") && name.starts_with(|c: char| !c.is_ascii_digit());
    expect(holds, name, "a variable name", "use letters, digits and `_`, with no digit first")?;
    expect(
        !name.starts_with("NODEPREP_"),
        name,
        "free: the agent sets the `NODEPREP_` variables",
        "choose another name",
    )
}
