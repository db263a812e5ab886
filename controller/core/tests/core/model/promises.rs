//! What must hold after each command, by the test's own books and never by the controller's.
//!
//! 1. Exit status 0 means that every node in scope runs what was asked.
//! 2. A node that is launched now passes the agent's verification, and gets only what has been proven.
//! 3. `rollback` would go to the last good release, and a hold still holds.
//! 4. Nothing of another owner's has changed, and no serving node has ended undrained.
//! 5. `diff` and `plan` agree on what rolls.
//! 6. An exposed node is named, and so is whatever an update does that cannot be undone.

use nodeprep_core::{diff, plan::Why};
use nodeprep_manifest::{LiveSection, update};

use super::{
    Coverage, Mishap, Turn,
    account::{Account, Fault, Object},
    commands::{self, Command, Outcome},
    file::{Content, Edit, File, Fix, GROUP, Launcher, MODULE, Script, Settings},
    machine::Machine,
};

/// Each of these must come up often enough for the test to mean something.
pub const CASES: [&str; 15] = [
    "a command passed, with nodes to check",
    "a command was cut off",
    "a bad update was stopped",
    "a new node joined after a change of keys",
    "a new node joined after the store was mended",
    "a rollback went to an earlier update",
    "a rollback went to an earlier version",
    "a hold was kept",
    "another owner was refused",
    "diff and plan agreed on a roll",
    "diff and plan agreed on no roll",
    "an exposed node was named",
    "only exposed nodes had run it",
    "a node that pins live content was named",
    "what cannot be undone was named",
];

type Verdict = Result<(), String>;

macro_rules! ensure {
    ($holds:expr, $($message:tt)+) => {
        if !$holds {
            return Err(format!($($message)+));
        }
    };
}

/// What a group ships, as a node shows it.
#[derive(Debug, Clone, PartialEq)]
struct Release {
    /// Its template's version. Karpenter's export is told by what it launches.
    user_data: String,
    content: Content,
    fix: Fix,
    script: Option<Script>,
}

impl Release {
    fn of(machine: &Machine) -> Self {
        let version = &machine.launch.template.version;
        Self {
            user_data: match version.is_empty() {
                true => format!(
                    "{} {} {} {:?} {:?}",
                    machine.base.digest().short(),
                    machine.launch.image,
                    machine.launch.has_tag,
                    machine.launch.labels,
                    update::ids(&machine.launch.contents.keys)
                ),
                false => version.clone(),
            },
            content: machine.content,
            fix: machine.fix(),
            script: machine.script(),
        }
    }
}

/// Whether a node has what the file has live in the newer sections, be that live or pinned for the node.
fn has_live_settings(node: &Machine, file: &File) -> Verdict {
    let Settings { fix, script, .. } = file.settings;
    if !file.is_fix_live() {
        return Ok(());
    }
    ensure!(node.fix() == fix, "{} has {:?}", node.name, node.fix());
    let has_script = match (script, node.script()) {
        (Some(wanted), found) => !wanted.is_live || found.is_some_and(|it| it.text == wanted.text),
        (None, found) => found.is_none_or(|it| !it.is_live),
    };
    ensure!(has_script, "{} has {:?}", node.name, node.script());
    Ok(())
}

/// A rollback, and the file as it was then.
#[derive(Debug, Clone)]
struct Hold {
    settings: Settings,
    left: Release,
}

pub struct Story {
    account: Account,
    file: File,
    /// The releases that have served well, oldest first. It is emptied when the books cannot tell.
    good: Vec<Release>,
    /// Whether a rollout away from the last of those has begun, and has not ended.
    is_unsettled: bool,
    /// Whether a rollback from the last of those was cut off.
    is_returning: bool,
    /// Whether the group has the update of an `apply` whose roll failed. That goes back with the roll, and is no release.
    is_half_shipped: bool,
    hold: Option<Hold>,
    has_rolled_back: bool,
    /// The file that everything was last seen to match.
    converged: Option<File>,
    /// Whether the store has lost an object that no command has had the chance to put back.
    is_store_broken: bool,
    /// Whether it has ever lost one, or a key has been given up. Either may take away the way back.
    may_refuse: bool,
    /// Only the ledger says which of Karpenter's exports an update came after.
    has_lost_ledger: bool,
    pub coverage: Coverage,
}

impl Story {
    pub fn new(file: File) -> Self {
        let mut account = Account::new(file.launcher);
        let outcome = commands::run(&mut account, &file, Command::Ship, None);
        assert_eq!(outcome.status, 0, "{}", outcome.error);
        account.proven.insert(file.settings.content);
        Self {
            good: vec![Release::of(&account.new_node().unwrap())],
            converged: Some(file.clone()),
            account,
            file,
            is_unsettled: false,
            is_returning: false,
            is_half_shipped: false,
            hold: None,
            has_rolled_back: false,
            is_store_broken: false,
            may_refuse: false,
            has_lost_ledger: false,
            coverage: Coverage::new(),
        }
    }

    fn count(&mut self, case: &'static str) {
        assert!(CASES.contains(&case));
        *self.coverage.entry(case).or_default() += 1;
    }

    pub fn play(&mut self, turn: &Turn) -> Verdict {
        if let Some(mishap) = turn.mishap {
            self.suffer(mishap);
        }
        for edit in &turn.edits {
            self.edit(*edit);
        }
        let status = self.command(turn.command, turn.fault)?;
        if status != 0 && turn.is_retried {
            self.command(turn.command, None)?;
        }
        Ok(())
    }

    pub fn suffer(&mut self, mishap: Mishap) {
        let account = &mut self.account;
        match mishap {
            Mishap::ScaleTo(size) => account.scale_to(size),
            Mishap::NodeIsLost => {
                let worst = account.machines.iter().position(|it| !it.is_ready());
                if !account.machines.is_empty() {
                    account.machines.remove(worst.unwrap_or(0));
                }
            }
            Mishap::NodeStopsAnswering => {
                if let Some(machine) = account.machines.first_mut() {
                    machine.is_answering = false;
                }
            }
            Mishap::NodesAnswerAgain => {
                for machine in &mut account.machines {
                    machine.is_answering = true;
                }
            }
            Mishap::ModuleIsUsed(nodes) => {
                for machine in account.machines.iter_mut().take(nodes) {
                    machine.uses_module |= machine.fix() != Fix::Block;
                }
            }
            Mishap::ModuleIsFree => {
                for machine in &mut account.machines {
                    machine.uses_module = false;
                }
            }
            Mishap::StoreLoses(object) => {
                if account.lose(object) {
                    self.is_store_broken |= matches!(object, Object::Latest | Object::Agent);
                    self.may_refuse = true;
                    self.converged = None;
                    if object == Object::Ledger {
                        self.has_lost_ledger = true;
                        self.forget();
                        self.hold = None;
                    }
                }
            }
        }
        self.account.settle();
    }

    pub fn edit(&mut self, edit: Edit) {
        let keys = self.file.keys.clone();
        self.file.edit(edit);
        let new = &self.file.keys;
        let is_kept = |key: &usize| new.trust.contains(key) || new.retired.contains(key);
        let has_lost_key = !keys.trust.iter().all(is_kept);
        self.may_refuse |= has_lost_key;
        let is_changed = |hold: &Hold| hold.settings != self.file.settings || has_lost_key;
        self.hold.take_if(|hold| is_changed(hold));
    }

    fn forget(&mut self) {
        self.good.clear();
        self.is_returning = false;
    }

    fn is_ship(command: Command) -> bool {
        matches!(
            command,
            Command::Ship | Command::ShipAgain | Command::ShipSlowly
        )
    }

    /// Whether a user could run it. New user data that another tool rolls out is that tool's to prove.
    fn is_possible(&mut self, command: Command) -> bool {
        let File {
            launcher,
            is_live,
            settings,
            ..
        } = self.file;
        match command {
            Command::OfAnotherOwner(command) => {
                let is_claimed = self.account.objects.iter().any(|(_, file)| {
                    String::from_utf8_lossy(file).contains("\"owner\": \"platform\"")
                });
                let has_owner = launcher != Launcher::Karpenter || is_claimed;
                has_owner && (is_live || Self::is_ship(*command))
            }
            Command::Push
            | Command::PushWith(_)
            | Command::PushSecrets
            | Command::PushWithoutRollback => is_live,
            Command::Rollback => is_live || launcher != Launcher::Karpenter,
            Command::Plan => true,
            _ if launcher.is_rolled() => true,
            _ => {
                let is_present = |it: &Machine| self.file.has_base(it.base.manifest());
                let has_same_base = self.account.new_node().is_ok_and(|it| is_present(&it));
                let keeps_user_data = is_live && has_same_base && !self.may_refuse;
                // `publish` gives even new user data only the live content that has been proven.
                let keeps_content = keeps_user_data
                    || (is_live && launcher == Launcher::Karpenter && !self.may_refuse);
                if !keeps_content && settings.content.is_good() {
                    self.account.proven.insert(settings.content);
                }
                if !keeps_content || !self.file.is_fix_live() {
                    self.account.proven_fixes.insert(settings.fix);
                }
                keeps_content || settings.content.is_good()
            }
        }
    }

    fn command(&mut self, command: Command, fault: Option<Fault>) -> Result<u8, String> {
        if !self.is_possible(command) {
            return Ok(0);
        }
        if let Command::OfAnotherOwner(command) = command {
            return self.another_owner_changes_nothing(*command).map(|()| 0);
        }
        let before = self.account.clone();
        let outcome = commands::run(&mut self.account, &self.file, command, fault);
        let about = |what: String| format!("{command:?}, which ended as {outcome:?}: {what}");
        if outcome.status == 0 {
            self.nodes_are_as_asked(command, &outcome, &before)
                .map_err(about)?;
        }
        ensure!(outcome.surprises.is_empty(), "{}", about(String::new()));
        self.diff_agrees(command, &outcome).map_err(about)?;
        self.limits_are_named(command, &outcome, &before)
            .map_err(about)?;
        self.keep_books(command, &outcome, &before).map_err(about)?;

        // The agents go on by themselves.
        self.account.pass_time();
        self.account.pass_time();
        self.account.settle();
        self.new_node_is_sound(command, &outcome).map_err(about)?;
        self.rollback_would_be_right().map_err(about)?;
        Ok(outcome.status)
    }

    /// Promise 1.
    fn nodes_are_as_asked(
        &mut self,
        command: Command,
        outcome: &Outcome,
        before: &Account,
    ) -> Verdict {
        let file = &self.file;
        ensure!(
            !outcome.is_held || self.has_rolled_back,
            "it is held for no rollback"
        );
        let is_karpenter = file.launcher == Launcher::Karpenter;
        if command == Command::ShipSlowly || (Self::is_ship(command) && is_karpenter) {
            return Ok(());
        }
        let is_whole = Self::is_ship(command) || command == Command::Plan;
        let new_node = match self.account.new_node() {
            Ok(node) => node,
            Err(_) if self.is_store_broken && !is_whole => return Ok(()),
            Err(why) => return Err(format!("a new node cannot join: {why}")),
        };
        // Nobody but whoever launched them replaces the nodes of a template.
        let is_in_scope = |node: &&Machine| {
            let has_base = node.base.digest() == new_node.base.digest();
            file.launcher != Launcher::Template
                || !(is_whole || command == Command::Rollback)
                || (file.is_live && has_base)
        };
        for node in self
            .account
            .serving()
            .filter(is_in_scope)
            .chain([&new_node])
        {
            let name = &node.name;
            ensure!(
                !node.has_open_request(),
                "{name} is still asked for an update"
            );
            if command == Command::Rollback || outcome.is_held {
                ensure!(
                    node.content == new_node.content,
                    "{name} has {:?}",
                    node.content
                );
            } else {
                ensure!(
                    node.content == file.settings.content,
                    "{name} has {:?}",
                    node.content
                );
            }
            ensure!(!node.is_exposed(), "{name} is exposed");
            if command != Command::Rollback && !outcome.is_held {
                has_live_settings(node, file)?;
            }
            if file.is_live {
                let has_keys = update::ids(&node.trust.keys) == update::ids(&file.trust());
                ensure!(has_keys, "{name} trusts other keys");
            }
            let owns_user_data = file.launcher != Launcher::Template || node.name == new_node.name;
            if is_whole && !outcome.is_held && owns_user_data {
                let has_image =
                    (node.launch.image == "ami-0000000c") == file.settings.has_other_image;
                let has_base = file.has_base(node.base.manifest());
                let has_tag = node.launch.has_tag == file.settings.has_tag;
                ensure!(
                    has_image && has_base && has_tag,
                    "{name} has other user data"
                );
            }
            if command == Command::PushSecrets {
                let was = before.machines.iter().find(|it| it.name == *name);
                ensure!(
                    was.is_none_or(|was| was.update < node.update),
                    "{name} has old secrets"
                );
            }
        }
        if self.account.serving().next().is_some() {
            self.count("a command passed, with nodes to check");
        }
        Ok(())
    }

    /// Promise 2, and the hold of promise 3.
    fn new_node_is_sound(&mut self, command: Command, outcome: &Outcome) -> Verdict {
        let was_broken = self.is_store_broken;
        if Self::is_ship(command)
            && outcome.status == 0
            && !outcome.is_held
            && command != Command::ShipSlowly
        {
            self.is_store_broken = false;
        }
        let node = match self.account.new_node() {
            Ok(node) => node,
            Err(_) if self.is_store_broken => return Ok(()),
            Err(why) => return Err(format!("a new node cannot join: {why}")),
        };
        self.is_store_broken = false;
        if was_broken {
            self.count("a new node joined after the store was mended");
        }
        if self.file.keys.signer > 0 && self.file.is_live {
            self.count("a new node joined after a change of keys");
        }
        let is_proven = self.account.proven.contains(&node.content);
        ensure!(
            is_proven,
            "a new node gets {:?}, which nothing has proven",
            node.content
        );
        let is_fix_live = node.base.manifest().is_live(LiveSection::Modules);
        ensure!(
            !is_fix_live || self.account.proven_fixes.contains(&node.fix()),
            "a new node gets {:?}, which only exposed nodes have run, if any",
            node.fix()
        );
        if let Some(hold) = &self.hold {
            ensure!(Release::of(&node) != hold.left, "{:?} is back", hold.left);
            if outcome.is_held && command != Command::Plan {
                self.count("a hold was kept");
            }
        }
        Ok(())
    }

    /// Where a rollback may go now, if the books can tell.
    fn ways_back(&self, account: &Account) -> Vec<Release> {
        let (top, below) = match &self.good[..] {
            [] => return Vec::new(),
            [top] => (top, None),
            [.., below, top] => (top, Some(below)),
        };
        let is_touched = |it: &Machine| Release::of(it) != *top || it.has_open_request();
        match below {
            _ if self.is_unsettled && account.serving().any(is_touched) => vec![top.clone()],
            // Nothing on the nodes shows whether it had written its intent down.
            Some(below) if self.is_unsettled => vec![top.clone(), below.clone()],
            Some(below) => vec![below.clone()],
            None => Vec::new(),
        }
    }

    /// Promise 3, on a copy of the account.
    fn rollback_would_be_right(&mut self) -> Verdict {
        let ways = self.ways_back(&self.account);
        if ways.is_empty() || !self.is_possible(Command::Rollback) {
            return Ok(());
        }
        let mut copy = self.account.clone();
        let outcome = commands::run(&mut copy, &self.file, Command::Rollback, None);
        let top = self.good.last().unwrap();
        let needs_other_user_data = ways.iter().any(|it| it.user_data != top.user_data);
        let is_others = self.file.launcher == Launcher::Karpenter && needs_other_user_data;
        if is_others && self.has_lost_ledger {
            return Ok(());
        }
        if outcome.is_refused {
            let is_first = self.good.len() == 1;
            let has_untrusted_signer = self.file.keys.signer > 0;
            ensure!(
                self.may_refuse || is_others || is_first || has_untrusted_signer,
                "a rollback to {ways:?} would be refused: {}",
                outcome.error
            );
            return Ok(());
        }
        let Ok(node) = copy.new_node() else {
            ensure!(
                self.is_store_broken,
                "after a rollback no node could join: {outcome:?}"
            );
            return Ok(());
        };
        let reached = Release::of(&node);
        ensure!(
            ways.contains(&reached),
            "a rollback would go to {reached:?}, not {ways:?}: {outcome:?}"
        );
        if reached.user_data != top.user_data {
            self.count("a rollback went to an earlier version");
        } else if reached != *top {
            self.count("a rollback went to an earlier update");
        }
        Ok(())
    }

    /// Promise 4.
    fn another_owner_changes_nothing(&mut self, command: Command) -> Verdict {
        let mut file = self.file.clone();
        file.owner = "data";
        let before = self.account.clone();
        let outcome = commands::run(&mut self.account, &file, command, None);
        let after = &self.account;
        let is_same = before.objects == after.objects
            && before.world.owned == after.world.owned
            && before.nodes() == after.nodes();
        ensure!(
            is_same && outcome.status == 2,
            "another owner's {command:?}: {outcome:?}"
        );
        self.count("another owner was refused");
        Ok(())
    }

    /// Promise 5.
    fn diff_agrees(&mut self, command: Command, outcome: &Outcome) -> Verdict {
        let Some(old) = self.converged.as_ref().filter(|_| command == Command::Ship) else {
            return Ok(());
        };
        if outcome.is_refused {
            return Ok(());
        }
        let found = diff::fleets(Some(&old.fleet()), &self.file.fleet(), &[]).unwrap();
        let is_synced = self.file.launcher != Launcher::Karpenter || outcome.status == 0;
        if is_synced && found.groups.iter().all(|group| group.certain) {
            let rolls = found.groups_rolled == [GROUP];
            ensure!(rolls == outcome.rolls, "diff says that it rolls: {rolls}");
            self.count(match rolls {
                true => "diff and plan agreed on a roll",
                false => "diff and plan agreed on no roll",
            });
        }
        Ok(())
    }

    /// Promise 6.
    fn limits_are_named(
        &mut self,
        command: Command,
        outcome: &Outcome,
        before: &Account,
    ) -> Verdict {
        let is_push = matches!(command, Command::Push | Command::PushWith(_));
        let mut cases = Vec::new();
        for node in self.account.serving() {
            let name = &node.name;
            let named = |why: Why| {
                let mut all = outcome.unreached.iter();
                all.find(|it| it.why == why && it.node.as_ref() == Some(name))
            };
            if is_push && outcome.status == 4 {
                let modules = named(Why::StillExposed).map(|it| it.modules.concat());
                let is_named = modules.as_deref() == Some(MODULE);
                ensure!(is_named == node.is_exposed(), "{name} is named: {is_named}");
                if is_named {
                    cases.push("an exposed node was named");
                }
                if named(Why::PinnedContent).is_some() && !outcome.is_held {
                    let lacks_some = has_live_settings(node, &self.file).is_err();
                    ensure!(lacks_some || !node.is_ready(), "{name} lacks nothing");
                    cases.push("a node that pins live content was named");
                }
            }
            let Some(was) = before.machines.iter().find(|it| it.name == *name) else {
                continue;
            };
            let is_pinned_now = self.file.settings.script.is_some_and(|it| !it.is_live);
            // Only a node that had the last good update shows what this command's does.
            let had_good = before.new_node().is_ok_and(|it| it.update == was.update);
            if !had_good || was.has_open_request() || outcome.rolls || self.may_refuse {
                continue;
            }
            if is_push
                && is_pinned_now
                && !outcome.is_held
                && outcome.status == 0
                && !self.is_unsettled
            {
                ensure!(node.script() == was.script(), "{name} has lost its script");
            }
            let has_changed = |fix| (was.fix() == fix) != (node.fix() == fix);
            for (what, is_changed) in [
                ("jq", has_changed(Fix::Package)),
                ("sensor", has_changed(Fix::PackageFile)),
                ("fix", was.script() != node.script()),
            ] {
                if is_changed {
                    let is_named = outcome.irreversible.iter().any(|it| it == what);
                    ensure!(is_named, "{what} has changed on {name} without a word");
                    cases.push("what cannot be undone was named");
                }
            }
        }
        if outcome.unreached.iter().any(|it| it.why == Why::Unproven) {
            cases.push("only exposed nodes had run it");
        }
        cases.sort_unstable();
        cases.dedup();
        for case in cases {
            self.count(case);
        }
        Ok(())
    }

    fn keep_books(&mut self, command: Command, outcome: &Outcome, before: &Account) -> Verdict {
        if outcome.is_cut_off {
            self.count("a command was cut off");
        }
        if command == Command::Plan || (outcome.is_refused && outcome.moves == 0) {
            return Ok(());
        }
        let is_whole = command == Command::Ship && outcome.status == 0 && !outcome.is_held;
        self.converged = is_whole.then(|| self.file.clone());
        if command == Command::ShipAgain {
            self.hold = None;
        }
        self.has_rolled_back |= command == Command::Rollback;
        let Ok(now) = self.account.new_node().as_ref().map(Release::of) else {
            self.forget();
            return Ok(());
        };
        let has_ended = outcome.moves_ended == outcome.moves;
        if command == Command::Rollback {
            self.book_rollback(outcome, before, now);
            return Ok(());
        }
        if !self.file.settings.content.is_good() && outcome.status == 1 && !outcome.is_cut_off {
            self.count("a bad update was stopped");
        }
        let is_partial = !has_ended && (outcome.moves_ended > 0 || outcome.has_silent_move);
        let is_slow = command == Command::ShipSlowly;
        if self.is_returning || is_partial || is_slow {
            self.forget();
        }
        if outcome.moves > 0 {
            self.is_half_shipped = is_partial && outcome.rolls;
        } else if self.is_half_shipped {
            return Ok(());
        }
        let is_uniform = self
            .account
            .serving()
            .all(|it| Release::of(it) == now && !it.has_open_request());
        let is_publish = Self::is_ship(command) && self.file.launcher == Launcher::Karpenter;
        if !has_ended {
            let is_undone = !outcome.is_cut_off && outcome.error.contains("it was rolled back");
            self.is_unsettled = !is_undone;
        } else if outcome.status != 1 && is_uniform && !(is_publish && self.is_unsettled) {
            self.is_unsettled = false;
            if self.good.last() != Some(&now) {
                self.good.push(now);
            }
        } else if self.good.last() != Some(&now) || outcome.moves > 0 {
            self.forget();
        }
        Ok(())
    }

    fn book_rollback(&mut self, outcome: &Outcome, before: &Account, now: Release) {
        let lags = |it: &Machine| {
            let release = Release::of(it);
            !it.is_ready() && release.user_data == now.user_data && release != now
        };
        if outcome.moves_ended < outcome.moves || self.account.serving().any(lags) {
            // The books stay as they are, so running it again must lead where it would have.
            self.is_returning = true;
            if self.is_unsettled || (outcome.moves > 1 && outcome.moves_ended > 0) {
                self.forget();
            }
            return;
        }
        match self.good.iter().rposition(|it| *it == now) {
            Some(place) if !self.ways_back(before).is_empty() => self.good.truncate(place + 1),
            _ => self.good.clear(),
        }
        self.is_unsettled = false;
        self.is_returning = false;
        // The file describes what was left if that is where it had taken the group.
        let left = before.new_node().ok().filter(|node| {
            let settings = self.file.settings;
            let has_user_data = self.file.has_base(node.base.manifest())
                && node.launch.has_tag == settings.has_tag
                && (node.launch.image == "ami-0000000c") == settings.has_other_image;
            let is_live_change = Release::of(node).user_data == now.user_data;
            let has_content =
                node.content == settings.content && has_live_settings(node, &self.file).is_ok();
            has_content && (has_user_data || is_live_change)
        });
        if let Some(left) = left.as_ref().map(Release::of).filter(|left| *left != now) {
            self.hold = Some(Hold {
                settings: self.file.settings,
                left,
            });
        }
    }
}
