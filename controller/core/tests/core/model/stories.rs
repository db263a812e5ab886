//! Stories on the model that are too particular, or too large, to come up by chance.

use std::time::Duration;

use nodeprep_core::plan::{Growth, Why};

use super::{
    account::{Account, Fault, Timing},
    commands::{self, Command, Outcome},
    file::{Content, Edit, File, Fix, Launcher, Script},
};

/// The controller's longest pause, and the agent's whole poll of 20 s with 10 s for its work.
const SLOWEST: Timing = Timing {
    pause: Duration::from_secs(5),
    answer: Duration::from_secs(30),
};

struct Group {
    account: Account,
    file: File,
}

impl Group {
    fn new(file: File, nodes: i32) -> Self {
        let mut group = Self {
            account: Account::new(file.launcher),
            file,
        };
        group.run(Command::Ship, 0);
        group.account.scale_to(nodes);
        group.account.settle();
        group
    }

    fn upgraded(launcher: Launcher, nodes: i32) -> Self {
        Self::new(File::new(launcher, true, true), nodes)
    }

    fn run(&mut self, command: Command, status: u8) -> Outcome {
        self.account.waves.clear();
        let outcome = commands::run(&mut self.account, &self.file, command, None);
        assert_eq!(outcome.status, status, "{outcome:?}");
        outcome
    }

    fn use_module(&mut self, nodes: usize) {
        for machine in self.account.machines.iter_mut().take(nodes) {
            machine.uses_module = true;
        }
    }

    fn all_have(&self, fix: Fix) -> bool {
        self.account.serving().all(|it| it.fix() == fix)
    }

    fn new_nodes_get(&self) -> Fix {
        self.account.new_node().unwrap().fix()
    }
}

fn named(outcome: &Outcome, why: Why) -> Vec<Option<&str>> {
    let found = outcome.unreached.iter().filter(|it| it.why == why);
    found.map(|it| it.node.as_deref()).collect()
}

#[test]
fn a_fix_reaches_2500_nodes_within_20_minutes_although_the_first_is_exposed() {
    let mut group = Group::upgraded(Launcher::Karpenter, 2_500);
    group.account.timing = SLOWEST;
    group.use_module(1);
    group.file.edit(Edit::Fix(Fix::Block));
    let start = group.account.now;
    let outcome = group.run(Command::Push, 4);
    let taken = group.account.now - start;
    println!("{taken} for {:?}", group.account.waves);
    assert!(taken <= Duration::from_secs(20 * 60), "{taken}");
    let soaks = Duration::from_secs(60) * group.account.waves.len() as u32;
    assert!(taken > soaks, "each wave has had its soak");
    assert_eq!(group.account.waves[..3], [1, 2, 4]);
    assert!(group.all_have(Fix::Block));
    assert_eq!(group.new_nodes_get(), Fix::Block);
    assert_eq!(named(&outcome, Why::StillExposed), [Some("n1")]);
    assert_eq!(outcome.unreached.len(), 1);
}

#[test]
fn faster_waves_for_2500_nodes_take_what_the_guide_says() {
    let mut group = Group::upgraded(Launcher::Karpenter, 2_500);
    group.account.timing = SLOWEST;
    for (growth, fix, waves, seconds) in [
        (Growth::Tenfold, Fix::Block, 5, 450),
        (Growth::All, Fix::Service, 2, 180),
    ] {
        group.file.edit(Edit::Fix(fix));
        let start = group.account.now;
        group.run(Command::PushWith(growth), 0);
        assert!(group.all_have(fix));
        assert_eq!(group.account.waves.len(), waves);
        assert_eq!(group.account.now - start, Duration::from_secs(seconds));
    }
}

#[test]
fn faster_waves_still_begin_with_one_node_and_its_soak() {
    for (growth, exposed, waves) in [
        (Growth::Tenfold, 0, &[1, 10, 39][..]),
        (Growth::All, 0, &[1, 49]),
        // Until one that is not exposed has passed, they only double.
        (Growth::All, 3, &[1, 2, 4, 43]),
    ] {
        let mut group = Group::upgraded(Launcher::Karpenter, 50);
        group.account.timing = SLOWEST;
        group.use_module(exposed);
        group.file.edit(Edit::Fix(Fix::Block));
        let start = group.account.now;
        group.run(Command::PushWith(growth), if exposed > 0 { 4 } else { 0 });
        assert_eq!(group.account.waves, waves);
        let second = &group.account.machines[1];
        assert_eq!(second.asked_at - start, Duration::from_secs(30 + 60));
    }
}

#[test]
fn if_every_node_is_exposed_new_nodes_wait_for_a_canary() {
    for launcher in Launcher::ALL {
        let mut group = Group::upgraded(launcher, 8);
        group.use_module(8);
        group.file.edit(Edit::Fix(Fix::Block));
        let outcome = group.run(Command::Push, 4);
        assert_eq!(named(&outcome, Why::Unproven), [None]);
        assert_eq!(group.account.waves, [1, 2, 2, 2, 1]);
        assert!(group.all_have(Fix::Block));
        assert_eq!(group.new_nodes_get(), Fix::Nothing);

        // Neither a node that has gone since, nor one that has come, changes that.
        group.account.machines.remove(0);
        group.account.settle();
        group.account.machines.last_mut().unwrap().uses_module = true;
        let outcome = group.run(Command::Push, 4);
        assert_eq!(named(&outcome, Why::StillExposed).len(), 8);
        assert_eq!(outcome.unreached.len(), 8);
        assert_eq!(group.new_nodes_get(), Fix::Block);
        assert!(group.account.proven_fixes.contains(&Fix::Block));

        group.run(Command::Plan, 4);
        for machine in &mut group.account.machines {
            machine.uses_module = false;
        }
        group.run(Command::Push, 0);
    }
}

#[test]
fn nodes_whose_base_pins_the_fix_get_the_rest_and_are_named() {
    for launcher in Launcher::ALL {
        let mut group = Group::new(File::new(launcher, true, false), 2);
        group.file.edit(Edit::Upgrade);
        group.file.edit(Edit::Content(Content::B));
        group.run(Command::Push, 0);

        group.file.edit(Edit::Content(Content::C));
        group.file.edit(Edit::Fix(Fix::Block));
        for _ in 0..2 {
            let outcome = group.run(Command::Push, 4);
            let named = named(&outcome, Why::PinnedContent);
            assert_eq!((named.len(), named[0]), (3, None), "{launcher:?}");
        }
        assert!(group.account.serving().all(|it| it.content == Content::C));
        assert!(group.all_have(Fix::Nothing));
        assert!(!group.account.proven_fixes.contains(&Fix::Block));

        // The next user data has what those nodes have, until its own have proven the rest.
        group.run(
            Command::Ship,
            if launcher == Launcher::Template { 4 } else { 0 },
        );
        assert_eq!(group.account.new_node().unwrap().content, Content::C);
        if launcher == Launcher::Karpenter {
            assert_eq!(group.new_nodes_get(), Fix::Nothing);
            group.run(Command::Push, 0);
        }
        assert_eq!(group.new_nodes_get(), Fix::Block);
    }
}

#[test]
fn nodes_whose_base_pins_the_fix_do_not_prove_it_for_newer_user_data() {
    let mut group = Group::new(File::new(Launcher::Karpenter, true, false), 3);
    group.file.edit(Edit::Upgrade);
    group.run(Command::ShipSlowly, 0);
    group.account.scale_to(2);
    group.account.settle();
    assert!(
        group
            .account
            .serving()
            .all(|it| !group.file.has_base(it.base.manifest()))
    );

    group.file.edit(Edit::Content(Content::B));
    group.file.edit(Edit::Fix(Fix::Block));
    group.run(Command::Push, 4);
    assert_eq!(group.new_nodes_get(), Fix::Block);
    assert!(
        group.account.proven_fixes.contains(&Fix::Block),
        "by a canary"
    );
}

#[test]
fn a_script_that_the_file_pins_stays_on_user_data_that_has_it_live() {
    let script = |text, is_live| Some(Script { text, is_live });
    let mut group = Group::upgraded(Launcher::Karpenter, 2);
    group.file.edit(Edit::Script(script(1, true)));
    assert_eq!(group.run(Command::Push, 0).irreversible, ["fix"]);
    group.file.edit(Edit::Script(script(2, false)));
    group.file.edit(Edit::Content(Content::B));
    group.run(Command::Push, 0);
    let node = group.account.new_node().unwrap();
    assert_eq!((node.content, node.script()), (Content::B, script(1, true)));
}

#[test]
fn a_plan_says_that_one_more_roll_is_due_and_lists_only_what_the_file_changes() {
    for launcher in Launcher::ALL {
        let mut file = File::new(launcher, true, false);
        file.edit(Edit::Fix(Fix::Package));
        let mut group = Group::new(file, 2);
        group.file.edit(Edit::Upgrade);
        let text = group.run(Command::Plan, 4).text;
        assert!(text.contains("it needs one more roll before"), "{text}");
        assert!(!text.contains("jq"), "{text}");
        if launcher.is_rolled() {
            group.file.edit(Edit::Fix(Fix::Service));
            let text = group.run(Command::Plan, 4).text;
            assert!(text.contains("package jq removed (live)"), "{text}");
            assert!(text.contains("service chronyd"), "{text}");
        }
    }
}

#[test]
fn a_rollback_that_is_taken_up_again_still_says_what_it_cannot_undo() {
    let mut group = Group::upgraded(Launcher::Managed, 2);
    group.file.edit(Edit::Fix(Fix::Package));
    group.run(Command::Push, 0);
    let fault = Some(Fault::InterruptedAt(2));
    assert!(commands::run(&mut group.account, &group.file, Command::Rollback, fault).is_cut_off);
    assert_eq!(group.run(Command::Rollback, 0).irreversible, ["jq"]);
}

#[test]
fn a_template_version_that_pins_a_live_script_is_named_although_it_has_no_node() {
    let script = |text, is_live| Edit::Script(Some(Script { text, is_live }));
    let mut group = Group::upgraded(Launcher::Template, 2);
    group.file.edit(script(1, false));
    group.run(Command::Ship, 0);
    group.file.edit(script(2, true));
    let outcome = group.run(Command::Push, 4);
    assert_eq!(named(&outcome, Why::PinnedContent), [None]);
}

#[test]
fn a_hold_outlasts_the_upgrade() {
    for launcher in Launcher::ALL {
        let mut group = Group::new(File::new(launcher, true, false), 2);
        group.file.edit(Edit::Content(Content::B));
        group.run(Command::Push, 0);
        group.run(Command::Rollback, 0);
        group.file.edit(Edit::Upgrade);
        for command in [Command::Push, Command::Ship, Command::Push] {
            let outcome = commands::run(&mut group.account, &group.file, command, None);
            assert!(outcome.is_held, "{launcher:?}: {outcome:?}");
            assert_eq!(group.account.new_node().unwrap().content, Content::A);
        }
        assert!(
            group
                .file
                .has_base(group.account.new_node().unwrap().base.manifest())
        );
    }
}
