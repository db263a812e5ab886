//! Finds the simple commands of a shell script, well enough to tell a call from a mention.
//!
//! Nothing is run. A variable is filled in only where the script plainly assigns it; any other
//! expansion stays as written, and the fleet file's rules then refuse the value that holds it.

use std::{collections::BTreeMap, ops::Range};

use nodeprep_manifest::rules::made_of;

pub type Variables = BTreeMap<String, String>;

/// A value that doubles with each assignment is not followed past this.
const LONGEST_VALUE: usize = 1 << 16;

#[derive(Debug, Default)]
pub struct Command {
    /// Its words, without redirections, the assignments before it, or `sudo` and the like.
    pub words: Vec<String>,
    pub span: Range<usize>,
    /// Whether it always runs, and is no part of a pipeline or an `&&` list.
    pub stands_alone: bool,
    pub is_redirected: bool,
    pub here_document: Option<String>,
}

struct Scanner<'a> {
    text: &'a str,
    at: usize,
    variables: Variables,
    commands: Vec<Command>,
    current: Option<Command>,
    /// Open `if`, `for`, `{` and so on, and open parentheses.
    blocks: usize,
    parentheses: usize,
    is_chained: bool,
    /// The here-documents that start on the next line: the command, the last line, and whether it expands.
    awaited: Vec<(usize, String, bool)>,
}

pub fn commands(text: &str, variables: Variables) -> Vec<Command> {
    let mut scanner = Scanner::new(text, variables);
    scanner.scan();
    scanner.commands
}

fn assignment(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(name, _)| !name.is_empty() && made_of(name, "_"))
}

impl<'a> Scanner<'a> {
    fn new(text: &'a str, variables: Variables) -> Self {
        let (commands, awaited) = (Vec::new(), Vec::new());
        Self { text, at: 0, variables, commands, current: None, blocks: 0, parentheses: 0, is_chained: false, awaited }
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn next(&mut self) -> Option<char> {
        self.rest().chars().next().inspect(|c| self.at += c.len_utf8())
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let found = self.rest().starts_with(prefix);
        self.at += if found { prefix.len() } else { 0 };
        found
    }

    fn eat_while(&mut self, holds: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.find(|c| !holds(c)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    fn scan(&mut self) {
        while let Some(c) = self.rest().chars().next() {
            let start = self.at;
            let after_digits = self.rest().trim_start_matches(|c: char| c.is_ascii_digit());
            if self.eat(" ") || self.eat("\t") || self.eat("\\\n") {
            } else if c == '#' {
                self.eat_while(|c| c != '\n');
            } else if after_digits.starts_with(['<', '>']) || after_digits.starts_with("&>") {
                self.redirection();
                self.extend(start, Vec::new());
                self.current.iter_mut().for_each(|command| command.is_redirected = true);
            } else if self.eat("\n") {
                self.finish(false);
                self.here_documents();
            } else if "&|;()".contains(c) {
                self.at += 1;
                self.finish(c != ';');
                self.parentheses = (self.parentheses + usize::from(c == '(')).saturating_sub(usize::from(c == ')'));
                self.is_chained = c == '|' || c == '&';
            } else {
                let words = self.word();
                self.extend(start, words);
            }
        }
        self.finish(false);
    }

    fn extend(&mut self, start: usize, words: Vec<String>) {
        if self.current.is_none() {
            match words.first().map_or("", String::as_str) {
                "if" | "for" | "while" | "until" | "case" | "{" => return self.blocks += 1,
                "fi" | "done" | "esac" | "}" => return self.blocks = self.blocks.saturating_sub(1),
                "then" | "else" | "elif" | "do" | "!" => return,
                _ => {}
            }
        }
        let command = self.current.get_or_insert(Command { span: start..start, ..Command::default() });
        command.span.end = self.at;
        command.words.extend(words);
        if matches!(&command.words[..], [first, _, brace] if first == "function" && brace == "{") {
            self.finish(true);
            self.blocks += 1;
        }
    }

    fn finish(&mut self, is_chained: bool) {
        let Some(mut command) = self.current.take() else { return };
        command.stands_alone = !is_chained && !self.is_chained && self.blocks + self.parentheses == 0;
        self.is_chained = false;
        let is_prefix =
            |word: &String| assignment(word).is_some() || ["sudo", "exec", "env", "time"].contains(&word.as_str());
        let prefix: Vec<String> =
            command.words.drain(..command.words.iter().take_while(|word| is_prefix(word)).count()).collect();
        let assigned = match command.words.split_first() {
            None => &prefix[..],
            Some((first, rest)) if ["export", "readonly", "declare", "local"].contains(&first.as_str()) => rest,
            Some(_) => &[],
        };
        for (name, value) in assigned.iter().filter_map(|word| assignment(word)) {
            // What a branch assigns is not known.
            match command.stands_alone && value.len() < LONGEST_VALUE {
                true => self.variables.insert(name.into(), value.into()),
                false => self.variables.remove(name),
            };
        }
        self.commands.push(command);
    }

    fn redirection(&mut self) {
        self.eat_while(|c| c.is_ascii_digit());
        let operator = self.eat_while(|c| "<>&".contains(c));
        self.eat("-");
        self.eat_while(|c| c == ' ');
        let is_quoted = self.rest().starts_with(['\'', '"', '\\']);
        let target = self.word().concat();
        if operator == "<<" && !target.is_empty() {
            self.awaited.push((self.commands.len(), target, !is_quoted));
        }
    }

    fn here_documents(&mut self) {
        for (index, end, expands) in std::mem::take(&mut self.awaited) {
            let mut lines = self.rest().split_inclusive('\n').inspect(|line| self.at += line.len());
            let mut body: String = lines.by_ref().take_while(|line| line.trim() != end).collect();
            if expands {
                let mut inner = Scanner::new(&body, std::mem::take(&mut self.variables));
                let expanded = inner.expanded(None);
                self.variables = inner.variables;
                body = expanded;
            }
            if let Some(command) = self.commands.get_mut(index) {
                command.here_document = Some(body);
            }
        }
    }

    /// One word, or several if a variable outside quotes holds spaces.
    fn word(&mut self) -> Vec<String> {
        let (mut words, mut word, mut is_quoted) = (Vec::new(), String::new(), false);
        while let Some(c) = self.rest().chars().next().filter(|c| !" \t\n&|;()<>".contains(*c)) {
            self.at += c.len_utf8();
            is_quoted |= c == '\'' || c == '"';
            match c {
                '\'' => {
                    word += self.eat_while(|c| c != '\'');
                    self.eat("'");
                }
                '"' => word += &self.expanded(Some('"')),
                '\\' => word.extend(self.next().filter(|&c| c != '\n')),
                '$' | '`' => match self.expansion(c) {
                    Ok(value) if assignment(&word).is_none() => {
                        let mut pieces = value.split([' ', '\n']);
                        word.extend(pieces.next());
                        words.extend(
                            pieces
                                .map(|piece| std::mem::replace(&mut word, piece.into()))
                                .filter(|done| !done.is_empty()),
                        );
                    }
                    Ok(text) | Err(text) => word += &text,
                },
                c => word.push(c),
            }
        }
        words.extend((is_quoted || !word.is_empty()).then_some(word));
        words
    }

    /// The text up to `end`, as in double quotes.
    fn expanded(&mut self, end: Option<char>) -> String {
        let mut text = String::new();
        while let Some(c) = self.next().filter(|&c| Some(c) != end) {
            match c {
                '\\' if self.rest().starts_with(['$', '`', '"', '\\', '\n']) => {
                    text.extend(self.next().filter(|&c| c != '\n'))
                }
                '$' | '`' => text += &self.expansion(c).unwrap_or_else(|written| written),
                c => text.push(c),
            }
        }
        text
    }

    /// The value of what starts with `sign`, or else that text as it is written.
    fn expansion(&mut self, sign: char) -> Result<String, String> {
        let start = self.at - 1;
        let (open, close) = match self.rest().chars().next() {
            _ if sign == '`' => ('\0', '`'),
            Some('(') => ('(', ')'),
            Some('{') => ('{', '}'),
            _ => {
                let name = self.eat_while(|c| c.is_ascii_alphanumeric() || c == '_');
                return self.variables.get(name).cloned().ok_or_else(|| format!("${name}"));
            }
        };
        let mut depth = i32::from(sign == '`');
        while let Some(c) = self.next() {
            depth += i32::from(c == open) - i32::from(c == close);
            if depth == 0 {
                break;
            }
        }
        let written = &self.text[start..self.at];
        let name = written.strip_prefix("${").and_then(|inner| inner.strip_suffix('}'));
        name.and_then(|name| self.variables.get(name)).cloned().ok_or_else(|| written.into())
    }
}
