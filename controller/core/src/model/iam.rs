//! Roles and instance profiles.

use serde::{Deserialize, Serialize};

use super::Tags;

/// An instance profile.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    /// Its name.
    pub name: String,
    /// The ARN of its role.
    pub role: Option<String>,
    /// Its tags.
    pub tags: Tags,
}

/// A role.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Role {
    /// Its true ARN, with its path.
    pub arn: String,
    /// Its trust policy, URL-encoded.
    pub trust: String,
    /// When it was made, in seconds since 1970.
    pub created: i64,
}
