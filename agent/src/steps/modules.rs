//! Loads kernel modules, or keeps them from loading.

use nodeprep_manifest::Module;

use super::{Context, HEADER, sysctl::as_kernel_reads};
use crate::{
    Plan, Result,
    action::Action,
    host::{Command, Root},
};

const LOADED_AT_BOOT: &str = "/etc/modules-load.d/nodeprep.conf";
const SETTINGS: &str = "/etc/modprobe.d/nodeprep.conf";

pub(super) fn plan(context: Context) -> Result<Plan> {
    let (root, modules) = (&context.host.root, &context.manifest().modules);
    let about =
        |(name, module): (&String, &Module)| format!("{} {name}", if module.blocked { "block" } else { "load" });
    let mut plan = Plan::about(modules.iter().map(about).collect::<Vec<_>>().join(", "));
    let (mut loaded, mut settings) = (String::new(), String::new());
    for (name, module) in modules {
        if module.blocked {
            // `blacklist` alone stops only loading by alias.
            settings += &format!("install {name} /bin/false\nblacklist {name}\n");
            continue;
        }
        loaded += &format!("{name}\n");
        if !module.options.is_empty() {
            let options: String = module.options.iter().map(|(key, value)| format!(" {key}={value}")).collect();
            settings += &format!("options {name}{options}\n");
        }
    }
    for (path, text) in [(SETTINGS, settings), (LOADED_AT_BOOT, loaded)] {
        plan.own_file(root, path, (!text.is_empty()).then(|| HEADER.to_owned() + &text))?;
    }
    for (name, module) in modules.iter().filter(|_| !context.is_baking) {
        let is_there = is_present(root, name);
        let is_wrong = is_there && (module.blocked || !has_options(root, name, module));
        plan.actions.extend(is_wrong.then(|| Action::Modprobe(Command::new(["modprobe", "--remove", name]))));
        if !module.blocked && (is_wrong || !is_there) {
            plan.push(Action::Modprobe(Command::new(["modprobe", name])));
        }
    }
    Ok(plan)
}

/// Whether the module is loaded, or built into the kernel.
fn is_present(root: &Root, name: &str) -> bool {
    let name = name.replace('-', "_");
    let is_built_in = || {
        let release = root.peek("/proc/sys/kernel/osrelease")?;
        let list = root.peek(&format!("/lib/modules/{}/modules.builtin", release.trim()))?;
        Some(list.replace('-', "_").lines().any(|line| line.ends_with(&format!("/{name}.ko"))))
    };
    root.exists(&format!("/sys/module/{name}")) || is_built_in() == Some(true)
}

/// A parameter that the module does not show is taken on trust.
fn has_options(root: &Root, name: &str, module: &Module) -> bool {
    let plain = |value: &str| match value.trim() {
        "Y" | "y" => "1".into(),
        "N" | "n" => "0".into(),
        other => as_kernel_reads(other),
    };
    module.options.iter().all(|(key, value)| {
        let shown = root.peek(&format!("/sys/module/{name}/parameters/{key}").replace('-', "_"));
        shown.is_none_or(|shown| plain(&shown) == plain(value))
    })
}
