//! The files that sshd or visudo must accept: before they are written, and for as long as they stand.

use std::collections::BTreeSet;

use nodeprep_manifest::{File, layout::paths};

use super::actions::Content;
use crate::{
    Failure, Result,
    engine::{Action, Context, actions::display},
    platform::{
        Host,
        config_test::{self, Candidate, Program},
        download,
    },
    sys::{Attributes, backup},
};

/// What is about to stand at a path.
pub enum Next {
    Content(Content),
    /// The file that the agent once replaced.
    Original,
    Nothing,
}

/// Has the programs read their configuration as it would be with these files.
pub struct Test {
    pub files: Vec<(String, Next)>,
    pub has_secret: bool,
}

display!(
    Test,
    |it| "{}",
    config_test::describe(it.files.iter().map(|(path, _)| path.as_str()))
);

impl Action for Test {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let mut candidates = Vec::new();
        for (path, next) in &self.files {
            candidates.push(Candidate {
                path: path.clone(),
                content: bytes(context, path, next)?,
            });
        }
        config_test::test_candidates(context.host, context.step, &candidates)
            .map_err(|failure| discreet(failure, self.has_secret))
    }
}

fn bytes(context: &Context, path: &str, next: &Next) -> Result<Option<Vec<u8>>> {
    let root = &context.host.root;
    match next {
        Next::Nothing => Ok(None),
        Next::Original => root.read(&backup::path(path)),
        Next::Content(Content::Bytes(bytes)) => Ok(Some(bytes.clone())),
        Next::Content(Content::Download { url, sha256 }) => {
            let copy = format!("{}/{}", paths::CONFIG_TRIALS, sha256.hex());
            let private = Attributes {
                mode: 0o600,
                owner: None,
            };
            root.place(&copy, private, |file| {
                download::into_file(context.host, context.route, url, *sha256, &copy, file)
            })?;
            let content = root.read(&copy)?;
            root.remove(&copy)?;
            Ok(content)
        }
    }
}

/// Whether a program tests one of `files` that is a secret.
pub fn has_secret<'a>(mut files: impl Iterator<Item = (&'a String, &'a File)>) -> bool {
    files.any(|(path, file)| Program::of(path).is_some() && file.secret().is_some())
}

/// Both programs quote single words of a line, which the blanking of whole lines would miss.
fn discreet(mut failure: Failure, has_secret: bool) -> Failure {
    if has_secret && let Some((cause, _)) = failure.message.split_once('\n') {
        failure.message = format!("{cause} (not shown, since it may quote a secret)");
    }
    failure
}

/// What the programs say of the configuration that the node has now.
#[derive(Default)]
pub struct Verdicts {
    pub rejected: Vec<(Program, Failure)>,
    /// Those that the node lacks.
    pub absent: Vec<Program>,
}

impl Verdicts {
    /// Asks each program once, if any of `files` is its own.
    pub fn observe<'a>(
        host: &Host,
        files: impl Iterator<Item = (&'a String, &'a File)> + Clone,
    ) -> Self {
        let has_secret = has_secret(files.clone());
        let programs: BTreeSet<Program> = files.flat_map(|(path, _)| Program::of(path)).collect();
        let mut verdicts = Self::default();
        for program in programs {
            if !program.is_on(host) {
                verdicts.absent.push(program);
            } else if let Err(failure) = config_test::test_in_place(host, program) {
                verdicts
                    .rejected
                    .push((program, discreet(failure, has_secret)));
            }
        }
        verdicts
    }

    /// What is observed of the file at `path`, if its program rejects the configuration.
    pub fn rejection(&self, path: &str) -> Option<String> {
        let program = Program::of(path)?;
        let is_rejected = self.rejected.iter().any(|(it, _)| *it == program);
        is_rejected.then(|| program.rejection())
    }
}
