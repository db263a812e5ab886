//! A launch template's user data.

use nodeprep_manifest::{Os, Phase, Problem, When, rules};

use super::{
    Format,
    bootstrap::Joining,
    cloud_config,
    fields::Fields,
    mime::{
        Part, {self},
    },
    script::{
        ONCE, Timing, {self},
    },
    sheet::{Sheet, Table},
};

pub const FORMAT: Format =
    Format { name: "user-data", about: "A shell script or MIME document; plain, base64 or gzip", read };

fn read(input: &[u8], sheet: &mut Sheet) -> Result<(), Problem> {
    if matches!(crate::user_data::read(input), Ok(Some(_))) {
        return Err(Problem::new(
            "nodeprep wrote this user data",
            "use its fleet file, or read it with `nodeprep inspect`",
        ));
    }
    let mut parts: Vec<(usize, Part)> = (1..).zip(mime::parts(input)?).collect();
    if parts.is_empty() {
        return Err(Problem::new("it is empty", "give a launch template's user data"));
    }
    // cloud-init runs boothooks and `bootcmd` as it meets them, and then scripts in the order of their names.
    parts.sort_by_key(|(number, part)| {
        let is_script = part.media_type.starts_with("text/x-shellscript");
        is_script.then(|| {
            (part.media_type == "text/x-shellscript", part.file_name.clone().unwrap_or(format!("part-{number:03}")))
        })
    });
    let (mut table, mut joining, mut last) = (Table::group("default"), Joining::default(), Vec::new());
    for (number, part) in &parts {
        let stem = part.file_name.as_deref().map(|name| name.trim_end_matches(".sh"));
        let stem = stem.filter(|name| name.len() < 50 && rules::entry_name(name).is_ok());
        let name = stem
            .map_or_else(|| if parts.len() == 1 { "user-data".into() } else { format!("part-{number}") }, String::from);
        let mut carry = |text, timing| script::carry(&mut table, &mut joining, &name, text, timing);
        let documents = || Fields::parse(part.text.as_bytes()).map_err(|problem| problem.at(format!("part {number}")));
        match part.media_type.as_str() {
            "text/x-shellscript" | "text/x-shellscript-per-instance" | "text/x-shellscript-per-once" => {
                carry(&part.text, ONCE)
            }
            "text/x-shellscript-per-boot" => carry(&part.text, Timing(When::EveryBoot, Phase::Main)),
            "text/cloud-boothook" => carry(
                part.text.strip_prefix("#cloud-boothook\n").unwrap_or(&part.text),
                Timing(When::EveryBoot, Phase::Early),
            ),
            "application/node.eks.aws" => {
                documents()?.into_iter().for_each(|fields| joining.node_config(&mut table, fields))
            }
            "text/cloud-config" => last.extend(
                documents()?.into_iter().filter_map(|fields| cloud_config::read(&mut table, &mut joining, fields)),
            ),
            "application/toml" => bottlerocket(&mut table, &mut joining, &part.text)?,
            other if parts.len() == 1 => {
                return Err(Problem::new(
                    format!("it is {other}, and no script, NodeConfig or MIME document"),
                    "give the user data itself",
                ));
            }
            other => table.leave_out(format!("part {number}, of type {other}")),
        }
    }
    last.iter().for_each(|commands| script::carry(&mut table, &mut joining, "runcmd", commands, ONCE));

    match joining.os {
        Some(Os::Al2) => table.note("It called bootstrap.sh, as AL2 and Ubuntu do. For Ubuntu, change `os`."),
        Some(_) => {}
        None => table.ask("set `os` unless the image is AL2023"),
    }
    table.set("os", joining.os.map(Os::as_str));
    if !joining.cluster.is_empty() && table.get("ami").is_none() {
        table.ask("this user data joined the cluster by itself, so set `ami`, or `kind = \"self-managed\"`");
    }
    table.ask("for `apply` and `export`, set `node_role`, `subnets` and `instance_types`");
    joining.group.iter().filter(|name| rules::group_name(name).is_ok()).for_each(|name| table.rename(name));
    sheet.name_cluster(joining.cluster.remove("name"));
    joining.cluster.into_iter().for_each(|(key, value)| sheet.cluster.set(key, value));
    sheet.groups.push(table);
    Ok(())
}

fn bottlerocket(table: &mut Table, joining: &mut Joining, text: &str) -> Result<(), Problem> {
    let document = toml::from_str(text)
        .map_err(|error| Problem::new(format!("this is not TOML: {}", error.message()), "mend it"))?;
    let mut settings = Fields::of(Fields::of(document).take("settings").unwrap_or_default());
    joining.os = Some(Os::Bottlerocket);
    for (name, key) in
        [("cluster-name", "name"), ("api-server", "endpoint"), ("cluster-certificate", "certificate_authority")]
    {
        joining.cluster.extend(settings.text(&format!("kubernetes.{name}")).map(|value| (key, value)));
    }
    settings.copy_texts("kubernetes.node-labels", table, "labels");
    if settings.take("container-registry.credentials").is_some() {
        table.leave_out("`container-registry.credentials`, since no secret belongs in user data");
    }
    for (key, values) in settings.map("kubernetes.node-taints") {
        let values = values.as_array().cloned().unwrap_or(vec![values]);
        values
            .iter()
            .filter_map(|value| value.as_str())
            .for_each(|value| table.push("taints", format!("{key}={value}")));
    }
    settings.rest().into_iter().for_each(|(key, value)| table.set_in("raw.bottlerocket", &key, value));
    Ok(())
}
