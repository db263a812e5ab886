//! Roles and instance profiles.

use aws_sdk_iam::types::Tag;

use crate::{Aws, Result, Tags, call::found, some};

/// An instance profile.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Profile {
    /// Its name.
    pub name: String,
    /// The ARN of its role.
    pub role: Option<String>,
    /// Its tags.
    pub tags: Tags,
}

/// The name at the end of a role's ARN.
fn role_name(arn: &str) -> &str {
    arn.rsplit('/').next().unwrap_or(arn)
}

impl Aws {
    /// The true ARN and the URL-encoded trust policy of the role with this ARN's name.
    pub async fn role(&self, arn: &str) -> Result<Option<(String, String)>> {
        let output = found(call!(self, "iam:GetRole", arn, self.iam.get_role().role_name(role_name(arn))))?;
        Ok(output
            .and_then(|output| output.role)
            .map(|role| (role.arn, role.assume_role_policy_document.unwrap_or_default())))
    }

    /// When the role with this ARN's name was made, in seconds since 1970.
    pub async fn role_created(&self, arn: &str) -> Result<Option<i64>> {
        let output = found(call!(self, "iam:GetRole", arn, self.iam.get_role().role_name(role_name(arn))))?;
        Ok(output.and_then(|output| output.role).map(|role| role.create_date.secs()))
    }

    /// The instance profile, if there is one.
    pub async fn profile(&self, name: &str) -> Result<Option<Profile>> {
        let output = found(call!(
            self,
            "iam:GetInstanceProfile",
            name,
            self.iam.get_instance_profile().instance_profile_name(name)
        ))?;
        Ok(output.and_then(|output| output.instance_profile).map(|profile| Profile {
            name: profile.instance_profile_name,
            role: profile.roles.into_iter().next().map(|role| role.arn),
            tags: profile.tags.unwrap_or_default().into_iter().map(|tag| (tag.key, tag.value)).collect(),
        }))
    }

    /// Creates an empty instance profile.
    pub async fn create_profile(&self, name: &str, tags: &Tags) -> Result<()> {
        let tags = some(tags.iter().flat_map(|(key, value)| Tag::builder().key(key).value(value).build()));
        call!(
            self,
            "iam:CreateInstanceProfile",
            name,
            self.iam.create_instance_profile().instance_profile_name(name).set_tags(tags)
        )
        .map(drop)
    }

    /// Puts a role into an empty profile.
    pub async fn add_role(&self, profile: &str, role: &str) -> Result<()> {
        let request = self.iam.add_role_to_instance_profile().instance_profile_name(profile).role_name(role_name(role));
        call!(self, "iam:AddRoleToInstanceProfile", profile, request).map(drop)
    }

    /// Takes a role out of a profile.
    pub async fn remove_role(&self, profile: &str, role: &str) -> Result<()> {
        let request =
            self.iam.remove_role_from_instance_profile().instance_profile_name(profile).role_name(role_name(role));
        found(call!(self, "iam:RemoveRoleFromInstanceProfile", profile, request)).map(drop)
    }

    /// Deletes an empty profile.
    pub async fn delete_profile(&self, name: &str) -> Result<()> {
        found(call!(
            self,
            "iam:DeleteInstanceProfile",
            name,
            self.iam.delete_instance_profile().instance_profile_name(name)
        ))
        .map(drop)
    }
}
