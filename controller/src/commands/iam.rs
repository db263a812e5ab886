//! `nodeprep iam`.

use serde_json::json;

use super::{Answer, load};
use crate::{Result, cli::Common, policy, style::BOLD};

pub fn run(common: &Common) -> Result<Answer> {
    let (fleet, _) = load(common, false)?;
    let groups = fleet.select(&common.groups)?;
    let (controller, (node, managed)) = (policy::controller(&fleet, &groups), policy::node(&fleet, &groups));
    let mut text =
        format!("{BOLD}For whoever runs nodeprep:{BOLD:#}\n{controller:#}\n\n{BOLD}For the nodes' role:{BOLD:#}\n");
    text.extend(managed.iter().map(|arn| format!("{arn}\n")));
    text.extend(node.iter().map(|policy| format!("{policy:#}\n")));
    Ok(Answer::new(text, json!({ "controller": controller, "node": node, "node_managed_policies": managed })))
}
