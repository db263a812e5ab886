//! Says what to do about a call that failed.

use crate::Error;

/// The error for a write that found AWS other than the plan had it.
pub fn changed(how: impl std::fmt::Display) -> Error {
    Error::failed(
        format!("AWS changed since the plan was made: {how}"),
        "another apply may be running; when it has ended, run this one again",
    )
}

impl From<nodeprep_aws::Error> for Error {
    fn from(error: nodeprep_aws::Error) -> Self {
        let code = error.code.as_str();
        let remedy = if error.is_denied() {
            // A call can need more than its own action, and then AWS says which.
            let named = error
                .message
                .split_once("perform: ")
                .and_then(|(_, rest)| rest.split([' ', ',']).next())
                .filter(|action| action.contains(':'));
            let launch = error
                .message
                .contains("launch template")
                .then_some("ec2:RunInstances, or the ec2:CreateTags or iam:PassRole of a launch");
            format!(
                "the caller lacks the permission {}; `nodeprep iam` prints all that this file needs",
                named.or(launch).unwrap_or(error.action)
            )
        } else if error.is_duplicate() || code == "ResourceInUseException" {
            return changed(error);
        } else if error.is_throttle() {
            "AWS kept throttling for two minutes; run this again when the account is quieter".into()
        } else if code.is_empty() {
            "check your credentials, as with `aws sts get-caller-identity`, and the route to AWS".into()
        } else if ["ExpiredToken", "InvalidClientTokenId", "UnrecognizedClient", "AuthFailure", "RequestExpired"]
            .iter()
            .any(|start| code.starts_with(start))
        {
            "renew your credentials, and run this again; it carries on where it stopped".into()
        } else if code.contains("LimitExceeded") {
            "raise that quota or remove what is unused, and run this again".into()
        } else {
            "mend what AWS names, and run this again; it carries on where it stopped".into()
        };
        Self::failed(error.to_string(), remedy)
    }
}
