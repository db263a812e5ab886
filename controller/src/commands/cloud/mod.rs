//! The commands that talk to AWS.

mod change;
mod diagnose;
mod history;
mod session;
mod status;
mod table;
mod terminal;

use std::{path::PathBuf, time::Duration};

use session::{Goal, Session};

use super::{
    Answer,
    build::{Signing, require_delivery},
    load, settle,
};
use crate::{
    Result,
    cli::Common,
    cloud::{self, Signer, block_on, connect, decide::Manner, world},
    fleet::{Cluster, Fleet, Group, KeySource, Kind},
};

#[derive(clap::Subcommand)]
pub enum Cloud {
    /// Show what `apply` would change on AWS
    Plan {
        #[command(flatten)]
        wishes: Wishes,
        /// Exit with 4 if there are changes
        #[arg(long)]
        exit_code: bool,
    },
    /// Make AWS match the fleet file: a canary first, then a roll, and a rollback if that fails
    Apply {
        #[command(flatten)]
        wishes: Wishes,
        /// Agree to turning Auto Mode off, which `--yes` does not
        #[arg(long)]
        allow_auto_mode_off: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Remove the groups that nodeprep made in the cluster
    Destroy {
        /// Do not drain them first
        #[arg(long)]
        force: bool,
        /// Has no effect, since Auto Mode is left as it is
        #[arg(long, hide = true)]
        allow_auto_mode_off: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Prove the fleet file on a few temporary nodes, and change no group
    Canary {
        #[command(flatten)]
        key: Key,
        #[command(flatten)]
        consent: Consent,
    },
    /// Take a group back to an earlier version
    Rollback {
        /// A version's number or manifest, as `history` lists them; by default the one before the present one
        #[arg(long, value_name = "VERSION")]
        to: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Show each group's nodes, health, drift and placement
    Status(Key),
    /// List each group's versions, and what changed in each
    History {
        /// How many of the latest
        #[arg(long, value_name = "COUNT", default_value = "20")]
        limit: std::num::NonZeroUsize,
    },
    /// Say why instances have not joined, from their consoles and from AWS
    Diagnose {
        /// One instance's id; by default all that nodeprep's templates have launched
        instance: Option<String>,
    },
    /// Upload the agent and manifests that `build`'s user data refers to, and nothing else
    Publish {
        #[command(flatten)]
        key: Key,
        /// Write them to DIR instead, laid out as in the store
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Release the lock of an apply that has died
    Unlock {
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(clap::Args, Clone, Default)]
pub struct Key {
    /// The private key, in place of `signing.key`
    #[arg(long, value_name = "FILE|kms:ARN")]
    key: Option<String>,
}

#[derive(clap::Args, Default)]
pub struct Wishes {
    #[command(flatten)]
    key: Key,
    /// Replace the node group of this name, although nodeprep did not make it; may be repeated
    #[arg(long, value_name = "GROUP")]
    adopt: Vec<String>,
    /// Publish new versions, and replace no node
    #[arg(long)]
    no_roll: bool,
    /// Leave a roll that fails as it stands
    #[arg(long)]
    no_rollback: bool,
    /// Delete groups without draining them first
    #[arg(long)]
    force: bool,
}

impl Wishes {
    fn manner(&self) -> Manner {
        Manner { no_roll: self.no_roll, no_rollback: self.no_rollback, force: self.force }
    }
}

#[derive(clap::Args, Clone, Copy)]
pub struct Consent {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[arg(skip)]
    allow_auto_mode_off: bool,
    /// Stop if the cluster's Kubernetes API cannot be used, rather than do without it
    #[arg(long)]
    require_cluster: bool,
    /// The bound of each wait
    #[arg(long, value_name = "TIME", default_value = "60m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl Cloud {
    pub fn run(&self, common: &Common) -> Result<Answer> {
        let builds =
            matches!(self, Self::Plan { .. } | Self::Apply { .. } | Self::Publish { .. } | Self::Canary { .. });
        let (mut fleet, mut found) = load(common, builds || matches!(self, Self::Rollback { .. } | Self::Status(_)))?;
        if let Self::Canary { .. } = self {
            fleet.groups.iter_mut().for_each(make_provable);
        }
        let mut groups = match self {
            Self::Destroy { .. } | Self::Unlock { .. } => Vec::new(),
            // These also know groups that are only on AWS.
            Self::Status(_) | Self::History { .. } | Self::Diagnose { .. } => {
                fleet.groups.iter().filter(|group| cloud::decide::in_scope(&common.groups, &group.name)).collect()
            }
            _ => fleet.select(&common.groups)?,
        };
        groups.sort_by_key(|group| common.groups.iter().position(|name| *name == group.name));
        // A file that only sets Auto Mode does not mean a group called `default`.
        groups.retain(|group| {
            !(group.is_implied && fleet.cluster.auto_mode.is_some() && group.compute.instance_types.is_empty())
        });
        if builds {
            require_delivery(&fleet, &groups, &mut found);
            groups.iter().for_each(|group| cloud::check_raw(group, &mut found));
        }
        settle(&found)?;
        block_on(Box::pin(async {
            let session = Session { aws: connect(&fleet).await?, fleet: &fleet, groups: &groups, common };
            let (goal, consent) = match self {
                Self::Apply { wishes, allow_auto_mode_off, consent } => {
                    (Goal::Apply(wishes), Consent { allow_auto_mode_off: *allow_auto_mode_off, ..*consent })
                }
                Self::Destroy { force, consent, .. } => (Goal::Destroy { force: *force }, *consent),
                // It leaves nothing changed, so it does not ask.
                Self::Canary { key, consent } => (Goal::Canary(key), Consent { yes: true, ..*consent }),
                Self::Rollback { to, consent } => (Goal::Rollback(to.as_deref()), *consent),
                Self::Plan { wishes, exit_code } => return session.plan(wishes, *exit_code).await,
                Self::Status(key) => return session.status(key).await,
                Self::History { limit } => return session.history(limit.get()).await,
                Self::Diagnose { instance } => return session.diagnose(instance.as_deref()).await,
                Self::Publish { key, out } => return session.publish(key, out.as_deref()).await,
                Self::Unlock { yes } => return session.unlock(*yes).await,
            };
            session.change(goal, &consent).await
        }))
    }
}

/// A canary that is asked for by name has at least one node. A mere template's is a managed group, with the same manifest.
fn make_provable(group: &mut Group) {
    group.compute.canary = group.compute.canary.max(1);
    if group.kind == Kind::Template {
        (group.kind, group.compute.instance_profile) = (Kind::Managed, None);
    }
}

/// For `build`: the file's `[cluster]`, completed from AWS.
pub fn look_up(fleet: &Fleet) -> Result<Cluster, String> {
    if fleet.cluster.region.is_none()
        && ["AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE"].iter().all(|name| std::env::var_os(name).is_none())
    {
        return Err("no region is set".into());
    }
    let completed = block_on(async {
        let aws = connect(fleet).await?;
        Ok(world::completed(&fleet.cluster, aws.region(), &world::cluster(&aws, &fleet.cluster.name).await?))
    });
    completed.map_err(|error| error.to_string())
}

/// For `build`: signing with a key in KMS.
pub fn kms_signing(fleet: &Fleet, source: &KeySource) -> Result<Signing> {
    let runtime = cloud::runtime()?;
    let aws = runtime.block_on(connect(fleet))?;
    let signer = runtime.block_on(Signer::open(&aws, source))?;
    Ok((signer.public(), Box::new(move |draft| runtime.block_on(signer.sign(&aws, draft)))))
}
