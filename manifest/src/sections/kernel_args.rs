//! Arguments for the kernel's command line.

use crate::{
    Problem,
    image::Image,
    problem::Problems,
    rules::{Verdict, expect, made_of},
    section::{Claim, Entry, Item, Section, step_if_used},
};

/// Holds them for `update-grub`. It sorts after the cloud image's own file, which sets the same variable.
pub const GRUB_FILE: &str = "/etc/default/grub.d/zz-nodeprep.cfg";

/// The kernel reads 2,048 bytes and drops the rest. Half is left for the image's own arguments.
/// Source: torvalds/linux, `COMMAND_LINE_SIZE` in `arch/x86/include/asm/setup.h`.
const MAX_BYTES: usize = 1024;

/// Arguments, in order. One name may come several times, as `hugepagesz` does.
#[derive(Clone, Copy)]
pub struct KernelArgs<'a>(pub &'a [String]);

impl Section for KernelArgs<'_> {
    fn check(&self, _: &Image, problems: &mut Problems) {
        problems.each("kernel_args", self.0, argument);
        problems.check("kernel_args", length(self.0));
    }

    /// Also with no argument, when the step removes the file.
    fn claims(&self, _: &Image) -> Vec<Claim> {
        vec![Claim::file("kernel_args", GRUB_FILE)]
    }

    fn step_names(&self) -> Vec<String> {
        step_if_used("kernel_args", !self.0.is_empty())
    }

    fn keys_that_reserve_memory(&self) -> Vec<String> {
        let mut counts = self.0.iter().filter_map(|it| it.strip_prefix("hugepages="));
        if counts.any(|count| count != "0") {
            vec!["kernel_args".into()]
        } else {
            Vec::new()
        }
    }

    fn items(&self) -> Vec<Item> {
        let item = |argument: &String| {
            let expected = format!("the kernel has {argument}");
            Item::new("kernel_args", argument, expected)
        };
        self.0.iter().map(item).collect()
    }

    fn entries(&self) -> Vec<Entry> {
        let rows = self.0.iter().map(|argument| ("cmdline", argument.clone()));
        vec![Entry::titled(
            "the kernel's arguments",
            self.0,
            rows.collect(),
        )]
    }
}

/// What stands before the `=`. The kernel takes `-` and `_` in a name for the same.
/// Source: torvalds/linux, `Documentation/admin-guide/kernel-parameters.rst`.
pub fn name(argument: &str) -> String {
    argument
        .split('=')
        .next()
        .unwrap_or_default()
        .replace('-', "_")
}

/// Those of `wanted` that the command line `line` does not have in effect.
///
/// The kernel takes the last of a name, or all of them in order, so ours must be the last of theirs.
pub fn missing<'a>(line: &str, wanted: &'a [String]) -> Vec<&'a str> {
    // What follows `--` is for init.
    let found: Vec<&str> = line
        .split_whitespace()
        .take_while(|word| *word != "--")
        .collect();
    let wanted: Vec<&str> = wanted.iter().map(String::as_str).collect();
    let values = |words: &[&str], of: &str| -> Vec<Option<String>> {
        let same = words.iter().filter(|word| name(word) == name(of));
        same.map(|word| word.split_once('=').map(|(_, value)| value.into()))
            .collect()
    };
    wanted
        .iter()
        .copied()
        .filter(|argument| !values(&found, argument).ends_with(&values(&wanted, argument)))
        .collect()
}

/// One argument. It passes through a shell, `sed` and GRUB's own language on its way.
pub fn argument(text: &str) -> Verdict {
    let holds = text.starts_with(|c: char| c.is_ascii_alphanumeric()) && made_of(text, "-_.,:=/+@");
    let remedy =
        "write one `name` or `name=value` in each entry, with letters, digits and `-_.,:=/+@`";
    expect(holds, text, "a kernel argument", remedy)?;
    let is_the_images = ["root", "init", "initrd", "BOOT_IMAGE"].contains(&name(text).as_str());
    expect(
        !is_the_images,
        text,
        "safe to set: it decides what the image boots",
        "leave it to the image",
    )
}

/// All of them together.
pub fn length(arguments: &[String]) -> Verdict {
    let bytes = arguments.join(" ").len();
    if bytes > MAX_BYTES {
        let what =
            format!("the kernel's arguments are {bytes} bytes, over the limit of {MAX_BYTES}");
        return Err(Problem::new(
            what,
            "give a module's parameters under `[node.modules]`",
        ));
    }
    Ok(())
}
