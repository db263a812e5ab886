//! Edits `/etc/fstab`, and keeps every byte that it does not mean to change. Source: fstab(5).

use std::{ops::Range, path::Path};

use nodeprep_manifest::MountOption;

/// The option that marks a line as the agent's. mount passes none that starts with `x-` to the kernel.
const OURS: &str = "x-nodeprep";

/// Its lines, each with its ending.
pub struct Fstab(Vec<String>);

/// The word that turns `option` off.
pub fn opposite(option: MountOption) -> &'static str {
    option.as_str().trim_start_matches("no")
}

impl Fstab {
    pub fn parse(text: &str) -> Self {
        Self(text.split_inclusive('\n').map(Into::into).collect())
    }

    pub fn text(&self) -> String {
        self.0.concat()
    }

    fn lines_of<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a String> {
        self.0.iter().filter(move |line| mounts(line, path))
    }

    pub fn has_line(&self, path: &str) -> bool {
        self.lines_of(path).next().is_some()
    }

    /// Whether a line mounts something on `path` other than that directory itself.
    pub fn mounts_another(&self, path: &str) -> bool {
        let mut lines = self.lines_of(path);
        lines.any(|line| Path::new(field(line, 0)) != Path::new(path))
    }

    /// Whether `path` has a line, and each of its lines has `option` in effect.
    pub fn lists(&self, path: &str, option: MountOption) -> bool {
        self.has_line(path) && self.lines_of(path).all(|line| is_in_effect(line, option))
    }

    /// Whether systemd mounts `path` anew each time that it is used.
    pub fn automounts(&self, path: &str) -> bool {
        let mut lines = self.lines_of(path);
        lines.any(|line| options(line).contains(&"x-systemd.automount"))
    }

    /// Adds a line of the agent's. With `nofail`, the boot goes on without the mount. Source: systemd.mount(5).
    pub fn add_line(&mut self, source: &str, path: &str, kind: &str, options: &str) {
        if let Some(last) = self.0.last_mut().filter(|last| !last.ends_with('\n')) {
            last.push('\n');
        }
        let line = format!("{source} {path} {kind} {options},nofail,{OURS} 0 0\n");
        self.0.push(line);
    }

    pub fn remove_own_line(&mut self, path: &str) {
        let is_ours = |line: &str| mounts(line, path) && options(line).contains(&OURS);
        self.0.retain(|line| !is_ours(line));
    }

    pub fn add_option(&mut self, path: &str, option: MountOption) {
        for line in self.0.iter_mut().filter(|line| mounts(line, path)) {
            if !is_in_effect(line, option) {
                let mut words = options(line);
                words.push(option.as_str());
                *line = with_options(line, &words);
            }
        }
    }

    pub fn remove_option(&mut self, path: &str, option: MountOption) {
        for line in self.0.iter_mut().filter(|line| mounts(line, path)) {
            if is_in_effect(line, option) {
                let mut words = options(line);
                words.retain(|word| *word != option.as_str());
                *line = with_options(line, &words);
            }
        }
    }
}

/// Where each field is.
fn fields(line: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut start = 0;
    for word in line.split([' ', '\t', '\r', '\n']) {
        if !word.is_empty() {
            found.push(start..start + word.len());
        }
        start += word.len() + 1;
    }
    found
}

/// It is empty if the line has fewer.
fn field(line: &str, index: usize) -> &str {
    fields(line).get(index).map_or("", |at| &line[at.clone()])
}

fn mounts(line: &str, path: &str) -> bool {
    let is_entry = !field(line, 0).starts_with('#') && !field(line, 2).is_empty();
    is_entry && Path::new(field(line, 1)) == Path::new(path)
}

fn options(line: &str) -> Vec<&str> {
    field(line, 3).split_terminator(',').collect()
}

/// The last word on it wins.
fn is_in_effect(line: &str, option: MountOption) -> bool {
    let is_about_it = |word: &&str| *word == option.as_str() || *word == opposite(option);
    options(line).into_iter().rfind(is_about_it) == Some(option.as_str())
}

fn with_options(line: &str, words: &[&str]) -> String {
    let mut text = words.join(",");
    if text.is_empty() {
        text = "defaults".into();
    }
    let fields = fields(line);
    let mut edited = line.to_owned();
    match fields.get(3) {
        Some(at) => edited.replace_range(at.clone(), &text),
        None => edited.insert_str(fields[2].end, &format!(" {text}")),
    }
    edited
}

#[cfg(test)]
mod tests {
    use nodeprep_manifest::MountOption::Noexec;

    use super::Fstab;

    #[test]
    fn an_option_comes_and_goes_and_every_other_byte_stays() {
        let others = "#a /home xfs ro\n\n  # b /home xfs ro\nc /home2 xfs ro 0 0\nbroken /home\n";
        for (before, with_it, after) in [
            (
                "a\t/home  xfs\tro 0 2\n",
                "a\t/home  xfs\tro,noexec 0 2\n",
                None,
            ),
            (" a /home/ xfs ro\r\n", " a /home/ xfs ro,noexec\r\n", None),
            ("é /home xfs exec", "é /home xfs exec,noexec", None),
            (
                "a /home xfs\n",
                "a /home xfs noexec\n",
                Some("a /home xfs defaults\n"),
            ),
            (
                "a /home xfs noexec,exec",
                "a /home xfs noexec,exec,noexec",
                Some("a /home xfs exec"),
            ),
        ] {
            let mut fstab = Fstab::parse(&format!("{others}{before}"));
            assert!(!fstab.lists("/home", Noexec), "{before}");
            for _ in 0..2 {
                fstab.add_option("/home", Noexec);
                assert_eq!(fstab.text(), format!("{others}{with_it}"));
                assert!(fstab.lists("/home", Noexec), "{before}");
            }
            fstab.remove_option("/home", Noexec);
            fstab.remove_own_line("/home");
            assert_eq!(fstab.text(), format!("{others}{}", after.unwrap_or(before)));
        }
    }
}
