//! What modprobe's other configuration files say.

use std::collections::BTreeMap;

use nodeprep_manifest::sections::modules::SETTINGS;

use super::Root;
use crate::Result;

/// Of two files with one name, the earlier hides the later. Source: modprobe.d(5).
const DIRECTORIES: [&str; 5] = [
    "/etc/modprobe.d",
    "/run/modprobe.d",
    "/usr/local/lib/modprobe.d",
    "/usr/lib/modprobe.d",
    "/lib/modprobe.d",
];

/// The modules that a file can still load, since its `install` line comes before ours. Each has that file's path, and
/// a name with `_` for `-`.
///
/// modprobe reads the files by name, and runs the first such line. Source: kmod, `kmod_module_get_install_commands`.
pub fn installed_before_ours(root: &Root) -> Result<BTreeMap<String, String>> {
    let ours = SETTINGS.rsplit('/').next().unwrap_or_default();
    let mut earlier = BTreeMap::new();
    for directory in DIRECTORIES {
        for name in root.list(directory)? {
            if name.ends_with(".conf") && name.as_str() < ours {
                let path = format!("{directory}/{name}");
                earlier.entry(name).or_insert(path);
            }
        }
    }
    let mut loadable = BTreeMap::new();
    // From the last to the first, so that the first has the last word.
    for path in earlier.into_values().rev() {
        let text = root.read_text(&path)?.unwrap_or_default();
        for line in text.replace("\\\n", "").lines().rev() {
            let words: Vec<&str> = line.split_whitespace().collect();
            let ["install", module, program, rest @ ..] = &words[..] else {
                continue;
            };
            let module = module.replace('-', "_");
            let does_nothing = matches!(program.rsplit('/').next(), Some("true" | "false"))
                && rest.first().is_none_or(|word| word.starts_with('#'));
            if does_nothing {
                loadable.remove(&module);
            } else {
                loadable.insert(module, path.clone());
            }
        }
    }
    Ok(loadable)
}
