//! Files, packages, services, modules and kernel parameters.

use std::path::Path;

use super::{Verdict, expect, is_word, made_of};
use crate::{File, Mirror, Problem};

/// The values that kubelet insists on under `protectKernelDefaults`, as EKS's images set it.
pub const KERNEL_DEFAULTS: [(&str, &str); 6] = [
    ("vm.overcommit_memory", "1"),
    ("vm.panic_on_oom", "0"),
    ("kernel.panic", "10"),
    ("kernel.panic_on_oops", "1"),
    ("kernel.keys.root_maxkeys", "1000000"),
    ("kernel.keys.root_maxbytes", "25000000"),
];

/// The path of a file that the manifest may write.
pub fn file_path(path: &str) -> Verdict {
    const OURS: [&str; 5] =
        ["/etc/nodeprep", "/run/nodeprep", "/var/run/nodeprep", "/var/lib/nodeprep", "/usr/bin/nodeprep-agent"];
    let is_name = |part: &str| !matches!(part, "" | "." | "..") && part.len() <= 200;
    let holds = path.len() <= 1024
        && !path.contains(char::is_control)
        && path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_name));
    expect(holds, path, "a plain absolute path of a file", "write it like `/etc/motd`")?;
    let under = |dirs: &[&str]| dirs.iter().any(|dir| Path::new(path).starts_with(dir));
    let remedy = match path {
        _ if under(&["/proc/sys"]) => "use `[node.sysctl]`",
        _ if under(&["/proc", "/sys", "/dev"]) => "write to it from a script",
        "/etc/containerd/config.toml" => "the bootstrap rewrites it, so use `[node.containerd]`",
        _ if under(&OURS) || path.contains("/zz-nodeprep-") || path.contains("/nodeprep.service") => {
            "nodeprep keeps this place for itself; choose another"
        }
        _ => return Ok(()),
    };
    Err(Problem::new(format!("`{path}` cannot be written as a file"), remedy))
}

/// A file's permission bits. Only its owner may read a secret.
pub fn file_mode(file: &File) -> Verdict {
    let shown = format!("{:04o}", file.mode);
    expect(file.mode <= 0o7777, &shown, "a mode", "write it like \"0644\"")?;
    let holds = file.secret().is_none() || file.mode & !0o700 == 0;
    expect(holds, &shown, "a mode for a secret", "use \"0600\", with `owner` for whoever must read it")
}

/// `user` or `user:group`.
pub fn owner(text: &str) -> Verdict {
    let holds = text.splitn(2, ':').all(|name| (1..=32).contains(&name.len()) && made_of(name, "-_."));
    expect(holds, text, "an owner", "write `user` or `user:group`, as names or numbers")
}

/// A package's name, with an optional version in its manager's spelling.
pub fn package(name: &str) -> Verdict {
    // apt takes a name that ends in `-` as an order to remove.
    let holds = name.len() <= 200
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !name.ends_with('-')
        && made_of(name, "-_.+:=~^");
    expect(
        holds,
        name,
        "a package",
        "give one name in each entry; a version is `NAME-1.2` for dnf and `NAME=1.2` for apt",
    )
}

/// A systemd unit that the manifest may start or restart.
pub fn service(name: &str) -> Verdict {
    let holds = name.len() <= 200 && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && made_of(name, "-_.@:");
    expect(holds, name, "a unit's name", "give one in each entry, like `iscsid` or `fstrim.timer`")?;
    let stem = name.trim_end_matches(".service");
    let waits = ["kubelet", "snap.kubelet-eks.daemon", "sandbox-image", "nodeprep", "cloud-final"].contains(&stem)
        || stem.starts_with("nodeadm-");
    expect(!waits, name, "free to start: it runs only after the node is prepared", "remove it; the bootstrap starts it")
}

/// A kernel module's name, or that of one of its parameters.
pub fn module_word(name: &str) -> Verdict {
    let holds = (1..=64).contains(&name.len()) && !name.starts_with('-') && made_of(name, "-_");
    expect(holds, name, "the name of a module or its parameter", "write it like `br_netfilter`, without `.ko`")
}

/// The value of a module's parameter.
pub fn module_option(value: &str) -> Verdict {
    let holds = !value.is_empty() && value.chars().all(|c| c.is_ascii_graphic() && !"\"'\\#".contains(c));
    expect(holds, value, "a parameter's value", "write it without spaces, quotes, `#` or `\\`")
}

/// A kernel parameter's name. As for `sysctl`, a `/` stands for a dot in an interface's name.
pub fn sysctl_name(name: &str) -> Verdict {
    let holds = name.contains('.') && name.split('.').all(|part| is_word(part, "-_/", 64));
    expect(holds, name, "a kernel parameter", "write it with dots and in quotes, like \"vm.max_map_count\"")
}

/// A kernel parameter's value.
pub fn sysctl_value(value: &str) -> Verdict {
    let holds = !value.is_empty() && value.chars().all(|c| c.is_ascii_graphic() || c == ' ' || c == '\t');
    expect(holds, value, "a kernel parameter's value", "write it on one line")
}

/// What a mirror's keys need of each other.
pub fn mirror_access(mirror: &Mirror) -> Verdict {
    if mirror.client_cert.is_some() != mirror.client_key.is_some() {
        return Err(Problem::new("`client_cert` and `client_key` work only together", "give both"));
    }
    match mirror.endpoints.iter().find(|url| mirror.credentials.is_some() && !url.starts_with("https://")) {
        Some(url) => Err(Problem::new(format!("the credentials would go to `{url}` unencrypted"), "use https")),
        None => Ok(()),
    }
}
