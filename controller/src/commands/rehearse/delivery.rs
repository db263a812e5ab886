//! Gives the guest a group's real user data, with the parts that EKS would add, and all that it refers to.

use std::{collections::BTreeMap, fs, path::Path, path::PathBuf};

use nodeprep_core::{
    Error, Result,
    agents::{self, Agent},
    files,
    fleet::{Delivery, Fleet, Group},
    release::{BuildInputs, Draft, pin},
    user_data,
};
use nodeprep_manifest::{Secret, image::Join, layout::paths, rules};
use serde_json::{Value, json};

use super::services::{ADDRESS, HOST_NAME, INSTANCE_ID, Services};

/// Nothing answers at a name that ends so.
const ENDPOINT: &str = "https://cluster.invalid";
const AT_HAND: &str = "a binary that was read has its bytes";
const STORE: &str = "s3://rehearsal/store";

pub struct Request<'a> {
    pub fleet: &'a Fleet,
    pub group: &'a Group,
    pub arch: &'a str,
    pub secrets: &'a [(Secret, PathBuf)],
    pub keep: bool,
}

/// Fills the folders `seed` and `services` in `scratch`. Gives what to say if the agent in them is not the pinned one.
pub fn prepare(request: Request, scratch: &Path) -> Result<Option<String>> {
    let Request {
        fleet,
        group,
        arch,
        secrets,
        keep,
    } = request;
    let services = Services(scratch.join("services"));
    let seed = scratch.join("seed");
    for dir in [&services.0, &seed] {
        fs::create_dir(dir).map_err(Error::writing(dir))?;
    }
    put_secrets(&services, group, secrets)?;

    let mut fleet = Fleet {
        trust: Vec::new(),
        store: STORE.parse().ok(),
        ..fleet.clone()
    };
    fleet.cluster.endpoint = Some(ENDPOINT.into());
    fleet.cluster.certificate_authority = None;
    let (mut inputs, key) = BuildInputs::example(&fleet).map_err(Error::Failed)?;
    let agent = agents::read(fleet.agent_dir.as_deref()).and_then(|mut agents| {
        let what = format!("there is no nodeprep-agent-{arch} for the guest");
        agents
            .remove_entry(arch)
            .ok_or_else(|| nodeprep_manifest::Problem::new(what, "add it to `delivery.agent_dir`"))
    });
    let mut other_agent = None;
    if let Ok((name, agent)) = &agent {
        other_agent = not_pinned(&fleet, group, name, agent);
    }
    match (group.delivery, agent) {
        (Some(Delivery::Pulled), agent) => {
            let (name, agent) = agent.map_err(Error::Invalid)?;
            services.put(
                &stored(&format!("{STORE}/agents/{}", agent.digest.hex())),
                agent.content.as_deref().expect(AT_HAND),
            )?;
            inputs.agents = [(name, agent)].into();
        }
        (_, Ok((_, agent))) => services.put("rehearsal/agent", agent.content.expect(AT_HAND))?,
        // The image may have one, and the user data says so if it has not.
        (_, Err(_)) => {}
    }
    let draft = Draft::new(&inputs, group).map_err(Error::Invalid)?;
    let release = draft.sign(&key).map_err(Error::Failed)?;
    if let Some(place) = &draft.stored_at {
        services.put(&stored(&place.to_string()), release.envelope.to_json())?;
    }
    services.put("rehearsal/key", key.public().pem())?;

    let url = format!("http://{ADDRESS}");
    let join = group.manifest.os.image().join;
    let bootstrap = match join {
        Join::Nodeadm => paths::NODEADM,
        Join::BootstrapSh => paths::BOOTSTRAP_SH,
        Join::Settings => unreachable!("a group that runs no agent is refused"),
    };
    let told = format!(
        "services={url} bootstrap={bootstrap} events={} keep={}",
        paths::EVENTS,
        if keep { "yes" } else { "" }
    );
    services.put(
        "rehearsal/setup",
        format!("{told}\n{}", include_str!("setup.sh")),
    )?;
    let setup = format!(
        "curl -fsS --noproxy '*' --retry 5 {url}/rehearsal/setup | sh\nexport AWS_ENDPOINT_URL={url}\n"
    );
    let user_data =
        user_data::extended(&release.user_data, &setup, eks_part(&inputs, group, join)?);

    let region = inputs.cluster.region.as_deref().unwrap_or_default();
    let instance_type = group
        .compute
        .instance_types
        .first()
        .map_or("m6i.large", String::as_str);
    services.put_metadata(region, instance_type, &user_data)?;
    files::replace(&seed.join("user-data"), user_data)?;
    files::replace(
        &seed.join("meta-data"),
        json!({ "instance-id": INSTANCE_ID, "local-hostname": HOST_NAME }).to_string(),
    )?;
    Ok(other_agent)
}

fn not_pinned(fleet: &Fleet, group: &Group, architecture: &str, agent: &Agent) -> Option<String> {
    let pinned = fleet.agent_version.as_ref()?;
    let other = pin::difference(fleet, architecture, agent)?;
    let unless = match group.delivery {
        Some(Delivery::Pulled) => "",
        Some(Delivery::Baked | Delivery::Sealed) | None => ", unless the image has it",
    };
    Some(format!(
        "the pinned agent {pinned}{unless}: the one at hand is {other}"
    ))
}

/// The path at which an object is asked for.
fn stored(url: &str) -> String {
    url.trim_start_matches("s3://").into()
}

/// The part that EKS adds to the user data, if any: its media type and its text.
fn eks_part(
    inputs: &BuildInputs,
    group: &Group,
    join: Join,
) -> Result<Option<(&'static str, String)>> {
    let name = &inputs.cluster.name;
    let cluster = inputs.cluster.connection().map_err(Error::Invalid)?;
    let ca = cluster.certificate_authority;
    let cidr = cluster.service_cidr;
    match join {
        Join::Nodeadm => {
            // The gate spares nodeadm its call to EC2. Coming last, this also overrides any endpoint in `raw`.
            // Source: awslabs/amazon-eks-ami, `nodeadm/internal/api/status.go`.
            let cluster = json!({ "name": name, "apiServerEndpoint": ENDPOINT, "certificateAuthority": ca, "cidr": cidr });
            let spec =
                json!({ "cluster": cluster, "featureGates": { "InstanceIdNodeName": true } });
            let config = json!({ "apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec });
            Ok(Some((user_data::NODE_CONFIG_TYPE, format!("{config}\n"))))
        }
        Join::BootstrapSh if !group.bootstraps_itself() => {
            let program = paths::BOOTSTRAP_SH;
            let dns = rules::cluster_dns(&cidr).map_err(Error::Invalid)?;
            let call = format!(
                "#!/bin/sh\n{program} {name} --apiserver-endpoint {ENDPOINT} --b64-cluster-ca {ca} --dns-cluster-ip {dns}\n"
            );
            Ok(Some(("text/x-shellscript", call)))
        }
        Join::BootstrapSh | Join::Settings => Ok(None),
    }
}

/// A file is a whole secret, or one field of it if its reference names one.
fn put_secrets(services: &Services, group: &Group, given: &[(Secret, PathBuf)]) -> Result<()> {
    let needed = group.manifest.secrets();
    let whole = |secret: &Secret| Secret {
        field: None,
        ..secret.clone()
    };
    let covers = |one: &Secret, wanted: &Secret| one == wanted || *one == whole(wanted);
    let missing = needed
        .iter()
        .filter(|wanted| !given.iter().any(|(one, _)| covers(one, wanted)));
    let missing: Vec<_> = missing
        .map(|secret| format!("--secret {secret}=FILE"))
        .collect();
    if !missing.is_empty() {
        let what = format!(
            "group `{}` needs secrets, and a rehearsal does not reach AWS",
            group.name
        );
        return Err(Error::invalid(
            what,
            format!(
                "give {}; any value of the right form will do",
                missing.join(" ")
            ),
        ));
    }
    let mut objects: BTreeMap<Secret, Value> = BTreeMap::new();
    for (secret, path) in given {
        let value = files::read(path, 1 << 20).map_err(Error::Invalid)?;
        match &secret.field {
            Some(field) => {
                objects.entry(whole(secret)).or_default()[field] =
                    String::from_utf8_lossy(&value).into()
            }
            None => services.put_secret(secret, &value)?,
        }
    }
    objects
        .iter()
        .try_for_each(|(secret, object)| services.put_secret(secret, object.to_string().as_bytes()))
}
