//! Decides whether each of the user's scripts is to run, or only to be checked.

mod invocation;
mod live;

use invocation::{CheckScript, Invocation, RunScript};
use nodeprep_manifest::{LiveSection, Phase, Script, When, sections::scripts::Scripts};

use crate::{
    Result,
    engine::{
        Action, Bake, Declaration, Importance, Order, Plan, Proof, ProxyEnvironment, Resource,
        Secrets, Spec, Step, Task, UnderPods,
        actions::Mark,
        reboot::{Reboot, RebootFacts, RebootState},
    },
    platform::{Host, secrets, state::ScriptRecord},
};

const REBOOT: Reboot = Reboot("the script needs");

/// One step for each script of `phase`.
pub fn tasks<'a>(spec: Spec<'a>, section: Scripts<'a>, phase: Phase) -> Vec<Task<'a>> {
    section
        .0
        .iter()
        .filter(|script| script.phase == phase)
        .map(|script| Task::new(ScriptStep { spec, script }))
        .collect()
}

struct ScriptStep<'a> {
    spec: Spec<'a>,
    script: &'a Script,
}

struct Facts {
    record: ScriptRecord,
    /// The text of its mark, if it has run.
    mark: Option<String>,
    reboot: RebootFacts,
    /// `None` if neither the script nor a check is to run.
    surroundings: Option<Surroundings>,
}

/// What its environment is made from.
struct Surroundings {
    instance: String,
    region: Option<String>,
    proxy: ProxyEnvironment,
    secrets: Secrets,
}

impl Step for ScriptStep<'_> {
    type Facts = Facts;

    fn declare(&self) -> Declaration {
        let script = self.script;
        let (order, bake) = match script.phase {
            Phase::Early => (Order::First, Bake::Skip),
            Phase::Bake => (Order::Last, Bake::Run),
            Phase::Main | Phase::Joined => (Order::Last, Bake::Skip),
        };
        let importance = if script.optional {
            Importance::Optional
        } else {
            Importance::Required
        };
        let proof = if script.check.is_some() {
            Proof::ByActions
        } else {
            Proof::Unchecked
        };
        let under_pods = if script.live && self.spec.manifest.is_live(LiveSection::Scripts) {
            UnderPods::Repair
        } else {
            UnderPods::CheckOnly
        };
        Declaration {
            under_pods,
            provides: &[Resource::Scripts],
            order,
            importance,
            proof,
            bake,
            ..Declaration::named(script.step_name())
        }
    }

    fn observe(&self, host: &Host) -> Result<Facts> {
        let Self { spec, script } = *self;
        let record = ScriptRecord::of(host, script)?;
        let mark = host.root.read_text(&record.done)?;
        let reboot = if script.reboot {
            RebootFacts::observe(host, &record.key)?
        } else {
            RebootFacts::default()
        };
        let mut surroundings = None;
        if mark.is_none() || script.check.is_some() {
            // A baked script must learn nothing that belongs to one instance.
            let (instance, region) = match script.phase {
                Phase::Bake => ("", spec.manifest.region.clone()),
                _ => (host.instance_id()?, host.region(spec.route)),
            };
            let proxy = ProxyEnvironment::observe(host, spec)?;
            let secrets = Secrets::observe(host, live::secrets(spec.manifest, script))?;
            surroundings = Some(Surroundings {
                instance: instance.into(),
                region,
                proxy,
                secrets,
            });
        }
        Ok(Facts {
            record,
            mark,
            reboot,
            surroundings,
        })
    }

    fn decide(&self, facts: Facts) -> Result<Plan> {
        let script = self.script;
        let scope = facts.record.scope;
        let has_run = facts.mark.is_some();
        let mut plan = Plan {
            in_place: has_run,
            ..Plan::about(format!("already ran on this {scope}"))
        };
        if has_run && facts.reboot.state == RebootState::Pending {
            plan.push(REBOOT);
            return Ok(plan);
        }
        let Some(surroundings) = &facts.surroundings else {
            return Ok(plan);
        };
        let env = self.environment(surroundings, &mut plan)?;
        let invocation = Invocation {
            script: script.clone(),
            env,
            labels: facts.record.labels(),
        };
        if script.live {
            self.decide_live(&mut plan, invocation, &facts, &surroundings.secrets);
            return Ok(plan);
        }
        if !has_run {
            plan.summary = format!("runs once on each {scope}");
            if script.optional {
                plan.summary += ", and may fail";
            }
            plan.actions = self.run(invocation, &facts)?;
            return Ok(plan);
        }
        plan.push(CheckScript(invocation.clone()));
        // Its work may be gone, as after a stop and start. But it gets one reboot, and none under pods.
        if facts.reboot.state != RebootState::Done && !facts.reboot.is_kubelet_active {
            plan.fallback
                .push(Box::new(Mark::Clear(facts.record.done.clone())));
            plan.fallback.extend(self.run(invocation, &facts)?);
        }
        Ok(plan)
    }
}

impl ScriptStep<'_> {
    /// It runs if its inputs have changed, and otherwise if its check fails.
    fn decide_live(
        &self,
        plan: &mut Plan,
        invocation: Invocation,
        facts: &Facts,
        secrets: &Secrets,
    ) {
        let inputs = live::inputs(self.spec.manifest, self.script, secrets, plan);
        let path = &facts.record.done;
        // With its mark gone first, a run that is cut off counts for neither the old text nor the new.
        let run: Vec<Box<dyn Action>> = vec![
            Box::new(Mark::Clear(path.clone())),
            Box::new(RunScript(invocation.clone())),
            Box::new(live::Remember {
                path: path.clone(),
                inputs,
            }),
        ];
        plan.in_place = facts.mark == Some(inputs.to_string());
        if plan.in_place {
            plan.push(CheckScript(invocation));
            plan.fallback = run;
        } else {
            plan.summary = "runs when it changes".into();
            plan.actions = run;
        }
    }

    fn run(&self, invocation: Invocation, facts: &Facts) -> Result<Vec<Box<dyn Action>>> {
        let mut plan = Plan::default();
        let done = facts.record.done.clone();
        plan.push(RunScript(invocation));
        if self.script.reboot {
            for mark in facts.reboot.marks()? {
                plan.push(mark);
            }
        }
        plan.push(if self.script.when == When::Once {
            Mark::Done(done)
        } else {
            Mark::Set(done)
        });
        if self.script.reboot {
            plan.push(REBOOT);
        }
        Ok(plan.actions)
    }

    fn environment(&self, found: &Surroundings, plan: &mut Plan) -> Result<Vec<(String, String)>> {
        let Self { spec, script } = *self;
        let ours = [
            ("NODEPREP_CLUSTER", spec.manifest.cluster.clone()),
            ("NODEPREP_GROUP", spec.manifest.group.clone()),
            ("NODEPREP_INSTANCE_ID", found.instance.clone()),
            ("NODEPREP_REGION", found.region.clone().unwrap_or_default()),
            ("NODEPREP_MANIFEST", spec.digest.to_string()),
            ("NODEPREP_LABELS", invocation::labels_file(script)),
        ];
        let mut env = found.proxy.variables(plan)?;
        env.extend(
            ours.into_iter()
                .map(|(name, value)| (name.to_owned(), value))
                .chain(script.env.clone()),
        );
        for (name, secret) in &script.secret_env {
            if let Some(value) = found.secrets.get(plan, secret) {
                env.push((name.clone(), secrets::text(secret, value)?.into()));
            }
        }
        Ok(env)
    }
}
