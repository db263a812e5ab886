//! Puts arguments into GRUB's menu with the distribution's own tool, after the image's, and takes dropped ones out.

use nodeprep_manifest::{
    image::BootLoader,
    layout::{HEADER, paths},
    report::Code,
    sections::kernel_args::{GRUB_FILE, missing, name},
};

use crate::{
    Failure, Result,
    engine::{Action, Context, Plan, Subject, actions::display},
    platform::Host,
    sys::{Command, FileState},
};

pub struct Menu {
    tool: BootLoader,
    /// The arguments of the entry that boots next.
    entry: String,
    added: FileState,
    grub_file: FileState,
}

impl Menu {
    pub fn observe(host: &Host) -> Result<Self> {
        let unknown = |why| {
            Failure::new(
                Code::WrongImage,
                format!("{why}; `kernel_args` needs an image of the RPM or Debian family"),
            )
        };
        let tool = host.family().map_err(unknown)?.boot_loader;
        let (text, start) = match tool {
            _ if !host.runs_programs() => (String::new(), ""),
            BootLoader::Grubby => (
                host.succeed(&Command::new(["grubby", "--info=DEFAULT"]), None)?
                    .output,
                "args=",
            ),
            BootLoader::UpdateGrub => (
                host.root
                    .read_text("/boot/grub/grub.cfg")?
                    .unwrap_or_default(),
                "linux\t",
            ),
        };
        let entry = text
            .lines()
            .find_map(|line| line.trim().strip_prefix(start))
            .unwrap_or_default()
            .trim_matches('"');
        Ok(Self {
            tool,
            entry: entry.into(),
            added: host.root.observe(paths::ADDED_KERNEL_ARGS)?,
            grub_file: host.root.observe(GRUB_FILE)?,
        })
    }

    /// Those of `wanted` that the next boot would not have.
    pub fn lacking<'a>(&self, wanted: &'a [String]) -> Vec<&'a str> {
        missing(&self.entry, wanted)
    }

    pub fn update(&self, plan: &mut Plan, wanted: &[String]) {
        let entry: Vec<&str> = self.entry.split_whitespace().collect();
        let is_wanted = |argument: &str| wanted.iter().any(|it| it == argument);
        let before: Vec<&str> = self.added.text().lines().collect();
        let dropped: Vec<&str> = before
            .iter()
            .copied()
            .filter(|argument| !is_wanted(argument))
            .collect();
        // One that the image has of its own stays when the manifest drops it.
        let new = wanted
            .iter()
            .map(String::as_str)
            .filter(|it| !before.contains(it) && !entry.contains(it));
        let mut added: Vec<&str> = before.iter().copied().chain(new).collect();
        let mut record = self.added.clone();
        // An argument enters the record before the menu, and leaves it after.
        save(plan, &mut record, &added);

        let is_lacking = !self.lacking(wanted).is_empty();
        match self.tool {
            BootLoader::UpdateGrub => {
                let mut line = format!(
                    "GRUB_CMDLINE_LINUX_DEFAULT=\"$GRUB_CMDLINE_LINUX_DEFAULT {}\"",
                    wanted.join(" ")
                );
                // With this variable, Ubuntu's cloud images boot without an initrd, and end the line with `panic=-1`.
                if wanted.iter().any(|argument| name(argument) == "panic") {
                    line += "\nGRUB_FORCE_PARTUUID=";
                }
                let has_changed = plan.file(
                    &self.grub_file,
                    (!wanted.is_empty()).then_some(&format!("{HEADER}{line}\n")),
                );
                if has_changed || is_lacking || !dropped.is_empty() {
                    plan.push(Edit(Command::new(["update-grub"])));
                }
            }
            BootLoader::Grubby => {
                let grubby = |option: &str, words: &[&str]| {
                    Edit(Command::new([
                        "grubby",
                        "--update-kernel=ALL",
                        &format!("--{option}={}", words.join(" ")),
                    ]))
                };
                if !dropped.is_empty() {
                    plan.push(grubby("remove-args", &dropped));
                }
                if is_lacking || (!dropped.is_empty() && !wanted.is_empty()) {
                    // grubby replaces every argument of a name that it is given, such as the image's two consoles.
                    // Source: grubby(8), `--args`.
                    let is_touched =
                        |it: &&str| wanted.iter().any(|argument| name(argument) == name(it));
                    let images = entry
                        .iter()
                        .copied()
                        .filter(|it| is_touched(it) && !is_wanted(it) && !dropped.contains(it));
                    plan.push(grubby(
                        "args",
                        &images
                            .chain(wanted.iter().map(String::as_str))
                            .collect::<Vec<_>>(),
                    ));
                }
            }
        }
        plan.in_place = !is_lacking;
        added.retain(|argument| is_wanted(argument));
        save(plan, &mut record, &added);
    }
}

fn save(plan: &mut Plan, record: &mut FileState, arguments: &[&str]) {
    let text = (!arguments.is_empty()).then(|| arguments.join("\n") + "\n");
    plan.file(record, text.as_deref());
    record.mode = None;
    record.content = text.map(Into::into);
}

/// Runs the tool. `/boot` may be a file system of its own, which nothing else would flush before the reboot counts as done.
pub struct Edit(pub Command);

display!(Edit, |Self(command)| "run {command}");

impl Action for Edit {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let host = context.host;
        host.succeed(&self.0, Some(context.step))?;
        host.flush(&host.root.resolve("/boot")?)
            .map_err(Failure::io("flush", "/boot"))
    }

    fn subject(&self) -> Subject<'_> {
        Subject::Run(&self.0)
    }
}
