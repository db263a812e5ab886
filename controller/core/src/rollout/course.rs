//! The course of every rollout: go forward, and if nodes fail, go back to the last good release.
//!
//! A roll and a push differ only in how they move nodes, and in where they write their [`Stage`] down.

use nodeprep_manifest::Problem;

use crate::{Error, Result, change::Irreversible, plan::NoWayBack, world::journal::Stage};

/// Why something that involves nodes did not come to its end.
#[derive(Debug)]
pub enum Stop {
    /// The nodes failed, or would not go. Only this is a reason to roll back.
    Nodes(Problem),
    /// nodeprep could not carry on, which says nothing of the change.
    Other(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<Stop> for Error {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Nodes(problem) => Self::Failed(problem),
            Stop::Other(error) => error,
        }
    }
}

/// A rollout whose intent is written down already.
#[allow(async_fn_in_trait, reason = "a rollout runs on one thread")]
pub trait Rollout {
    /// Such as "the update of group web".
    fn name(&self) -> String;

    /// The name of the last good release, such as "version 3".
    fn way_back(&self) -> Result<String, NoWayBack>;

    /// Writes down that it has stopped, or that it now leads to the last good release.
    async fn enter(&mut self, stage: Stage) -> Result<()>;

    /// Takes the nodes to where it leads, and then closes its record.
    async fn move_nodes(&mut self) -> Result<(), Stop>;

    /// The nodes that may still have the failed release, although the way back has ended.
    fn left_behind(&self) -> Vec<String> {
        Vec::new()
    }

    /// What the way back leaves on the nodes that had the failed release.
    fn irreversible(&self) -> Vec<&Irreversible> {
        Vec::new()
    }

    fn warn(&self, message: &str);
}

/// Where a rollout is.
#[derive(Debug)]
enum State {
    Forward,
    /// To the release of this name.
    Back(String),
    /// It is to be written down as stopped, and ends so.
    Stopping(Ending),
    Failed(Ending),
}

/// What became of a rollout whose nodes failed.
#[derive(Debug)]
enum Ending {
    Left(NoWayBack),
    RolledBack(String),
    BackBut(String, Vec<String>),
    CutOff(Error),
    WayBackFailed(String, Problem),
}

impl State {
    fn after_failure(way_back: Result<String, NoWayBack>) -> Self {
        match way_back {
            Ok(good) => Self::Back(good),
            Err(why) => Self::Stopping(Ending::Left(why)),
        }
    }

    fn after_way_back(good: String, result: Result<(), Stop>, left_behind: Vec<String>) -> Self {
        match result {
            Ok(()) if left_behind.is_empty() => Self::Failed(Ending::RolledBack(good)),
            Ok(()) => Self::Failed(Ending::BackBut(good, left_behind)),
            Err(Stop::Other(error)) => Self::Failed(Ending::CutOff(error)),
            Err(Stop::Nodes(problem)) => Self::Stopping(Ending::WayBackFailed(good, problem)),
        }
    }
}

impl Ending {
    fn describe(&self) -> String {
        match self {
            Self::Left(why) => {
                format!("it is left as it stands, since {why}; `nodeprep status` shows its nodes")
            }
            Self::RolledBack(good) => format!("it was rolled back to {good}"),
            Self::BackBut(good, nodes) => format!(
                "new nodes and Ready ones have {good}; these are not Ready, and keep the failed update until they answer: {}",
                nodes.join(", ")
            ),
            Self::CutOff(error) => {
                format!("the rollback was cut off, and the next apply finishes it: {error}")
            }
            Self::WayBackFailed(good, problem) => {
                format!("the rollback to {good} failed too: {}", problem.what)
            }
        }
    }
}

/// Runs it to its end. Whatever cuts that off leaves a record from which the next command goes on.
pub async fn run(rollout: &mut impl Rollout) -> Result<()> {
    let mut failure = Problem::new("", "");
    let mut state = State::Forward;
    loop {
        state = match state {
            State::Forward => match rollout.move_nodes().await {
                Ok(()) => return Ok(()),
                Err(Stop::Other(error)) => return Err(error),
                Err(Stop::Nodes(problem)) => {
                    failure = problem.at(format_args!("{} failed", rollout.name()));
                    State::after_failure(rollout.way_back())
                }
            },
            State::Back(good) => {
                rollout.warn(&format!("{}\n  rolling back to {good}", failure.what));
                let result = match rollout.enter(Stage::Returning).await {
                    Ok(()) => rollout.move_nodes().await,
                    Err(error) => Err(Stop::Other(error)),
                };
                State::after_way_back(good, result, rollout.left_behind())
            }
            State::Stopping(ending) => {
                rollout.enter(Stage::Stopped).await?;
                State::Failed(ending)
            }
            State::Failed(ending) => {
                let mut what = format!("{}\n  {}", failure.what, ending.describe());
                for left in rollout.irreversible() {
                    what += &format!("\n  not undone on the nodes that tried it: {left}");
                }
                return Err(Error::failed(what, failure.remedy));
            }
        };
    }
}
