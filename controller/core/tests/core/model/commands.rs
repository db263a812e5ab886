//! Runs a command on the model: plans it with the controller's own code, and carries the plan out call by call.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
};

use nodeprep_core::{
    Error, Result, export,
    export::ObjectKind,
    fleet::{Fleet, Group},
    inventory::Host,
    model::{Tags, TemplateRef, ec2::Instance, kubernetes::Declared},
    plan::{
        Growth, How, NewVersion, NoWayBack, Op, Plan, Roll, Unreached, Verb, canary_key, show,
        stored::Item,
    },
    planner::{self, Flags, Goal, Request, progress},
    release::{BuildInputs, Draft},
    rollout::{
        course::{self, Rollout, Stop},
        ports::Store,
        publication, push,
    },
    updates,
    world::{
        World,
        exported::{Exported, Seen},
        journal::{Journal, ROLL_TAG, Stage},
        version,
    },
};
use nodeprep_manifest::Problem;

use super::{
    account::{Account, Calls, Fault, Synced},
    file::{File, GROUP, Launcher},
    machine::{Launch, Machine},
};
use crate::{account::at_once, operations::Run};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Command {
    /// `apply`; for Karpenter, `export`, `publish` and a sync.
    Ship,
    /// With `--again`; for Karpenter, into a fresh folder.
    ShipAgain,
    /// With `--no-roll`; Karpenter replaces only one node.
    ShipSlowly,
    Push,
    PushWith(Growth),
    PushSecrets,
    PushWithoutRollback,
    Rollback,
    Plan,
    OfAnotherOwner(&'static Self),
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub status: u8,
    pub error: String,
    pub is_cut_off: bool,
    /// Whether it was stopped before its first write.
    pub is_refused: bool,
    pub is_held: bool,
    /// Whether its plan replaces the group's nodes, or Karpenter does.
    pub rolls: bool,
    /// Of the steps that give the group another release, how many were planned and how many have ended well.
    pub moves: usize,
    pub moves_ended: usize,
    /// Whether one of those involves no running node, and so cannot be told from the nodes.
    pub has_silent_move: bool,
    pub surprises: Vec<String>,
    pub unreached: Vec<Unreached>,
    /// The names of what its plan says cannot be undone.
    pub irreversible: Vec<String>,
    /// What `plan` prints.
    pub text: String,
}

struct Session<'a> {
    calls: Calls<'a>,
    fleet: Fleet,
    inputs: BuildInputs,
    outcome: RefCell<Outcome>,
}

pub fn run(account: &mut Account, file: &File, command: Command, fault: Option<Fault>) -> Outcome {
    let fleet = file.fleet();
    let inputs = BuildInputs {
        cluster: (fleet.cluster).completed(&account.world.region, &account.world.cluster),
        signer: file.signer().public(),
        trust: file.trust(),
        ..crate::account::example_inputs(&fleet)
    };
    let session = Session {
        calls: Calls {
            account: RefCell::new(account),
            key: file.signer(),
            fault: Cell::new(fault),
        },
        fleet,
        inputs,
        outcome: RefCell::default(),
    };
    let result = at_once(session.command(file.launcher, command));
    let is_cut_off = result.is_err() && session.calls.is_cut_off();
    let mut outcome = session.outcome.take();
    outcome.is_cut_off = is_cut_off;
    match result {
        Ok(status) => outcome.status = status,
        Err(error) => {
            outcome.status = error.exit_status();
            outcome.error = error.to_string();
        }
    }
    outcome
}

impl Session<'_> {
    fn group(&self) -> &Group {
        &self.fleet.groups[0]
    }

    async fn command(&self, launcher: Launcher, command: Command) -> Result<u8> {
        let flags = Flags {
            again: command == Command::ShipAgain && launcher != Launcher::Karpenter,
            no_roll: command == Command::ShipSlowly && launcher != Launcher::Karpenter,
            no_rollback: command == Command::PushWithoutRollback,
            secrets: command == Command::PushSecrets,
            waves: match command {
                Command::PushWith(growth) => growth,
                _ => Growth::default(),
            },
            ..Flags::default()
        };
        match command {
            Command::Ship | Command::ShipAgain | Command::ShipSlowly => {
                if launcher == Launcher::Karpenter {
                    return self.ship_to_karpenter(command).await;
                }
                self.converge(Goal::Apply, flags).await
            }
            Command::Push
            | Command::PushWith(_)
            | Command::PushSecrets
            | Command::PushWithoutRollback => self.converge(Goal::Push, flags).await,
            Command::Rollback => {
                let (to, trust) = (None, &self.inputs.trust[..]);
                self.converge(Goal::Rollback { to, trust }, flags).await
            }
            Command::Plan => {
                let mut plan = self.plan(Goal::Apply, flags).await?;
                plan.exported = self.progress().await?;
                plan.include_exported_nodes();
                self.outcome.borrow_mut().text = show::text(&self.observe(), &plan);
                Ok(if plan.is_current() { 0 } else { 4 })
            }
            Command::OfAnotherOwner(_) => unreachable!("that is another file"),
        }
    }

    fn observe(&self) -> World {
        let account = self.calls.account.borrow();
        let mut world = account.world.clone();
        world.kubernetes.as_mut().unwrap().nodes = account.nodes();
        let synced = account.synced.iter();
        world.exported.node_pools = Seen::Found(synced.clone().map(|it| it.pool.clone()).collect());
        world.exported.ec2_node_classes = Seen::Found(synced.map(|it| it.class.clone()).collect());
        world
    }

    async fn plan(&self, goal: Goal<'_>, flags: Flags) -> Result<Plan> {
        let mut world = self.observe();
        let provable = planner::provable(&self.fleet, self.group());
        let is_in_scope = self.group().is_applied() || !matches!(goal, Goal::Apply);
        let groups = [self.group()];
        let request = Request {
            fleet: &self.fleet,
            groups: if is_in_scope { &groups } else { &[] },
            provable: &[&provable],
            scope: &[],
            adopt: &[],
            leave_out: &[],
            inputs: Some(&self.inputs),
            destroys: false,
            flags,
            now: self.calls.now(),
        };
        self.outcome.borrow_mut().is_refused = true;
        loop {
            let plan = planner::plan(&world, request, goal)?;
            if plan.awaits_store() {
                for question in plan.questions.keys() {
                    let read = async |place: &_| self.calls.read(place).await;
                    world.store.extend(updates::answer(question, read).await?);
                }
            } else if plan.problems.is_empty() {
                assert_eq!(plan.blocker, None);
                self.outcome.borrow_mut().is_refused = false;
                return Ok(plan);
            } else {
                return Err(Error::Checks(plan.problems));
            }
        }
    }

    async fn converge(&self, goal: Goal<'_>, flags: Flags) -> Result<u8> {
        let mut plan = self.plan(goal, flags).await?;
        if plan.must_wait() {
            plan.changes.retain(|change| change.action == Verb::Wait);
            self.carry_out(&mut plan).await?;
            plan = self.plan(goal, flags).await?;
        }
        let irreversible = plan.irreversible.iter().map(|it| it.what.name.clone());
        self.outcome.borrow_mut().irreversible = irreversible.collect();
        self.carry_out(&mut plan).await?;
        self.outcome.borrow_mut().unreached = plan.unreached.iter().cloned().collect();
        Ok(if plan.falls_short(goal) { 4 } else { 0 })
    }

    async fn carry_out(&self, plan: &mut Plan) -> Result<()> {
        let changes = std::mem::take(&mut plan.changes);
        for change in changes.iter().filter(|it| it.action != Verb::Prove) {
            let outcome = &mut *self.outcome.borrow_mut();
            outcome.is_held = !plan.held.is_empty();
            outcome.rolls |= change.ops.iter().any(Op::brings_new_nodes);
            outcome.moves += change.ops.iter().filter(|op| is_move(op)).count();
            outcome.has_silent_move |= change.ops.iter().any(|op| match op {
                Op::Push(push) => push.waves.is_none(),
                _ => matches!(op, Op::SetDefaultVersion),
            });
        }
        self.outcome.borrow_mut().is_held = !plan.held.is_empty();
        let target = |key: &str| plan.targets.get(key).map(|it| it.template.clone());
        let mut own = target(GROUP).unwrap_or_default();
        let mut canary = target(&canary_key(GROUP)).unwrap_or_default();
        let mut drained = Vec::new();
        for change in &changes {
            let template = match change.action {
                Verb::Prove => &mut canary,
                _ => &mut own,
            };
            for op in &change.ops {
                let result = self.perform(op, template, &mut drained, plan).await;
                if result.is_err() && !self.calls.is_cut_off() {
                    self.perform(&Op::RemoveCanary, template, &mut drained, plan)
                        .await?;
                }
                result?;
                self.outcome.borrow_mut().moves_ended +=
                    usize::from(change.action != Verb::Prove && is_move(op));
            }
        }
        plan.changes = changes;
        Ok(())
    }

    async fn perform(
        &self,
        op: &Op,
        template: &mut TemplateRef,
        drained: &mut Vec<nodeprep_core::model::GroupRef>,
        plan: &mut Plan,
    ) -> Result<()> {
        let calls = &self.calls;
        match op {
            Op::Upload(place, Item::Agent(name, _)) => calls.write(place, name.as_bytes()).await,
            Op::Restore(place, file) => calls.write(place, file.as_bytes()).await,
            Op::Push(planned) => match &planned.waves {
                None => publication::publish(calls, planned).await,
                Some(waves) => {
                    let unreached = push::run(calls, calls, planned, waves).await?;
                    plan.unreached.extend(unreached);
                    Ok(())
                }
            },
            Op::Judge(_) => {
                let account = calls.account.borrow();
                if !account
                    .machines
                    .iter()
                    .any(|it| it.is_canary() && it.is_ready())
                {
                    return Err(Error::failed("the canary did not become Ready", ""));
                }
                drop(account);
                Ok(calls.run_judge(Machine::is_canary)?)
            }
            Op::BeginRoll(roll) => write_journal(calls, Some(roll.towards(template))),
            Op::ForgetRoll => write_journal(calls, None),
            Op::Roll(roll) => {
                let mut rolling = Rolling {
                    calls,
                    planned: roll,
                    template: template.id.clone(),
                    journal: roll.towards(template),
                };
                course::run(&mut rolling).await
            }
            _ => {
                calls.call()?;
                let account = &mut **calls.account.borrow_mut();
                let mut run = Run::new(&mut account.world, calls.key);
                run.drained = std::mem::take(drained);
                run.perform(op, GROUP, template);
                *drained = run.drained;
                self.outcome.borrow_mut().surprises.extend(run.surprises);
                if let Op::NewVersion(wanted) = op {
                    let launch = self.launch(wanted, template);
                    let key = (template.id.clone(), template.version.clone());
                    account.launches.insert(key, launch.into());
                    let owned = account.world.owned.get_mut(GROUP).unwrap();
                    for version in &mut owned.versions {
                        version.created.get_or_insert(account.now.unix_timestamp());
                    }
                }
                account.settle();
                Ok(())
            }
        }
    }

    fn launch(&self, wanted: &NewVersion, template: &TemplateRef) -> Launch {
        let fields = version::fields(&wanted.data);
        Launch {
            template: template.clone(),
            contents: wanted.draft.sign(self.calls.key).unwrap().contents,
            image: fields["ImageId"].clone(),
            has_tag: fields.keys().any(|path| path.contains("Tags[cost]")),
            labels: Tags::new(),
        }
    }

    /// What a pipeline does: `export`, `publish`, and if both have passed, the sync.
    async fn ship_to_karpenter(&self, command: Command) -> Result<u8> {
        let shipped = export::shipped(&self.fleet, self.group()).unwrap();
        let mut draft = Draft::new(&self.inputs, &shipped).unwrap();
        let folder = self.calls.account.borrow().exported.clone();
        let kept = folder
            .filter(|_| command != Command::ShipAgain)
            .and_then(|earlier| {
                let json = earlier.envelope.to_json();
                let keys = earlier.contents.keys;
                draft.keep_keys(json.as_bytes(), keys, &self.inputs, &self.fleet.retired)
            });
        let release = match kept {
            Some(envelope) => draft.wrap(envelope).unwrap(),
            None => draft.sign(self.calls.key).unwrap(),
        };
        let status = self.converge(Goal::Publish, Flags::default()).await?;
        if status != 0 {
            return Ok(status);
        }

        let objects = export::objects(&self.fleet, self.group(), Some(release.clone())).unwrap();
        let declared = |kind: ObjectKind| {
            let object = objects.iter().find(|it| it.kind == kind).unwrap();
            object.fields["spec"].clone()
        };
        let (class, pool) = (
            declared(ObjectKind::Ec2NodeClass),
            declared(ObjectKind::NodePool),
        );
        let launch = Arc::new(Launch {
            template: TemplateRef::default(),
            contents: release.contents.clone(),
            image: class["amiSelectorTerms"][0]["id"].as_str().unwrap().into(),
            has_tag: class["tags"]["cost"].is_string(),
            labels: serde_json::from_value(pool["template"]["metadata"]["labels"].clone()).unwrap(),
        });
        let account = &mut **self.calls.account.borrow_mut();
        let mut budget = if command == Command::ShipSlowly {
            1
        } else {
            usize::MAX
        };
        if let Some(synced) = &account.synced {
            self.outcome.borrow_mut().rolls = has_drifted(&synced.launch, &launch);
        }
        account.machines.retain(|machine| {
            let is_replaced = budget > 0 && has_drifted(&machine.launch, &launch);
            budget -= usize::from(is_replaced);
            !is_replaced
        });
        let named = |name: &serde_json::Value, spec| Declared {
            name: name.as_str().unwrap().into(),
            spec,
            ..Declared::default()
        };
        account.exported = Some(release);
        account.synced = Some(Synced {
            launch,
            class: named(&pool["template"]["spec"]["nodeClassRef"]["name"], class),
            pool: named(&export::pool_name(GROUP).into(), pool.clone()),
        });
        account.settle();
        Ok(0)
    }

    /// With Karpenter's machines, if it has been given anything.
    fn observe_hosts(&self) -> Option<World> {
        let mut world = self.observe();
        let account = self.calls.account.borrow();
        let synced = account.synced.as_ref()?;
        let host = |machine: &Machine| {
            let mut node = machine.node();
            let pool = synced.pool.name.clone();
            node.labels.insert("karpenter.sh/nodepool".into(), pool);
            Host {
                instance: Some(Instance {
                    state: "running".into(),
                    image: machine.launch.image.clone(),
                    ..Instance::default()
                }),
                claim: Some(nodeprep_core::model::kubernetes::NodeClaim {
                    is_drifted: has_drifted(&machine.launch, &synced.launch),
                    labels: node.labels.clone(),
                    ..Default::default()
                }),
                node: Some(node),
            }
        };
        world.exported = Exported {
            hosts: Seen::Found(account.serving().map(host).collect()),
            sees_nodes: true,
            sees_claims: true,
            ..world.exported
        };
        Some(world)
    }

    /// What `plan` says of a group that Karpenter launches.
    async fn progress(&self) -> Result<Vec<nodeprep_core::plan::progress::Progress>> {
        let Some(mut world) = self.observe_hosts() else {
            return Ok(Vec::new());
        };
        let means = progress::Means {
            signer: Seen::Found(self.inputs.signer.clone()),
            agents: Seen::Found(self.inputs.agents.clone()),
            today: Some(self.calls.now().date()),
        };
        loop {
            let (all, questions) = progress::assess(&world, &self.fleet, &[self.group()], &means);
            if questions.is_empty() {
                return Ok(all);
            }
            for question in &questions {
                let read = async |place: &_| self.calls.read(place).await;
                world.store.extend(updates::answer(question, read).await?);
            }
        }
    }
}

/// Karpenter's rule, for all that the model's files can change: user data, tags and labels are hashed, and an image
/// that the class no longer selects is drift too.
fn has_drifted(old: &Launch, new: &Launch) -> bool {
    old.contents != new.contents
        || old.image != new.image
        || old.has_tag != new.has_tag
        || old.labels != new.labels
}

/// Whether it gives the group another release.
fn is_move(op: &Op) -> bool {
    match op {
        Op::Push(push) => push.channels.iter().any(|it| it.good.is_some()),
        _ => matches!(op, Op::SetDefaultVersion) || op.brings_new_nodes(),
    }
}

fn write_journal(calls: &Calls, journal: Option<Journal>) -> Result<()> {
    calls.call()?;
    let mut account = calls.account.borrow_mut();
    let owned = account.world.owned.get_mut(GROUP).unwrap();
    let tags = &mut owned.template.as_mut().unwrap().tags;
    match journal {
        Some(journal) => tags.insert(ROLL_TAG.into(), journal.to_string()),
        None => tags.remove(ROLL_TAG),
    };
    Ok(())
}

/// A roll, in which each old node is drained once its successor is Ready.
struct Rolling<'a, 'b> {
    calls: &'a Calls<'b>,
    planned: &'a Roll,
    template: String,
    journal: Journal,
}

impl Rollout for Rolling<'_, '_> {
    fn name(&self) -> String {
        self.planned.name(self.journal)
    }

    fn way_back(&self) -> Result<String, NoWayBack> {
        self.planned.way_back()
    }

    async fn enter(&mut self, stage: Stage) -> Result<()> {
        self.journal = self.journal.entering(stage);
        write_journal(self.calls, Some(self.journal))
    }

    async fn move_nodes(&mut self) -> Result<(), Stop> {
        let target = TemplateRef {
            id: self.template.clone(),
            version: self.journal.to.to_string(),
        };
        self.calls.call()?;
        self.point_at(&target);
        let group = Some(self.planned.group_ref());
        let is_old = |it: &Machine| it.group == group && it.launch.template != target;
        loop {
            self.calls.call()?;
            let account = &mut **self.calls.account.borrow_mut();
            let Some(old) = account.machines.iter().position(is_old) else {
                break;
            };
            let launch = account.launch_of(&target);
            let failed = |why: String| Stop::Nodes(Problem::new(why, ""));
            account.start(group.clone(), launch).map_err(failed)?;
            account.machines.remove(old);
            account.settle();
            if self.journal.stage == Stage::Rolling && self.calls.suffers(Fault::RollFails) {
                return Err(failed("a drain was blocked".into()));
            }
        }
        Ok(write_journal(self.calls, None)?)
    }

    fn warn(&self, _: &str) {}
}

impl Rolling<'_, '_> {
    fn point_at(&self, target: &TemplateRef) {
        let mut account = self.calls.account.borrow_mut();
        let owned = account.world.owned.get_mut(GROUP).unwrap();
        match &self.planned.how {
            How::Managed(_) => owned.node_groups[0].template = Some(target.clone()),
            How::SelfManaged(_) => owned.scaling_groups[0].launches.template = target.clone(),
        }
    }
}
