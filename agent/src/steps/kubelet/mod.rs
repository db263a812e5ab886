//! Makes sure that labels, taints and kubelet's settings will reach kubelet, whichever way the image joins.

mod running;

use nodeprep_manifest::{
    MaxPods,
    image::{Image, Join},
    kubelet,
    layout::{paths, units},
    report::Code,
    section::Section,
    sections::kubelet::{NODEADM_DROP_IN, SET_BY_EKS, config_file},
};
use serde_json::{Map, Value, json};

use crate::{
    Failure, Result,
    engine::{Declaration, Plan, Resource, Spec, Step, actions::Remove},
    platform::stages::Stage,
    platform::{
        Host,
        kubelet::Running,
        state::{self, EksPart, KubeletHook},
    },
    sys::{Access, FileState, containerd_program, journal, systemd},
};

pub struct Kubelet<'a> {
    pub spec: Spec<'a>,
    pub section: &'a nodeprep_manifest::Kubelet,
}

pub struct Facts {
    access: Access,
    program: Option<BootstrapProgram>,
    config: FileState,
    bootstrap: Bootstrap,
    /// On a node that has pods, if the manifest has settings.
    running: Option<Running>,
}

/// The program through which this machine joins, whatever the manifest says.
#[derive(Clone, Copy)]
enum BootstrapProgram {
    Nodeadm,
    BootstrapSh,
}

enum Bootstrap {
    Nodeadm(NodeadmFacts),
    Script(ScriptFacts),
}

struct NodeadmFacts {
    /// The last output of `nodeadm-config`, if that failed.
    failure: Option<String>,
    /// kubelet's flags, as nodeadm wrote them.
    flags: String,
    /// The pod limit that nodeadm worked out.
    max_pods: Option<u64>,
    reads_drop_ins: bool,
    drop_in: FileState,
}

struct ScriptFacts {
    bootstrapped: String,
    kept_files: String,
    hook_data: FileState,
    drop_in: FileState,
    hook: String,
}

impl Step for Kubelet<'_> {
    type Facts = Facts;

    fn declare(&self) -> Declaration {
        let image = self.spec.image();
        let owns = match image.join {
            Join::BootstrapSh => vec![
                paths::KUBELET_HOOK_DATA.into(),
                units::drop_in(image.kubelet_unit, "hook"),
            ],
            Join::Nodeadm | Join::Settings => Vec::new(),
        };
        Declaration {
            provides: &[Resource::UnitFiles],
            owns,
            stage: Stage::Configured,
            ..Declaration::named("kubelet")
        }
        .owning(self.section.claims(image), &[])
    }

    fn observe(&self, host: &Host) -> Result<Facts> {
        let image = self.spec.image();
        let bootstrap = match image.join {
            Join::Nodeadm => Bootstrap::Nodeadm(observe_nodeadm(host, image)?),
            Join::BootstrapSh => Bootstrap::Script(observe_script(host, image)?),
            Join::Settings => {
                return Err(Failure::new(
                    Code::WrongImage,
                    "the manifest is for Bottlerocket, which runs no agent",
                ));
            }
        };
        // nodeadm comes first, since AL2023 also has a `bootstrap.sh` that only prints a notice.
        // Source: awslabs/amazon-eks-ami, `templates/al2023/`.
        let program = if host.root.exists(paths::NODEADM) {
            Some(BootstrapProgram::Nodeadm)
        } else if host.root.exists(paths::BOOTSTRAP_SH) {
            Some(BootstrapProgram::BootstrapSh)
        } else {
            None
        };
        let mut running = None;
        if self.spec.is_serving && !self.section.items().is_empty() {
            running = Some(Running::observe(host, image)?);
        }
        Ok(Facts {
            running,
            access: host.access(),
            program,
            config: host.root.observe(config_file(image))?,
            bootstrap,
        })
    }

    fn decide(&self, facts: Facts) -> Result<Plan> {
        self.check_image(&facts)?;
        let kubelet_flags = self.spec.kubelet_flags();
        let mut plan = Plan {
            summary: kubelet_flags.join(" "),
            kubelet_flags,
            in_place: true,
            ..Plan::default()
        };
        if let Some(running) = &facts.running {
            let worked_out = match &facts.bootstrap {
                Bootstrap::Nodeadm(nodeadm) => nodeadm.max_pods,
                Bootstrap::Script(_) => None,
            };
            running::compare(&mut plan, self.section, running, worked_out);
        }
        match facts.bootstrap {
            Bootstrap::Nodeadm(nodeadm) => {
                self.plan_for_nodeadm(&mut plan, nodeadm, &facts.config, facts.access)?
            }
            Bootstrap::Script(script) => self.plan_for_script(&mut plan, script, &facts.config),
        }
        Ok(plan)
    }
}

fn observe_nodeadm(host: &Host, image: &Image) -> Result<NodeadmFacts> {
    let root = &host.root;
    let mut failure = None;
    if systemd::unit(host, units::NODEADM_CONFIG)?.failed() {
        // If containerd has refused to migrate its file, nodeadm says only "exit status 1".
        containerd_program::require_readable(host)?;
        failure = Some(journal::tail(host, units::NODEADM_CONFIG));
    }
    // There is no such file until nodeadm has run.
    let config = root.read_text(image.kubelet_config)?.unwrap_or_default();
    let config: Value = serde_json::from_str(&config).unwrap_or_default();
    Ok(NodeadmFacts {
        failure,
        flags: root
            .read_text(paths::NODEADM_KUBELET_ENV)?
            .unwrap_or_default(),
        max_pods: config["maxPods"].as_u64(),
        reads_drop_ins: NODEADM_DROP_IN
            .rsplit_once('/')
            .is_some_and(|(dir, _)| root.exists(dir)),
        drop_in: root.observe(NODEADM_DROP_IN)?,
    })
}

fn observe_script(host: &Host, image: &Image) -> Result<ScriptFacts> {
    Ok(ScriptFacts {
        bootstrapped: state::bootstrapped(host)?,
        kept_files: state::kept_kubelet_files(host)?,
        hook_data: host.root.observe(paths::KUBELET_HOOK_DATA)?,
        drop_in: host
            .root
            .observe(units::drop_in(image.kubelet_unit, "hook"))?,
        hook: systemd::hook(host, units::KUBELET_HOOK),
    })
}

impl Kubelet<'_> {
    /// Fails if this machine does not join in the way that the manifest's `os` does.
    fn check_image(&self, facts: &Facts) -> Result<()> {
        if facts.access == Access::Files {
            return Ok(());
        }
        let found = match (facts.program, &facts.bootstrap) {
            (Some(BootstrapProgram::Nodeadm), Bootstrap::Nodeadm(_))
            | (Some(BootstrapProgram::BootstrapSh), Bootstrap::Script(_)) => return Ok(()),
            (Some(BootstrapProgram::Nodeadm), Bootstrap::Script(_)) => {
                "joins through nodeadm; set `os = \"al2023\"`"
            }
            (Some(BootstrapProgram::BootstrapSh), Bootstrap::Nodeadm(_)) => {
                "joins through bootstrap.sh; set `os` to \"al2\" or \"ubuntu\""
            }
            (None, _) if facts.access == Access::Booted => {
                "has neither nodeadm nor /etc/eks/bootstrap.sh; build it from an EKS image"
            }
            (None, _) => return Ok(()),
        };
        let os = self.spec.manifest.os;
        Err(Failure::new(
            Code::WrongImage,
            format!("the manifest is for {os}, but this image {found}"),
        ))
    }

    /// User data carries the settings as a NodeConfig, which every nodeadm reads. A drop-in is the
    /// fallback, as only newer ones read it and it makes them repeat their whole configuration.
    /// Source: awslabs/amazon-eks-ami, `nodeadm/cmd/nodeadm/init/init.go`, from v20251023.
    fn plan_for_nodeadm(
        &self,
        plan: &mut Plan,
        nodeadm: NodeadmFacts,
        config_file: &FileState,
        access: Access,
    ) -> Result<()> {
        // Whatever an earlier boot left in kubelet's files, nodeadm-run will not start.
        if let Some(output) = &nodeadm.failure {
            let message = "nodeadm could not configure the node, so it will not run; see `journalctl -u nodeadm-config`";
            return Err(Failure::new(Code::BootstrapFailed, message).with_output(output));
        }
        let Spec {
            manifest,
            base,
            registration,
            ..
        } = self.spec;
        let node_config = kubelet::node_config(manifest, base, registration, None);
        let node_config = format!("{node_config:#}\n");
        let our_label = format!("{}={}", kubelet::MANIFEST_LABEL, base.short());
        let has_read_ours = nodeadm.flags.contains(&our_label);
        let mut config = self.section.config.clone();
        if has_read_ours {
            if let Some(MaxPods::Expression(_)) = self.section.max_pods
                && let Some(count) = nodeadm.max_pods
            {
                config.insert("maxPods".into(), count.into());
            }
            if nodeadm.drop_in.exists() && nodeadm.drop_in.text() != node_config {
                plan.push(Remove(nodeadm.drop_in.path));
            }
        } else if nodeadm.reads_drop_ins {
            plan.file(&nodeadm.drop_in, Some(&node_config));
        } else if access == Access::Booted {
            let message = "the user data lacks this manifest's NodeConfig, and this nodeadm reads no drop-ins; use the user data that `nodeprep build` wrote";
            return Err(Failure::new(Code::WrongImage, message));
        } else {
            plan.in_place = false;
        }
        config.retain(|key, _| SET_BY_EKS.contains(&key.as_str()));
        plan.file(config_file, config_text(config).as_deref());
        Ok(())
    }

    /// `bootstrap.sh` writes kubelet's flags later, so a hook before kubelet adds ours.
    fn plan_for_script(&self, plan: &mut Plan, script: ScriptFacts, config_file: &FileState) {
        let manifest = self.spec.manifest;
        plan.file(
            config_file,
            config_text(self.section.config.clone()).as_deref(),
        );
        let mut data = KubeletHook {
            eks_part: None,
            keep_in: None,
            settings: self.section.clone(),
        };
        if manifest.bootstrap.is_none() {
            data.eks_part = Some(EksPart {
                flags: self.spec.kubelet_flags(),
                done: script.bootstrapped,
            });
        }
        if manifest
            .disks
            .values()
            .any(|disk| disk.binds(paths::KUBELET_DIR))
        {
            data.keep_in = Some(script.kept_files);
        }
        plan.file(&script.hook_data, Some(&format!("{:#}\n", json!(data))));
        plan.unit_file(&script.drop_in, Some(&script.hook));
    }
}

/// A drop-in for kubelet's configuration, unless there is nothing to set.
fn config_text(mut config: Map<String, Value>) -> Option<String> {
    if config.is_empty() {
        return None;
    }
    config.insert("apiVersion".into(), "kubelet.config.k8s.io/v1beta1".into());
    config.insert("kind".into(), "KubeletConfiguration".into());
    Some(format!("{:#}\n", Value::from(config)))
}
