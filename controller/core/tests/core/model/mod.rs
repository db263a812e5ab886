//! Seeded sequences of edits, commands and mishaps, over every kind of group, against a model of an account.
//!
//! The plans, and the course of every rollout, are the controller's own. The model plays AWS, the store, Karpenter and
//! the nodes, whose agents verify with the real agent's code. [`promises`] says what must hold after each command.

mod account;
mod commands;
mod file;
mod machine;
mod promises;
mod stories;

use std::{collections::BTreeMap, sync::Mutex, thread};

use account::{Fault, Object};
use commands::Command;
use file::{Content, Edit, File, Fix, Launcher, Script};
use nodeprep_core::plan::Growth;
use promises::Story;
use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};

/// `tests/run --full` asks for more with this variable.
const SEQUENCES: (&str, u32) = ("NODEPREP_SEQUENCES", 1_000);
const THREADS: u32 = 2;

/// Something that happens to the account between two commands.
#[derive(Debug, Clone, Copy)]
pub enum Mishap {
    ScaleTo(i32),
    NodeIsLost,
    NodeStopsAnswering,
    NodesAnswerAgain,
    StoreLoses(Object),
    /// On so many nodes, unless it is blocked there already.
    ModuleIsUsed(usize),
    ModuleIsFree,
}

#[derive(Debug, Clone)]
pub struct Turn {
    pub mishap: Option<Mishap>,
    pub edits: Vec<Edit>,
    pub command: Command,
    pub fault: Option<Fault>,
    /// Whether it is run again at once, if it fails.
    pub is_retried: bool,
}

fn edit() -> impl Strategy<Value = Edit> {
    let script = (0..2u8, any::<bool>()).prop_map(|(text, is_live)| Script { text, is_live });
    prop_oneof![
        3 => select(&Fix::ALL[..]).prop_map(Edit::Fix),
        3 => Just(Edit::Fix(Fix::Block)),
        3 => option::weighted(0.8, script).prop_map(Edit::Script),
        2 => Just(Edit::Upgrade),
        8 => select(&Content::GOOD[..]).prop_map(Edit::Content),
        3 => select(&Content::BAD[..]).prop_map(Edit::Content),
        3 => (0..3usize).prop_map(Edit::Package),
        1 => Just(Edit::Tag),
        1 => Just(Edit::Image),
        1 => Just(Edit::Label),
        1 => Just(Edit::Revert),
        3 => any::<bool>().prop_map(|retires| Edit::RotateKey { retires }),
        1 => Just(Edit::LoseKey),
    ]
}

fn command() -> impl Strategy<Value = Command> {
    prop_oneof![
        8 => Just(Command::Ship),
        1 => Just(Command::ShipAgain),
        1 => Just(Command::ShipSlowly),
        5 => Just(Command::Push),
        1 => select(Growth::ALL).prop_map(Command::PushWith),
        1 => Just(Command::PushSecrets),
        1 => Just(Command::PushWithoutRollback),
        5 => Just(Command::Rollback),
        1 => Just(Command::Plan),
        1 => select(&[&Command::Ship, &Command::Push, &Command::Rollback][..])
            .prop_map(Command::OfAnotherOwner),
    ]
}

fn mishap() -> impl Strategy<Value = Mishap> {
    prop_oneof![
        3 => (0..5).prop_map(Mishap::ScaleTo),
        2 => Just(Mishap::NodeIsLost),
        1 => Just(Mishap::NodeStopsAnswering),
        1 => Just(Mishap::NodesAnswerAgain),
        2 => (1..6usize).prop_map(Mishap::ModuleIsUsed),
        1 => Just(Mishap::ModuleIsFree),
        3 => select(&Object::ALL[..]).prop_map(Mishap::StoreLoses),
    ]
}

fn fault() -> impl Strategy<Value = Fault> {
    prop_oneof![
        6 => (0..30usize).prop_map(Fault::InterruptedAt),
        2 => (0..2usize).prop_map(Fault::JudgeFailsAt),
        1 => Just(Fault::RollFails),
        1 => Just(Fault::SpotIsReclaimed),
    ]
}

fn turn() -> impl Strategy<Value = Turn> {
    let edits = prop_oneof![3 => vec(edit(), 0), 6 => vec(edit(), 1), 2 => vec(edit(), 2)];
    let parts = (
        option::weighted(0.25, mishap()),
        edits,
        command(),
        option::weighted(0.3, fault()),
        any::<bool>(),
    );
    parts.prop_map(|(mishap, edits, command, fault, is_retried)| Turn {
        mishap,
        edits,
        command,
        fault,
        is_retried,
    })
}

/// How often each promise was put to a test that it could have failed.
pub type Coverage = BTreeMap<&'static str, u32>;

fn run(seed: u64, cases: u32, coverage: &Mutex<Coverage>) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Config::default()
    };
    let is_live = proptest::bool::weighted(0.8);
    let is_upgraded = proptest::bool::weighted(0.5);
    let file = (
        select(&Launcher::ALL[..]),
        is_live,
        is_upgraded,
        any::<bool>(),
    );
    let file = file.prop_map(|(launcher, is_live, is_upgraded, has_raw_image)| {
        let mut file = File::new(launcher, is_live, is_upgraded);
        file.has_raw_image = has_raw_image;
        file
    });
    let users_of_module = select(&[0, 1, 3][..]);
    let sequence = (file, users_of_module, any::<bool>(), vec(turn(), 2..8));
    let result =
        TestRunner::new(config).run(&sequence, |(file, users_of_module, upgrades, turns)| {
            let mut story = Story::new(file);
            story.suffer(Mishap::ModuleIsUsed(users_of_module));
            if upgrades {
                story.edit(Edit::Upgrade);
            }
            for turn in &turns {
                story.play(turn).map_err(TestCaseError::fail)?;
            }
            let mut all = coverage.lock().unwrap();
            for (name, count) in story.coverage {
                *all.entry(name).or_default() += count;
            }
            Ok(())
        });
    if let Err(failure) = result {
        panic!("{failure}");
    }
}

#[test]
fn every_promise_holds_after_every_command() {
    let (variable, default) = SEQUENCES;
    let sequences = std::env::var(variable).map_or(default, |it| it.parse().unwrap());
    let coverage = Mutex::default();
    thread::scope(|scope| {
        for seed in 0..THREADS {
            let coverage = &coverage;
            scope.spawn(move || run(seed.into(), sequences / THREADS, coverage));
        }
    });
    let coverage = coverage.into_inner().unwrap();
    println!("{coverage:#?}");
    for name in promises::CASES {
        let count = coverage.get(name).copied().unwrap_or(0);
        assert!(count >= sequences / 100, "{name}: only {count} times");
    }
}
