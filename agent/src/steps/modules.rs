//! Loads kernel modules, or keeps them from loading.

use std::collections::BTreeMap;

use nodeprep_manifest::{
    Module,
    layout::HEADER,
    report::Code,
    section::Section,
    sections::modules::{self, LOADED_AT_BOOT, SETTINGS},
};

use crate::{
    Failure, Result,
    engine::{
        Action, Bake, Context, Declaration, Plan, Resource, Spec, Step, Subject, UnderPods,
        actions::{Mark, Run, display},
    },
    platform::Host,
    sys::{
        Access, Command, FileState, kernel, modprobe,
        modules::{Presence, presence},
        pending::Pending,
    },
};

pub const STEP: &str = "modules";

pub struct Modules<'a> {
    pub spec: Spec<'a>,
    pub section: modules::Modules<'a>,
}

pub struct Facts {
    settings: FileState,
    loaded_at_boot: FileState,
    /// For each of the manifest's.
    found: Vec<Found>,
    /// Those that the agent has loaded under pods.
    loaded_by_us: BTreeMap<String, Presence>,
    /// Those that it has unloaded under pods.
    unloaded_by_us: Vec<String>,
    /// Those that were in use when they were to be unloaded.
    owed: Vec<String>,
    /// The modules that another file can load in spite of a block, each with that file.
    loadable: BTreeMap<String, String>,
}

struct Found {
    presence: Presence,
    /// What it shows of each option that it is given.
    options: Vec<Option<String>>,
}

impl Step for Modules<'_> {
    type Facts = Facts;

    fn declare(&self) -> Declaration {
        Declaration {
            needs: &[Resource::Packages, Resource::Kernel, Resource::FileEdits],
            provides: &[Resource::Modules],
            bake: Bake::Run,
            under_pods: UnderPods::Repair,
            ..Declaration::named(STEP)
        }
        .owning(self.section.claims(self.spec.image()), &[])
    }

    fn observe(&self, host: &Host) -> Result<Facts> {
        let root = &host.root;
        let look = |(name, module): (&String, &Module)| {
            let read =
                |key| root.peek(&format!("/sys/module/{name}/parameters/{key}").replace('-', "_"));
            Found {
                // In a chroot, the kernel is not the node's.
                presence: if host.is_booted() {
                    presence(root, name)
                } else {
                    Presence::Absent
                },
                options: module.options.keys().map(read).collect(),
            }
        };
        let mut loaded_by_us = BTreeMap::new();
        for name in Pending::units(root, Pending::ModuleLoaded)? {
            loaded_by_us.insert(name.clone(), presence(root, &name));
        }
        let mut loadable = BTreeMap::new();
        if self.section.0.values().any(|module| module.blocked) {
            loadable = modprobe::installed_before_ours(root)?;
        }
        Ok(Facts {
            loadable,
            settings: root.observe(SETTINGS)?,
            loaded_at_boot: root.observe(LOADED_AT_BOOT)?,
            found: self.section.0.iter().map(look).collect(),
            loaded_by_us,
            unloaded_by_us: Pending::units(root, Pending::ModuleUnloaded)?,
            owed: Pending::units(root, Pending::ModuleInUse)?,
        })
    }

    fn decide(&self, facts: Facts) -> Result<Plan> {
        let mut plan = self.configure(&facts);
        for (name, _) in self.section.0.iter().filter(|(_, module)| module.blocked) {
            if let Some(path) = facts.loadable.get(&name.replace('-', "_")) {
                plan.differs(name, format!("{path} can load it"));
                let message = format!(
                    "{path} has an `install` line for {name}, which comes before the block; remove that file with `absent = true`"
                );
                plan.cannot_meet(Failure::new(Code::NotProven, message), self.spec.is_serving);
            }
        }
        if self.spec.is_baking {
            return Ok(plan);
        }
        self.undo_dropped(&mut plan, &facts);
        let mut in_use = BTreeMap::new();
        for ((name, module), found) in self.section.0.iter().zip(&facts.found) {
            match (module.blocked, &found.presence) {
                (true, Presence::Absent) => {}
                (true, Presence::BuiltIn) => return Err(built_in(name)),
                (true, Presence::InUse(users)) => {
                    plan.differs(name, "loaded, and in use");
                    in_use.insert(name, users);
                }
                (true, Presence::Idle) => {
                    plan.differs(name, "loaded");
                    self.note(&mut plan, Pending::ModuleUnloaded(name.clone()));
                    plan.push(Unload::new(name));
                    // That may free another, or this one may have found a user.
                    plan.partial = true;
                }
                (false, Presence::Absent) => {
                    plan.differs(name, "not loaded");
                    self.note(&mut plan, Pending::ModuleLoaded(name.clone()));
                    plan.push(load(name));
                }
                (false, _) if has_options(module, &found.options) => {}
                (false, _) => {
                    plan.differs(name, "loaded with other options");
                    plan.push(Run::booted(Command::new(["modprobe", "--remove", name])));
                    plan.push(load(name));
                }
            }
        }
        for name in facts.owed.iter().filter(|it| !in_use.contains_key(it)) {
            plan.push(Mark::Clear(Pending::ModuleInUse(name.clone()).path()));
        }
        for name in in_use.keys().filter(|it| !facts.owed.contains(it)) {
            self.note(&mut plan, Pending::ModuleInUse((*name).clone()));
        }
        if let Some((name, users)) = in_use.first_key_value() {
            let failure = still_in_use(name, users);
            if self.spec.is_serving {
                plan.unmet = Some(failure);
            } else if !plan.partial {
                return Err(failure);
            }
        }
        Ok(plan)
    }
}

impl Modules<'_> {
    /// The plan for the two files that hold on every boot.
    fn configure(&self, facts: &Facts) -> Plan {
        let mut plan = Plan::default();
        let mut about = Vec::new();
        let mut loaded = String::new();
        let mut settings = String::new();
        for (name, module) in self.section.0 {
            let mut add = |text: &mut String, file: &FileState, line: String| {
                if !file.has_line(&line) {
                    plan.differs(name, format!("not so in {}", file.path));
                }
                *text += &format!("{line}\n");
            };
            if module.blocked {
                about.push(format!("block {name}"));
                // `blacklist` alone stops only loading by alias. Source: modprobe.d(5).
                add(
                    &mut settings,
                    &facts.settings,
                    format!("install {name} /bin/false"),
                );
                add(&mut settings, &facts.settings, format!("blacklist {name}"));
                continue;
            }
            about.push(format!("load {name}"));
            add(&mut loaded, &facts.loaded_at_boot, name.clone());
            if !module.options.is_empty() {
                let line = format!("options {name}{}", module.option_words());
                add(&mut settings, &facts.settings, line);
            }
        }
        plan.summary = about.join(", ");
        for (file, text) in [(&facts.settings, settings), (&facts.loaded_at_boot, loaded)] {
            if text.is_empty() {
                plan.file(file, None);
            } else {
                plan.file(file, Some(&format!("{HEADER}{text}")));
            }
        }
        plan
    }

    /// What a boot has loaded is never undone: pods may rely on a module that counts no user, such as `br_netfilter`.
    fn note(&self, plan: &mut Plan, pending: Pending) {
        if self.spec.is_serving {
            plan.push(Mark::Set(pending.path()));
        }
    }

    /// Undoes what an update did for an entry that has gone.
    fn undo_dropped(&self, plan: &mut Plan, facts: &Facts) {
        let is_dropped = |name: &String| !self.section.0.contains_key(name);
        for (name, presence) in &facts.loaded_by_us {
            if !is_dropped(name) {
                continue;
            }
            // One that was both unloaded and loaded is as it was at first.
            if *presence == Presence::Idle && !facts.unloaded_by_us.contains(name) {
                plan.push(Unload::new(name));
            }
            plan.push(Mark::Clear(Pending::ModuleLoaded(name.clone()).path()));
        }
        for name in facts.unloaded_by_us.iter().filter(|it| is_dropped(it)) {
            // The mark goes first, so that a module which does not load stops only this attempt.
            plan.push(Mark::Clear(Pending::ModuleUnloaded(name.clone()).path()));
            if !facts.loaded_by_us.contains_key(name) {
                plan.push(load(name));
            }
        }
    }
}

fn load(name: &str) -> Run {
    Run::booted(Command::new(["modprobe", name]))
}

fn built_in(name: &str) -> Failure {
    Failure::new(
        Code::StillExposed,
        format!(
            "{name} is built into this kernel, so it cannot be blocked, and the node is still exposed; use another image, or `kernel_args` with `initcall_blacklist=`"
        ),
    )
}

fn still_in_use(name: &str, users: &[String]) -> Failure {
    let (by_whom, remedy) = match users {
        [] => (String::new(), "end what uses it, or replace the node"),
        _ => (format!(" by {}", users.join(", ")), "block those too"),
    };
    Failure::new(
        Code::StillExposed,
        format!("{name} is in use{by_whom}, so the node is still exposed; {remedy}"),
    )
}

/// It is no failure if the module has found a user meanwhile. The next look says so.
struct Unload {
    name: String,
    command: Command,
}

impl Unload {
    fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            command: Command::new(["modprobe", "--remove", name]),
        }
    }
}

display!(Unload, |it| "run {}", it.command);

impl Action for Unload {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let host = context.host;
        let result = host.succeed(&self.command, Some(context.step));
        match presence(&host.root, &self.name) {
            Presence::InUse(_) | Presence::Absent => Ok(()),
            Presence::Idle | Presence::BuiltIn => result.map(drop),
        }
    }

    fn access(&self) -> Access {
        Access::Booted
    }

    fn subject(&self) -> Subject<'_> {
        Subject::Run(&self.command)
    }
}

/// A parameter that the module does not show is taken on trust.
fn has_options(module: &Module, shown: &[Option<String>]) -> bool {
    let plain = |value: &str| match value.trim() {
        "Y" | "y" => "1".into(),
        "N" | "n" => "0".into(),
        other => kernel::as_kernel_reads(other),
    };
    module
        .options
        .values()
        .zip(shown)
        .all(|(value, shown)| shown.as_ref().is_none_or(|it| plain(it) == plain(value)))
}
