//! Turns the merged trees into a [`Fleet`], finding the mistakes that show only after merging.

use nodeprep_manifest::{
    Manifest, Os, Problem,
    keys::PublicKey,
    kubelet::{Registration, Taint},
    rules,
};

use super::{
    Cluster, Delivery, Fleet, Group, KeySource, Options, bottlerocket, clean_cluster_ca, compute,
    diagnostics::Diagnostics, layers::Layers, node::NodeReader, node_config, proxy, tree::Node,
};
use crate::files;

pub fn fleet(layers: &Layers, options: Options, found: &mut Diagnostics) -> Fleet {
    let top = layers.top();
    if let Some(main) = layers.main().filter(|main| main.get("version").is_none()) {
        found.error(main.at, Problem::new("`version` is missing", "put `version = 1` on the first line"));
    }
    if top.get("cluster.name").is_none() {
        found.error(
            top.place_of("cluster"),
            Problem::new("`cluster.name` is missing", "add `name = \"...\"` under [cluster]"),
        );
    }
    if top.text("signing.expires").and_then(|day| rules::day(day).ok()).is_some_and(|day| day < options.now.date()) {
        found.warn(
            top.place_of("signing.expires"),
            Problem::new(
                "this day has passed, so every new node will refuse the manifest",
                "move it, or remove the key",
            ),
        );
    }
    let (cluster, groups, mut reader) = (cluster(&top, found), layers.groups(found), NodeReader::new(options.now));
    let read_group = |name| {
        let tree = groups.merged(name, found);
        let group = Group { is_implied: groups.is_implied(name), ..group(name, &tree, &top, &mut reader, found) };
        compute::check(&group, &tree, cluster.auto_mode.as_ref(), found);
        group
    };
    let groups = groups.names().into_iter().map(read_group).collect();
    let path = |key: &str, path: &str| found.path_from(top.place_of(key), path);
    let signing_key = top.text("signing.key").map(|key| match key.into() {
        KeySource::File(_) => KeySource::File(path("signing.key", key)),
        kms => kms,
    });
    let agent_dir = top.text("delivery.agent_dir").map(|dir| path("delivery.agent_dir", dir));
    let trust = if options.with_trust { trust(&top, found) } else { Vec::new() };
    Fleet { cluster, signing_key, trust, store: top.parsed("delivery.store"), agent_dir, groups }
}

fn cluster(top: &Node, found: &mut Diagnostics) -> Cluster {
    Cluster {
        name: top.string("cluster.name").unwrap_or_default(),
        region: top.string("cluster.region"),
        endpoint: top.text("cluster.endpoint").map(|url| url.trim_end_matches('/').to_owned()),
        certificate_authority: top.text("cluster.certificate_authority").and_then(clean_cluster_ca),
        service_cidr: top.string("cluster.service_cidr"),
        private_endpoint: top.flag("cluster.private_endpoint"),
        auto_mode: compute::auto_mode(top, found),
        at: top.place_of("cluster"),
    }
}

fn trust(top: &Node, found: &mut Diagnostics) -> Vec<PublicKey> {
    let mut keys = Vec::new();
    for (item, name) in top.items("signing.trust").iter().filter_map(|item| Some((item, item.as_text()?))) {
        let path = found.path_from(item.at, name);
        let read = files::read(&path, 1 << 20)
            .and_then(|bytes| PublicKey::read_all(&bytes).map_err(|problem| problem.at(name)));
        keys.extend(found.check(item.at, read).into_iter().flatten());
    }
    keys.sort();
    keys.dedup();
    keys
}

fn group(name: &str, tree: &Node, top: &Node, reader: &mut NodeReader, found: &mut Diagnostics) -> Group {
    let mut manifest =
        Manifest::new(top.text("cluster.name").unwrap_or_default(), name, tree.parsed("os").unwrap_or_default());
    manifest.region = top.string("cluster.region");
    manifest.expires = top.string("signing.expires");
    let compute = compute::read(tree, top, found);
    if let Some(node) = tree.get("node") {
        reader.read(node, &compute, &mut manifest, found);
    }
    let is_bottlerocket = manifest.os == Os::Bottlerocket;
    let raw_bottlerocket = tree.get("raw.bottlerocket");
    if is_bottlerocket {
        bottlerocket::check(&manifest, tree, top, found);
    } else if let Some(raw) = raw_bottlerocket {
        found.error(raw.at, Problem::new("`raw.bottlerocket` needs `os = \"bottlerocket\"`", "set that, or remove it"));
    }
    let delivery = tree.get("agent").or(tree.get("delivery.agent")).or(top.get("delivery.agent"));
    let delivery = delivery.filter(|_| !is_bottlerocket);
    let mut group = Group {
        name: name.into(),
        kind: tree.parsed("kind").unwrap_or_default(),
        ami: tree.string("ami"),
        delivery: delivery.and_then(|node| node.as_text()?.parse().ok()),
        capacity: tree.parsed("capacity").unwrap_or_default(),
        registration: Registration { labels: tree.string_map("labels"), taints: taints(tree, found) },
        raw_node_config: tree.get("raw.node_config").map(|raw| node_config::read(raw, &manifest, found)),
        raw_bottlerocket: raw_bottlerocket.map(|raw| raw.get("settings").unwrap_or(raw).json()),
        fetch_certs: String::new(),
        manifest,
        compute,
        is_implied: false,
        at: tree.at,
    };
    if !group.bootstraps_itself()
        && let Some(spec) = &group.raw_node_config
    {
        node_config::uphold(spec, &mut group.manifest.kubelet);
    }
    group.fetch_certs = proxy::fetch_certs(&group, tree, top, found);
    proxy::check(&group, tree, top, found);
    if tree.get("ami").is_none() {
        if let Some(delivery) = delivery.filter(|_| group.delivery == Some(Delivery::Baked)) {
            let what = format!(
                "group `{name}` has a baked agent but no `ami`, and EKS's own image has no agent: its nodes would not join"
            );
            found.warn(
                delivery.at,
                Problem::new(
                    what,
                    "set `ami` to an image on which `nodeprep-agent install` was run, or `agent = \"pulled\"`",
                ),
            );
        }
        if !group.manifest.os.image().is_from_eks && !group.bootstraps_itself() {
            found.warn(
                tree.place_of("os"),
                Problem::new(
                    format!("group `{name}` has no `ami`, and EKS has no Ubuntu image of its own"),
                    "set `ami` for `build`; `apply` looks one up",
                ),
            );
        }
    }
    group
}

fn taints(tree: &Node, found: &mut Diagnostics) -> Vec<Taint> {
    let mut taints: Vec<Taint> = Vec::new();
    for (item, taint) in
        tree.items("taints").iter().filter_map(|item| Some((item, item.as_text()?.parse::<Taint>().ok()?)))
    {
        if taints.iter().any(|earlier| earlier.clashes_with(&taint)) {
            found.error(
                item.at,
                Problem::new(
                    format!("a node can hold only one `{}` taint with the effect {}", taint.key, taint.effect),
                    "keep one of them",
                ),
            );
        }
        taints.push(taint);
    }
    taints
}
