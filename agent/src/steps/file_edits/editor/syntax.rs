//! Finds the settings in a file's text, and the place for a new one.

use std::{collections::BTreeMap, ops::Range};

use nodeprep_manifest::sections::file_edits::Dialect;

use super::text::BYTE_ORDER_MARK;

const SPACE: [char; 2] = [' ', '\t'];
const SPACE_OR_LINE_END: [char; 4] = [' ', '\t', '\r', '\n'];

/// A file's text, taken apart.
pub struct Document<'a> {
    text: &'a str,
    dialect: Dialect,
    lines: Vec<Line<'a>>,
}

/// One line, with the lines that continue it.
struct Line<'a> {
    /// With its indentation and its line end.
    whole: Range<usize>,
    /// Without either.
    body: Range<usize>,
    kind: Kind,
    scope: Scope<'a>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A comment, or nothing.
    Ignored,
    /// It starts a `[section]`, or one of OpenSSH's blocks.
    Header,
    /// It has the program read other files.
    Include,
    Statement,
}

#[derive(Clone, Copy, PartialEq)]
enum Scope<'a> {
    /// Under this `[section]`, or before any.
    Section(Option<&'a str>),
    /// In a block that holds for some connections only.
    Conditional,
}

/// One place where a name gets a value.
pub struct Assignment<'a> {
    /// From the start of the name to the end of the value.
    pub span: Range<usize>,
    /// Its whole line, unless it shares that with other settings.
    pub own_line: Option<Range<usize>>,
    pub name: &'a str,
    pub separator: &'a str,
    /// `None` for a flag that sudoers turns off with `!`.
    pub value: Option<&'a str>,
    /// Whether the name would set nothing if it stood alone.
    pub needs_sign: bool,
}

impl<'a> Document<'a> {
    pub fn parse(text: &'a str, dialect: Dialect) -> Self {
        let mut lines = Vec::new();
        let mut scope = Scope::Section(None);
        let mut start = text.len() - text.trim_start_matches(BYTE_ORDER_MARK).len();
        while start < text.len() {
            let end = start + line_length(&text[start..], dialect);
            let body = trimmed(text, start..end);
            let (kind, new_scope) = classify(&text[body.clone()], dialect);
            scope = new_scope.unwrap_or(scope);
            lines.push(Line {
                whole: start..end,
                body,
                kind,
                scope,
            });
            start = end;
        }
        Self {
            text,
            dialect,
            lines,
        }
    }

    /// Each place in `section` that sets `name`, in the file's order.
    pub fn assignments(&self, section: Option<&str>, name: &str) -> Vec<Assignment<'a>> {
        let mut found = Vec::new();
        for line in self.statements() {
            if line.scope == Scope::Section(section) {
                found.extend(self.assignments_on(line));
            }
        }
        found.retain(|assignment| self.dialect.is_same_name(assignment.name, name));
        found
    }

    fn statements(&self) -> impl Iterator<Item = &Line<'a>> {
        let lines = self.lines.iter();
        lines.filter(|line| line.kind == Kind::Statement)
    }

    fn assignments_on(&self, line: &Line) -> Vec<Assignment<'a>> {
        let body = &self.text[line.body.clone()];
        let own_line = Some(line.whole.clone());
        match self.dialect {
            Dialect::Sudoers => self.sudo_defaults(line),
            Dialect::Sshd | Dialect::SshClient | Dialect::Systemd => {
                vec![self.assignment(line.body.clone(), own_line)]
            }
            Dialect::Plain => {
                let start = line.body.end - without_shell_keyword(body).len();
                let mut assignment = self.assignment(start..line.body.end, own_line);
                assignment.needs_sign = start > line.body.start;
                // In YAML, an indented name belongs to the one above it.
                let is_nested =
                    assignment.separator.starts_with(':') && line.body.start > line.whole.start;
                if is_nested { vec![] } else { vec![assignment] }
            }
        }
    }

    fn assignment(&self, span: Range<usize>, own_line: Option<Range<usize>>) -> Assignment<'a> {
        let (name, separator, value) = split(&self.text[span.clone()]);
        Assignment {
            span,
            own_line,
            name,
            separator,
            value: Some(value),
            needs_sign: self.needs_sign(),
        }
    }

    /// Whether a name cannot stand alone anywhere in the file. systemd passes over a line that has no `=`.
    pub fn needs_sign(&self) -> bool {
        match self.dialect {
            Dialect::Systemd => true,
            Dialect::Plain | Dialect::Sshd | Dialect::SshClient | Dialect::Sudoers => false,
        }
    }

    /// The parameters of a `Defaults` line that holds for everyone. Source: sudoers(5), "Defaults".
    fn sudo_defaults(&self, line: &Line) -> Vec<Assignment<'a>> {
        let (keyword, _, list) = split(&self.text[line.body.clone()]);
        if keyword != "Defaults" {
            return Vec::new();
        }
        let start = line.body.end - list.len();
        let parameters = sudo_parameters(list);
        let own_line = (parameters.len() == 1).then(|| line.whole.clone());
        let mut found = Vec::new();
        for parameter in parameters {
            let span = trimmed(self.text, start + parameter.start..start + parameter.end);
            let mut assignment = self.assignment(span, own_line.clone());
            if assignment
                .value
                .is_some_and(|value| value.starts_with("+=") || value.starts_with("-="))
            {
                continue;
            }
            if let Some(flag) = assignment.name.strip_prefix('!') {
                assignment.name = flag;
                assignment.value = None;
            }
            found.push(assignment);
        }
        found
    }

    /// Where a new setting of `section` goes, if the file has that section.
    pub fn place_for(&self, section: Option<&str>) -> Option<usize> {
        match self.dialect {
            // OpenSSH keeps the first value that it reads, and a block lasts until the next. Source: sshd_config(5).
            Dialect::Sshd | Dialect::SshClient | Dialect::Sudoers => {
                let is_limit = |line: &&Line| matches!(line.kind, Kind::Header | Kind::Include);
                let limit = self.lines.iter().find(is_limit);
                Some(limit.map_or(self.text.len(), |line| line.whole.start))
            }
            Dialect::Plain | Dialect::Systemd => self.end_of(section),
        }
    }

    /// The comments at the end of a section may be about the next one, so it ends before them.
    fn end_of(&self, section: Option<&str>) -> Option<usize> {
        let scope = Scope::Section(section);
        let last_scope = self.lines.last().map(|line| line.scope);
        if last_scope.unwrap_or(Scope::Section(None)) == scope {
            return Some(self.text.len());
        }
        let mut read = self.lines.iter().filter(|line| line.kind != Kind::Ignored);
        match read.clone().rfind(|line| line.scope == scope) {
            Some(last) => Some(last.whole.end),
            None if section.is_none() => read.next().map(|header| header.whole.start),
            None => None,
        }
    }

    /// The header of `section`, if nothing is set under it.
    pub fn idle_header(&self, section: &str) -> Option<Range<usize>> {
        let is_read = |line: &&Line| {
            line.scope == Scope::Section(Some(section)) && line.kind != Kind::Ignored
        };
        let mut read = self.lines.iter().filter(is_read);
        let header = read.next()?;
        read.next().is_none().then(|| header.whole.clone())
    }

    /// What this file puts between a name and its value.
    pub fn usual_separator(&self) -> &'static str {
        match self.dialect {
            Dialect::Sshd | Dialect::SshClient => " ",
            Dialect::Sudoers | Dialect::Systemd => "=",
            Dialect::Plain => self.commonest_separator().unwrap_or("="),
        }
    }

    /// Any command or sentence has a space after its first word, so a sign counts for more than spaces do.
    /// Many files come with every setting commented out.
    fn commonest_separator(&self) -> Option<&'static str> {
        let assignments = self.statements().flat_map(|line| self.assignments_on(line));
        let used: Vec<&str> = assignments.map(|found| found.separator).collect();
        let comments = self.lines.iter().filter(|line| line.kind == Kind::Ignored);
        let commented: Vec<&str> = comments
            .map(|line| split(self.text[line.body.clone()].trim_start_matches(['#', ';', ' '])).1)
            .collect();
        commonest(&used, &["=", " = ", ": "])
            .or_else(|| commonest(&used, &[" ", "\t"]))
            .or_else(|| commonest(&commented, &["=", " = "]))
    }
}

fn commonest(separators: &[&str], among: &[&str]) -> Option<&'static str> {
    let mut counts = BTreeMap::new();
    for separator in separators.iter().map(|separator| plain_form(separator)) {
        if among.contains(&separator) {
            *counts.entry(separator).or_insert(0_usize) += 1;
        }
    }
    let most = counts.into_iter().max_by_key(|(_, count)| *count);
    most.map(|(separator, _)| separator)
}

/// A separator as a manifest would give it, without the spaces that align a column.
pub fn plain_form(separator: &str) -> &'static str {
    match separator {
        "" => "",
        "=" => "=",
        _ if separator.contains('=') => " = ",
        _ if separator.starts_with(':') => ": ",
        _ if separator.starts_with('\t') => "\t",
        _ => " ",
    }
}

/// The name, the separator and the value.
fn split(statement: &str) -> (&str, &str, &str) {
    let word = statement
        .split([' ', '\t', '='])
        .next()
        .unwrap_or(statement);
    let name = word.strip_suffix(':').unwrap_or(word);
    let after_name = &statement[name.len()..];
    let after_sign = match after_name.strip_prefix(':') {
        Some(rest) => rest,
        None => {
            let rest = after_name.trim_start_matches(SPACE);
            rest.strip_prefix('=').unwrap_or(rest)
        }
    };
    let value = after_sign.trim_start_matches(SPACE);
    (name, &after_name[..after_name.len() - value.len()], value)
}

/// `TMOUT=900` of `readonly TMOUT=900`.
fn without_shell_keyword(statement: &str) -> &str {
    let (keyword, separator, rest) = split(statement);
    let is_keyword = ["export", "readonly"].contains(&keyword) && !separator.contains('=');
    if is_keyword && split(rest).1 == "=" {
        rest
    } else {
        statement
    }
}

/// The parts between the commas, up to any comment. Quotes and backslashes protect both signs.
fn sudo_parameters(list: &str) -> Vec<Range<usize>> {
    let mut parameters = Vec::new();
    let mut start = 0;
    let mut end = list.len();
    let mut is_quoted = false;
    let mut signs = list.char_indices();
    while let Some((at, sign)) = signs.next() {
        match sign {
            '\\' => {
                signs.next();
                // A parameter may start on the next line.
                if list[start..at].trim_matches(SPACE).is_empty() {
                    start = at + 1;
                }
            }
            '"' => is_quoted = !is_quoted,
            ',' if !is_quoted => {
                parameters.push(start..at);
                start = at + 1;
            }
            '#' if !is_quoted => {
                end = at;
                break;
            }
            _ => {}
        }
    }
    parameters.push(start..end);
    parameters
}

fn trimmed(text: &str, range: Range<usize>) -> Range<usize> {
    let rest = text[range.clone()].trim_start_matches(SPACE_OR_LINE_END);
    let start = range.end - rest.len();
    start..start + rest.trim_end_matches(SPACE_OR_LINE_END).len()
}

fn is_comment(line: &str) -> bool {
    line.trim_start_matches(SPACE).starts_with(['#', ';'])
}

/// The length of the first line of `text`, with the lines that continue it.
fn line_length(text: &str, dialect: Dialect) -> usize {
    let first = text.split_inclusive('\n').next().unwrap_or(text);
    let can_continue = match dialect {
        Dialect::Sshd | Dialect::SshClient => false,
        Dialect::Plain | Dialect::Sudoers | Dialect::Systemd => !is_comment(first),
    };
    if !can_continue {
        return first.len();
    }
    // A shell's quoted value may span lines.
    let opens_quote =
        dialect == Dialect::Plain && first.contains("=\"") && first.matches('"').count() == 1;
    let mut is_quoted = opens_quote && text[first.len()..].contains('"');
    let mut length = 0;
    for line in text.split_inclusive('\n') {
        if length > 0 && line.contains('"') {
            is_quoted = false;
        }
        length += line.len();
        if !is_quoted && !line.trim_end_matches(['\r', '\n']).ends_with('\\') {
            break;
        }
    }
    length
}

/// What a line is, and the scope that it starts, if it starts one.
fn classify(body: &str, dialect: Dialect) -> (Kind, Option<Scope<'_>>) {
    let (keyword, _, argument) = split(body);
    let is = |word: &str| keyword.eq_ignore_ascii_case(word);
    match dialect {
        Dialect::Sudoers if body.starts_with("#include") || body.starts_with("@include") => {
            (Kind::Include, None)
        }
        _ if body.is_empty() || is_comment(body) => (Kind::Ignored, None),
        Dialect::Sshd | Dialect::SshClient if is("Include") => (Kind::Include, None),
        Dialect::Sshd | Dialect::SshClient if is("Match") || is("Host") => {
            let holds_for_all = if is("Match") {
                argument.eq_ignore_ascii_case("all")
            } else {
                argument == "*"
            };
            let scope = if holds_for_all {
                Scope::Section(None)
            } else {
                Scope::Conditional
            };
            (Kind::Header, Some(scope))
        }
        Dialect::Sshd | Dialect::SshClient | Dialect::Sudoers => (Kind::Statement, None),
        Dialect::Plain | Dialect::Systemd => match section_name(body) {
            Some(name) => (Kind::Header, Some(Scope::Section(Some(name)))),
            None => (Kind::Statement, None),
        },
    }
}

/// Of `[name]` or `[ name ]`. A shell's `[ -f file ]` has none.
fn section_name(body: &str) -> Option<&str> {
    let (inside, rest) = body.strip_prefix('[')?.split_once(']')?;
    let name = inside.trim_matches(SPACE);
    let is_test = inside.starts_with(SPACE) && name.contains([' ', '$']);
    (!is_test && (rest.is_empty() || is_comment(rest))).then_some(name)
}
