//! Sends containerd, kubelet, the bootstrap and the agent's own children through the proxy.

use nodeprep_manifest::{Os, Proxy};

use super::{Context, certs, kubelet, restart::Debt};
use crate::{Plan, Result, action::Action, host::secrets, paths, units};

/// The units beside kubelet's that reach the network. Services do not read `/etc/environment`.
pub(super) const UNITS: [&str; 6] = [
    units::CONTAINERD,
    "docker.service",
    "soci-snapshotter.service",
    "sandbox-image.service",
    "nodeadm-config.service",
    units::NODEADM_RUN,
];

pub(super) fn plan(context: Context) -> Result<Plan> {
    let (root, proxy) = (&context.host.root, context.manifest().proxy.as_ref());
    let mut plan = Plan::about(proxy.map(summary).unwrap_or_default());
    let variables = environment(context, &mut plan)?;
    let first_change = plan.actions.len();
    let lines: String = variables.iter().map(|(name, value)| format!("{name}=\"{value}\"\n")).collect();
    plan.private_file(root, paths::PROXY_ENV, proxy.map(|_| lines.into()))?;

    let drop_in = proxy.map(|proxy| match proxy.credentials {
        // Anyone can read a unit's `Environment=`.
        Some(_) => format!("[Service]\nEnvironmentFile={}\n", paths::PROXY_ENV),
        None => variables.iter().fold("[Service]\n".to_owned(), |text, (name, value)| {
            text + &format!("Environment=\"{name}={}\"\n", value.replace('%', "%%"))
        }),
    });
    let os = context.manifest().os;
    let is_on_image = |unit: &&str| match *unit {
        "sandbox-image.service" => os == Os::Al2,
        unit => !unit.starts_with("nodeadm-") || os == Os::Al2023,
    };
    for unit in UNITS.into_iter().filter(is_on_image).chain([kubelet::unit(os)]) {
        plan.unit_file(root, &units::drop_in(unit, "proxy"), drop_in.clone())?;
    }
    if plan.actions.len() > first_change {
        plan.actions.insert(first_change, Action::Later(Debt::NewProxy));
    }
    Ok(plan)
}

/// The variables for a program that reaches the network. An image is built with its builder's own.
///
/// The rules, and the encoding of the credentials, admit no character that would need quoting.
pub(super) fn environment(context: Context, plan: &mut Plan) -> Result<Vec<(String, String)>> {
    let Some(proxy) = context.manifest().proxy.as_ref().filter(|_| !context.is_baking) else { return Ok(Vec::new()) };
    let mut variables = proxy.variables();
    if let Some(secret) = &proxy.credentials
        && let Some(value) = context.secret(plan, secret)?
    {
        variables = secrets::with_login(proxy, secret, &value)?.variables();
    }
    // The AWS CLI brings roots of its own, which lack the proxy's.
    let bundle = certs::bundle(context.host).filter(|_| !context.manifest().certs.is_empty());
    variables.extend(bundle.map(|path| ("AWS_CA_BUNDLE".into(), path.into())));
    Ok(variables)
}

fn summary(proxy: &Proxy) -> String {
    format!("go through {}", proxy.https.as_ref().or(proxy.http.as_ref()).map_or("no proxy", String::as_str))
}
