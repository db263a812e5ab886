//! The commands that talk to AWS.

mod session;
mod terminal;

use std::{path::PathBuf, time::Duration};

use session::Session;

use super::{
    Answer,
    build::{Signing, require_delivery},
    load, settle,
};
use crate::{
    Result,
    cli::Common,
    cloud::{self, Signer, block_on, connect, world},
    fleet::{Cluster, Fleet, KeySource},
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
    /// Make AWS match the fleet file
    Apply {
        #[command(flatten)]
        wishes: Wishes,
        #[command(flatten)]
        consent: Consent,
    },
    /// Remove the groups that nodeprep made in the cluster
    Destroy(Consent),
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

#[derive(clap::Args, Default)]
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
}

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Agree to turning Auto Mode off, which `--yes` does not
    #[arg(long)]
    allow_auto_mode_off: bool,
    /// The bound of each wait
    #[arg(long, value_name = "TIME", default_value = "60m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl Cloud {
    pub fn run(&self, common: &Common) -> Result<Answer> {
        let builds = matches!(self, Self::Plan { .. } | Self::Apply { .. } | Self::Publish { .. });
        let (fleet, mut found) = load(common, builds)?;
        let mut groups = if builds { fleet.select(&common.groups)? } else { Vec::new() };
        // A file that only sets Auto Mode does not mean a group called `default`.
        groups.retain(|group| {
            !(group.is_implied && fleet.cluster.auto_mode.is_some() && group.compute.instance_types.is_empty())
        });
        require_delivery(&fleet, &groups, &mut found);
        groups.iter().for_each(|group| cloud::check_raw(group, &mut found));
        settle(&found)?;
        block_on(Box::pin(async {
            let session = Session { aws: connect(&fleet).await?, fleet: &fleet, groups: &groups, common };
            match self {
                Self::Plan { wishes, exit_code } => session.plan(wishes, *exit_code).await,
                Self::Apply { wishes, consent } => session.change(Some(wishes), consent).await,
                Self::Destroy(consent) => session.change(None, consent).await,
                Self::Publish { key, out } => session.publish(key, out.as_deref()).await,
                Self::Unlock { yes } => session.unlock(*yes).await,
            }
        }))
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
