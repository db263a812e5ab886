//! Launch templates, placement groups, and the things that they refer to.

mod catalogue;
mod placement;
mod templates;

use aws_sdk_ec2::types::{Filter, ResourceType, Tag, TagSpecification};
pub use catalogue::*;
pub use placement::*;
pub use templates::*;

use crate::{Aws, Result, Tags, some, word};

fn filter(name: &str, values: &[&str]) -> Filter {
    Filter::builder().name(name).set_values(some(values.iter().map(ToString::to_string))).build()
}

fn tag_map(tags: Option<Vec<Tag>>) -> Tags {
    tags.into_iter().flatten().map(|tag| (word(tag.key), word(tag.value))).collect()
}

fn tag_list(tags: &Tags) -> Option<Vec<Tag>> {
    some(tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build()))
}

fn tags_on(kind: ResourceType, tags: &Tags) -> TagSpecification {
    TagSpecification::builder().resource_type(kind).set_tags(tag_list(tags)).build()
}

impl Aws {
    /// Removes some tags of an EC2 resource, and then sets others.
    pub async fn tag_ec2(&self, id: &str, set: &Tags, remove: &Tags) -> Result<()> {
        if let Some(tags) = tag_list(remove) {
            call!(self, "ec2:DeleteTags", id, self.ec2.delete_tags().resources(id).set_tags(Some(tags)))?;
        }
        if let Some(tags) = tag_list(set) {
            call!(self, "ec2:CreateTags", id, self.ec2.create_tags().resources(id).set_tags(Some(tags)))?;
        }
        Ok(())
    }
}
