//! A module for Terraform and OpenTofu.

use nodeprep_manifest::rules::made_of;
use serde_json::Value;

use super::{
    Findings, Format, Job,
    findings::comment,
    folder::{File, TEMPLATE, USER_DATA},
    provider::{
        Link, Resource, Shape, Type, {self},
    },
};
use crate::fleet::Group;

pub const FORMAT: Format = Format {
    name: "terraform",
    about: "A module of launch templates, node groups and placement groups",
    adapt: Some(Group::clone),
    has_user_data_only: true,
    write,
};

const REQUIREMENTS: &str = r#"
terraform {
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 6.0"
    }
  }
}
"#;

fn write(job: &Job, findings: &mut Findings) -> Vec<File> {
    let mut files = vec![File::git_attributes()];
    if !job.user_data_only {
        files.push(File::marked("main.tf", main(job, findings)));
    }
    files.push(File::marked("outputs.tf", outputs(job, findings)));
    for group in job.groups {
        files.push(job.user_data_file(group));
        files.push(File::of_group(group, TEMPLATE, literal(&job.release(group).user_data)));
    }
    files
}

fn main(job: &Job, findings: &mut Findings) -> String {
    findings.need_distinct(job.groups, identifier);
    let stack = provider::stack(job, findings, "; or export with `--user-data-only`");
    let mut text = comment("#", &findings.opening(&[])) + REQUIREMENTS;
    text.extend(stack.shared.iter().map(resource));
    for (group, resources) in &stack.groups {
        text += &format!("\n{}", comment("#", &findings.introduction(job, group)));
        text.extend(resources.iter().map(resource));
    }
    text
}

fn outputs(job: &Job, findings: &Findings) -> String {
    let output = |name: &str, description: &str, value: fn(&str) -> String| {
        let entries = aligned(job.groups.iter().map(|group| (key(&group.name), value(&group.name))).collect(), "    ");
        format!("\noutput \"{name}\" {{\n  description = \"{description}\"\n\n  value = {{\n{entries}  }}\n}}\n")
    };
    let mut text = comment("#", &findings.opening(&[]));
    text += &output("user_data", "By group: base64, for the user_data of an aws_launch_template", |group| {
        link(&Link::File(format!("{group}/{USER_DATA}")))
    });
    text += &output(
        "user_data_template_path",
        "By group: for the input of that name of terraform-aws-modules/eks",
        |group| format!("\"${{path.module}}/{group}/{TEMPLATE}\""),
    );
    if !job.user_data_only {
        text += &output("launch_template_id", "By group", |group| {
            link(&Link::Attribute(Type::Template, group.into(), "id".into()))
        });
    }
    text
}

fn type_name(kind: Type) -> &'static str {
    match kind {
        Type::Cluster => "aws_eks_cluster",
        Type::Parameter => "aws_ssm_parameter",
        Type::AccessEntry => "aws_eks_access_entry",
        Type::Profile => "aws_iam_instance_profile",
        Type::PlacementGroup => "aws_placement_group",
        Type::Template => "aws_launch_template",
        Type::NodeGroup => "aws_eks_node_group",
        Type::ScalingGroup => "aws_autoscaling_group",
    }
}

fn identifier(name: &str) -> String {
    let start = if name.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "_" };
    start.to_owned() + &name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

fn resource(resource: &Resource) -> String {
    let mut sections = sections(&resource.arguments, "  ");
    sections.extend(resource.ignored.map(|argument| {
        format!("  # The autoscaler owns the size once the group exists.\n  lifecycle {{\n    ignore_changes = [{argument}]\n  }}\n")
    }));
    // The template has to move to the new one before the old one can go.
    sections.extend(
        (resource.kind == Type::PlacementGroup)
            .then(|| "  lifecycle {\n    create_before_destroy = true\n  }\n".into()),
    );
    format!(
        "\n{}{} \"{}\" \"{}\" {{\n{}}}\n",
        comment("#", resource.comment.as_slice()),
        if resource.kind.is_data() { "data" } else { "resource" },
        type_name(resource.kind),
        identifier(&resource.name),
        sections.join("\n")
    )
}

/// The parts of a block's body, which blank lines set apart.
fn sections(block: &Value, indent: &str) -> Vec<String> {
    let inner = format!("{indent}  ");
    let nested = |name: &str, block| format!("{indent}{name} {{\n{}{indent}}}\n", sections(block, &inner).join("\n"));
    let (mut simple, mut sections) = (Vec::new(), Vec::new());
    for (name, shape) in provider::arguments(block) {
        match shape {
            Shape::Block(block) => sections.push(nested(name, block)),
            Shape::Blocks(blocks) => sections.extend(blocks.iter().map(|block| nested(name, block))),
            Shape::Map(entries) => {
                let entries =
                    entries.iter().map(|(name, value)| (key(name), expression(&Shape::Scalar(value)))).collect();
                sections.push(format!("{indent}{name} = {{\n{}{indent}}}\n", aligned(entries, &inner)));
            }
            _ => simple.push((name.to_owned(), expression(&shape))),
        }
    }
    sections.splice(..0, (!simple.is_empty()).then(|| aligned(simple, indent)));
    sections
}

/// As `terraform fmt` has them.
fn aligned(pairs: Vec<(String, String)>, indent: &str) -> String {
    let width = pairs.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    pairs.iter().map(|(name, value)| format!("{indent}{name:width$} = {value}\n")).collect()
}

fn expression(shape: &Shape) -> String {
    match shape {
        Shape::Link(to) => link(to),
        Shape::List(items) => {
            format!("[{}]", Vec::from_iter(items.iter().map(|item| expression(&Shape::of("", item)))).join(", "))
        }
        Shape::Scalar(Value::String(text)) => format!("\"{}\"", escaped(text)),
        Shape::Scalar(other) => other.to_string(),
        Shape::Map(_) | Shape::Block(_) | Shape::Blocks(_) => "null".into(),
    }
}

fn link(to: &Link) -> String {
    match to {
        Link::Attribute(kind, name, path) => {
            format!("{}{}.{}.{path}", if kind.is_data() { "data." } else { "" }, type_name(*kind), identifier(name))
        }
        Link::Within(before, inner, after) => format!("\"{}${{{}}}{}\"", escaped(before), link(inner), escaped(after)),
        Link::File(path) => format!("filebase64(\"${{path.module}}/{path}\")"),
    }
}

/// A map that starts with a bare `for` would be a loop.
fn key(name: &str) -> String {
    let is_bare = identifier(name) == name && made_of(name, "-_") && !["for", "null", "true", "false"].contains(&name);
    if is_bare { name.into() } else { format!("\"{}\"", escaped(name)) }
}

/// Text for a template, in which `${` and `%{` would start something.
fn literal(text: &str) -> String {
    text.replace("${", "$${").replace("%{", "%%{")
}

/// The same, for between quotes.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        c if c.is_control() => format!("\\u{:04X}", u32::from(c)),
        c => c.into(),
    };
    literal(text).chars().map(escape).collect()
}
