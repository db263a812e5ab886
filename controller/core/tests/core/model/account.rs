//! AWS, the store, Karpenter and the nodes, as they answer the controller's calls.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use nodeprep_core::{
    Error, Result,
    fleet::Judge,
    model::{
        GroupRef, TemplateRef,
        autoscaling::Member,
        ec2::Instance,
        kubernetes::{Declared, Node},
    },
    release::SignedUserData,
    rollout::{
        course::Stop,
        ports::{Nodes, Store, Wait, WaitStatus},
        trial::Departure,
    },
    updates::Witness,
    world::World,
};
use nodeprep_manifest::{Digest, Problem, envelope::Envelope, keys::SigningKey, store::Address};
use time::OffsetDateTime;

use super::{
    file::{Content, Fix, GROUP, Launcher},
    machine::{Launch, Machine, Objects},
};
use crate::account::{NOW, empty};

/// Something that goes wrong in one command.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The controller is killed before the call of this number.
    InterruptedAt(usize),
    /// The run of the judge with this number fails, whatever it is shown.
    JudgeFailsAt(usize),
    /// A roll fails after its first node, although its canary has passed.
    RollFails,
    /// EC2 takes back the first node that is asked for an update.
    SpotIsReclaimed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Object {
    Latest,
    NewestUpdate,
    Ledger,
    Agent,
}

impl Object {
    pub const ALL: [Self; 4] = [Self::Latest, Self::NewestUpdate, Self::Ledger, Self::Agent];
}

/// How time passes.
#[derive(Debug, Clone, Copy)]
pub struct Timing {
    /// Between two looks of the controller's.
    pub pause: Duration,
    /// From a request until the node has answered it.
    pub answer: Duration,
}

/// What Karpenter has been given.
#[derive(Debug, Clone)]
pub struct Synced {
    pub launch: Arc<Launch>,
    pub class: Declared,
    pub pool: Declared,
}

#[derive(Clone)]
pub struct Account {
    pub launcher: Launcher,
    /// Without nodes and without the store.
    pub world: World,
    pub objects: Objects,
    pub machines: Vec<Machine>,
    /// By template and version.
    pub launches: BTreeMap<(String, String), Arc<Launch>>,
    /// What the folder of the last export holds.
    pub exported: Option<SignedUserData>,
    pub synced: Option<Synced>,
    /// How many nodes there are to be, where no group of AWS's says so.
    pub unmanaged_size: usize,
    /// The contents that a node has run, Ready, in front of a judge that passed; or that nothing could have proven.
    pub proven: BTreeSet<Content>,
    /// The same of fixes, on a node that was not exposed.
    pub proven_fixes: BTreeSet<Fix>,
    /// How many nodes the judge was shown, each time.
    pub waves: Vec<usize>,
    pub timing: Timing,
    /// The instances that EC2 has taken back.
    reclaimed: BTreeSet<String>,
    launched: usize,
    pub now: OffsetDateTime,
}

impl Account {
    pub fn new(launcher: Launcher) -> Self {
        Self {
            launcher,
            world: empty(),
            objects: Objects::new(),
            machines: Vec::new(),
            launches: BTreeMap::new(),
            exported: None,
            synced: None,
            unmanaged_size: 3,
            proven: BTreeSet::new(),
            proven_fixes: [Fix::Nothing].into(),
            waves: Vec::new(),
            timing: Timing {
                pause: Duration::from_secs(60),
                answer: Duration::ZERO,
            },
            reclaimed: BTreeSet::new(),
            launched: 0,
            now: NOW,
        }
    }

    pub fn serving(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|it| !it.is_canary())
    }

    pub fn nodes(&self) -> Vec<Node> {
        self.machines.iter().map(Machine::node).collect()
    }

    pub fn launch_of(&self, template: &TemplateRef) -> Arc<Launch> {
        self.launches[&(template.id.clone(), template.version.clone())].clone()
    }

    /// All that launches nodes, each with what it launches and how many. The group's own comes first.
    fn launchers(&self) -> Vec<(Option<GroupRef>, Arc<Launch>, usize)> {
        let owned = self.world.of(GROUP);
        let mut all = Vec::new();
        match (self.launcher, &owned.template, &self.synced) {
            (Launcher::Karpenter, _, Some(synced)) => {
                all.push((None, synced.launch.clone(), self.unmanaged_size));
            }
            (Launcher::Template, Some(template), _) => {
                let default = TemplateRef {
                    id: template.id.clone(),
                    version: template.default.to_string(),
                };
                all.push((None, self.launch_of(&default), self.unmanaged_size));
            }
            _ => {}
        }
        let managed = |found: &nodeprep_core::model::eks::NodeGroup| {
            let group = GroupRef::NodeGroup(found.spec.name.clone());
            let launch = self.launch_of(found.template.as_ref().unwrap());
            (Some(group), launch, found.spec.size.desired as usize)
        };
        all.extend(owned.node_groups.iter().map(managed));
        for found in owned
            .scaling_groups
            .iter()
            .chain(&owned.canary.scaling_group)
        {
            let group = GroupRef::ScalingGroup(found.name.clone());
            let launch = self.launch_of(&found.launches.template);
            all.push((Some(group), launch, found.size.desired as usize));
        }
        all.extend(owned.canary.node_groups.iter().map(managed));
        all
    }

    /// A node that is launched now. It does not join.
    pub fn new_node(&self) -> Result<Machine, String> {
        let (_, launch, _) = self.launchers().remove(0);
        Machine::boot("probe".into(), launch, &self.objects)
    }

    pub fn start(&mut self, group: Option<GroupRef>, launch: Arc<Launch>) -> Result<(), String> {
        self.launched += 1;
        let mut machine = Machine::boot(format!("n{}", self.launched), launch, &self.objects)?;
        if matches!(machine.content, Content::Refused | Content::Fatal) {
            return Err("a step failed".into());
        }
        machine.group = group;
        self.machines.push(machine);
        Ok(())
    }

    /// Launches and ends instances until each launcher has its size, as far as they can join.
    pub fn settle(&mut self) {
        let launchers = self.launchers();
        self.machines
            .retain(|machine| launchers.iter().any(|it| it.0 == machine.group));
        for (group, launch, size) in launchers {
            let mut count = 0;
            self.machines.retain(|machine| {
                count += usize::from(machine.group == group);
                machine.group != group || count <= size
            });
            for _ in count..size {
                if self.start(group.clone(), launch.clone()).is_err() {
                    break;
                }
            }
        }
        let Some(owned) = self.world.owned.get_mut(GROUP) else {
            return;
        };
        for found in &mut owned.scaling_groups {
            let group = Some(GroupRef::ScalingGroup(found.name.clone()));
            let member = |machine: &Machine| Member {
                template: machine.launch.template.clone(),
                is_in_service: true,
                ..Member::default()
            };
            let members = self.machines.iter().filter(|it| it.group == group);
            found.members = members.map(member).collect();
        }
    }

    /// Time passes: a node that has taken a fatal update goes, and each agent looks for a request.
    pub fn pass_time(&mut self) {
        self.now += self.timing.pause;
        let before = self.machines.len();
        self.machines.retain(|it| it.content != Content::Fatal);
        for machine in self.machines.iter_mut().filter(|it| it.is_ready()) {
            if self.now >= machine.asked_at + self.timing.answer {
                machine.poll(&self.objects);
            }
        }
        if self.machines.len() < before {
            self.settle();
        }
    }

    pub fn scale_to(&mut self, size: i32) {
        self.unmanaged_size = size as usize;
        if let Some(owned) = self.world.owned.get_mut(GROUP) {
            for found in &mut owned.node_groups {
                found.spec.size.desired = size;
            }
            for found in &mut owned.scaling_groups {
                found.size.desired = size;
            }
        }
    }

    /// Deletes the object of this kind that a new node needs, or that was written last. Returns whether there was one.
    pub fn lose(&mut self, object: Object) -> bool {
        let base = self.launchers().remove(0).1.contents.settings.digest;
        let folder = base.unwrap().hex();
        let is_it = |place: &&String| match object {
            Object::Latest => place.ends_with(&format!("{folder}/latest.jsonl")),
            Object::NewestUpdate => place.contains(&folder) && !place.ends_with("latest.jsonl"),
            Object::Ledger => place.ends_with("ledger.json"),
            Object::Agent => place.ends_with(&Digest::of("x86_64").hex()),
        };
        let place = self.objects.keys().rfind(is_it).cloned();
        place.is_some_and(|place| self.objects.remove(&place).is_some())
    }
}

/// The account during one command.
pub struct Calls<'a> {
    pub account: RefCell<&'a mut Account>,
    pub key: &'static SigningKey,
    pub fault: Cell<Option<Fault>>,
}

impl Calls<'_> {
    /// Counts one call. Once the controller is killed, none is made.
    pub fn call(&self) -> Result<()> {
        match self.fault.get() {
            Some(Fault::InterruptedAt(0)) => return Err(Error::failed("interrupted", "")),
            Some(Fault::InterruptedAt(left)) => {
                self.fault.set(Some(Fault::InterruptedAt(left - 1)))
            }
            _ => {}
        }
        Ok(())
    }

    pub fn is_cut_off(&self) -> bool {
        self.fault.get() == Some(Fault::InterruptedAt(0))
    }

    /// Whether this is the command's fault. It happens once.
    pub fn suffers(&self, fault: Fault) -> bool {
        let is_it = self.fault.get() == Some(fault);
        if is_it {
            self.fault.set(None);
        }
        is_it
    }

    /// The judge looks at these nodes. It passes when it is shown none, as a careless one would.
    pub fn run_judge(&self, is_shown: impl Fn(&Machine) -> bool) -> Result<(), Stop> {
        self.call()?;
        let is_flaky = self.suffers(Fault::JudgeFailsAt(0));
        if let Some(Fault::JudgeFailsAt(left)) = self.fault.get() {
            self.fault.set(Some(Fault::JudgeFailsAt(left - 1)));
        }
        let account = &mut **self.account.borrow_mut();
        let shown = || account.machines.iter().filter(|it| is_shown(it));
        if is_flaky || shown().any(|it| it.content == Content::Subtle) {
            return Err(Stop::Nodes(Problem::new("the judge failed", "")));
        }
        let passed = shown().filter(|it| it.is_ready() && it.content.is_good());
        for machine in passed {
            account.proven.insert(machine.content);
            if !machine.is_exposed() {
                account.proven_fixes.insert(machine.fix());
            }
        }
        account.waves.push(shown().count());
        Ok(())
    }
}

impl Store for Calls<'_> {
    async fn read(&self, place: &Address) -> Result<Option<Vec<u8>>> {
        let account = self.account.borrow();
        Ok(account
            .objects
            .get(&place.to_string())
            .map(|it| it.to_vec()))
    }

    async fn write(&self, place: &Address, content: &[u8]) -> Result<()> {
        self.call()?;
        let mut account = self.account.borrow_mut();
        account.objects.insert(place.to_string(), content.into());
        Ok(())
    }

    async fn sign(&self, unsigned: Envelope) -> Result<Envelope> {
        Ok(unsigned.signed(self.key).unwrap())
    }

    fn now(&self) -> OffsetDateTime {
        self.account.borrow().now
    }
}

impl Nodes for Calls<'_> {
    async fn list(&self, _: &str) -> Result<Vec<Node>> {
        self.call()?;
        Ok(self.account.borrow().nodes())
    }

    async fn find(&self, _: &str, nodes: &[&Witness]) -> Result<Vec<Node>> {
        self.call()?;
        let names: BTreeSet<&String> = nodes.iter().map(|it| &it.name).collect();
        let machines = &self.account.borrow().machines;
        let found = machines.iter().filter(|it| names.contains(&it.name));
        Ok(found.map(Machine::node).collect())
    }

    async fn instances(&self, _: &str) -> BTreeSet<String> {
        let nodes = self.account.borrow().nodes();
        nodes.into_iter().filter_map(|it| it.instance).collect()
    }

    async fn request(&self, requests: &[(&Node, u64)]) -> Result<()> {
        for (node, serial) in requests {
            self.call()?;
            let account = &mut **self.account.borrow_mut();
            if self.suffers(Fault::SpotIsReclaimed) {
                account.machines.retain(|it| it.name != node.name);
                account.reclaimed.insert(node.name.clone());
            }
            if let Some(machine) = account.machines.iter_mut().find(|it| it.name == node.name) {
                machine.request = Some(*serial);
                machine.asked_at = account.now;
            }
        }
        Ok(())
    }

    async fn departures(&self, nodes: &[&Witness]) -> Vec<Departure> {
        let reclaimed = &self.account.borrow().reclaimed;
        let departure = |node: &&Witness| Departure {
            instance: reclaimed.contains(&node.name).then(|| Instance {
                state_reason: Some("Server.SpotInstanceTermination".into()),
                ..Instance::default()
            }),
            claim: None,
        };
        nodes.iter().map(departure).collect()
    }

    async fn judge(&self, _: &Judge, _: &str, _: Digest, nodes: &[Witness]) -> Result<(), Stop> {
        let names: BTreeSet<&String> = nodes.iter().map(|it| &it.name).collect();
        self.run_judge(|machine| names.contains(&machine.name))
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(600)
    }

    fn wait(&self, _: &str) -> impl Wait {
        Waiting {
            calls: self,
            elapsed: Duration::ZERO,
        }
    }

    fn report(&self, _: &str) {}

    fn warn(&self, _: &str) {}
}

struct Waiting<'a, 'b> {
    calls: &'a Calls<'b>,
    elapsed: Duration,
}

impl Wait for Waiting<'_, '_> {
    fn elapsed(&self) -> Duration {
        self.elapsed
    }

    fn hide(&mut self) {}

    async fn pause(&mut self, _: WaitStatus, _: Duration) {
        let mut account = self.calls.account.borrow_mut();
        self.elapsed += account.timing.pause;
        account.pass_time();
    }
}
