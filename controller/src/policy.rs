//! The least IAM privileges that one fleet file needs.

use std::collections::BTreeSet;

use nodeprep_manifest::{
    Secret, SecretService, Source, region,
    store::{Address, Location},
};
use serde_json::{Value, json};

use crate::{
    fleet::{Delivery, Fleet, Group, KeySource, Kind, Placement},
    names::{self, CLUSTER_TAG},
};

fn has_canary(group: &Group) -> bool {
    group.kind != Kind::Template && group.compute.canary > 0
}

/// Builds ARNs. A region or an account that the file does not show is `*`.
struct Scope<'a> {
    fleet: &'a Fleet,
    groups: &'a [&'a Group],
    partition: &'a str,
    region: &'a str,
    account: &'a str,
    statements: Vec<Value>,
}

impl<'a> Scope<'a> {
    fn new(fleet: &'a Fleet, groups: &'a [&'a Group]) -> Self {
        let auto_role = fleet.cluster.auto_mode.iter().filter_map(|mode| mode.node_role.as_deref());
        let role = groups.iter().filter_map(|group| group.compute.node_role.as_deref()).chain(auto_role).next();
        let part = |index| role.and_then(|role| role.split(':').nth(index));
        let region = fleet.cluster.region.as_deref();
        let partition = region.map(region::partition).or(part(1)).unwrap_or("aws");
        Self {
            fleet,
            groups,
            partition,
            region: region.unwrap_or("*"),
            account: part(4).unwrap_or("*"),
            statements: Vec::new(),
        }
    }

    fn arn(&self, service: &str, resource: &str) -> String {
        match service {
            "s3" => format!("arn:{}:s3:::{resource}", self.partition),
            "iam" => format!("arn:{}:iam::{}:{resource}", self.partition, self.account),
            _ => format!("arn:{}:{service}:{}:{}:{resource}", self.partition, self.region, self.account),
        }
    }

    fn any(&self, holds: impl Fn(&Group) -> bool) -> bool {
        self.groups.iter().any(|group| holds(group))
    }

    /// `actions` is a service and its operations, separated by spaces.
    fn allow(&mut self, id: &str, actions: &[&str], resources: &[String], condition: Option<(&str, Value)>) {
        let expand = |line: &&str| {
            let (service, operations) = line.split_once(' ').unwrap_or_default();
            operations.split(' ').map(|operation| format!("{service}:{operation}")).collect::<Vec<_>>()
        };
        let actions: BTreeSet<String> = actions.iter().flat_map(expand).collect();
        let mut statement = json!({ "Sid": id, "Effect": "Allow", "Action": actions, "Resource": resources.iter().collect::<BTreeSet<_>>() });
        if let Some((key, value)) = condition {
            statement["Condition"] = json!({ "StringEquals": { key: value } });
        }
        self.statements.extend((!resources.is_empty()).then_some(statement));
    }

    /// Allows only where the resource has, or the request sets, our tag.
    fn allow_ours(&mut self, id: &str, actions: &[&str], resources: &[String], tag_kind: &str) {
        self.allow(
            id,
            actions,
            resources,
            Some((&format!("aws:{tag_kind}/{CLUSTER_TAG}"), json!(self.fleet.cluster.name))),
        );
    }

    /// Any wider right to make access entries would be a right to administer the cluster.
    fn allow_entries(&mut self, id: &str, roles: &[String], kind: &str) {
        let cluster = self.arn("eks", &format!("cluster/{}", self.fleet.cluster.name));
        let condition = json!({ "eks:principalArn": BTreeSet::from_iter(roles), "eks:accessEntryType": kind });
        let statement = json!({ "Sid": id, "Effect": "Allow", "Action": ["eks:CreateAccessEntry"], "Resource": [cluster], "Condition": { "StringEquals": condition } });
        self.statements.extend((!roles.is_empty()).then_some(statement));
    }

    fn finish(self) -> Value {
        json!({ "Version": "2012-10-17", "Statement": self.statements })
    }

    fn roles(&self, kinds: &[Kind]) -> Vec<String> {
        self.groups
            .iter()
            .filter(|group| kinds.contains(&group.kind))
            .filter_map(|group| group.compute.node_role.clone())
            .collect()
    }

    fn reading(&mut self) {
        let cluster = &self.fleet.cluster.name;
        let mut describes = vec![
            "ec2 DescribeImages DescribeInstanceTypes DescribeLaunchTemplateVersions DescribeLaunchTemplates DescribeSubnets",
            "ec2 DescribeInstances DescribePlacementGroups DescribeRouteTables DescribeSecurityGroups",
            "autoscaling DescribeAutoScalingGroups DescribeScalingActivities",
        ];
        describes.extend(self.any(|group| group.compute.key_pair.is_some()).then_some("ec2 DescribeKeyPairs"));
        describes.extend(
            self.any(|group| group.compute.capacity_reservation.is_some())
                .then_some("ec2 DescribeCapacityReservations"),
        );
        self.allow("Describe", &describes, &["*".into()], None);
        let resources = [
            self.arn("eks", &format!("cluster/{cluster}")),
            self.arn("eks", &format!("nodegroup/{cluster}/*")),
            self.arn("eks", &format!("access-entry/{cluster}/*")),
        ];
        self.allow("ReadCluster", &["eks DescribeAccessEntry DescribeCluster DescribeNodegroup DescribeUpdate ListAccessEntries ListNodegroups ListUpdates"], &resources, None);
        self.allow_ours("ReadConsoles", &["ec2 GetConsoleOutput"], &[self.arn("ec2", "instance/*")], "ResourceTag");
        if self.any(|group| group.ami.is_none()) {
            let parameters = ["eks", "canonical", "bottlerocket"]
                .map(|owner| format!("arn:{}:ssm:{}::parameter/aws/service/{owner}/*", self.partition, self.region));
            self.allow("FindImages", &["ssm GetParameter"], &parameters, None);
        }
    }

    fn templates(&mut self) {
        let mut creates = vec!["ec2 CreateLaunchTemplate"];
        creates.extend(
            self.any(|group| match group.compute.placement {
                Some(Placement::Own { .. }) => true,
                Some(_) => has_canary(group),
                None => false,
            })
            .then_some("ec2 CreatePlacementGroup"),
        );
        let resources = [self.arn("ec2", "launch-template/*"), self.arn("ec2", "placement-group/*")];
        self.allow_ours("CreateTemplates", &creates, &resources, "RequestTag");
        let changes = [
            "ec2 CreateLaunchTemplateVersion CreateTags DeleteLaunchTemplate DeletePlacementGroup DeleteTags ModifyLaunchTemplate",
        ];
        self.allow_ours("ChangeOwnTemplates", &changes, &resources, "ResourceTag");
        let on_create = json!(["CreateLaunchTemplate", "CreatePlacementGroup", "RunInstances"]);
        self.allow("TagOnCreate", &["ec2 CreateTags"], &[self.arn("ec2", "*")], Some(("ec2:CreateAction", on_create)));
        if self.any(|group| group.kind != Kind::Template) {
            // EKS and Auto Scaling try a launch with the caller's own rights. Images, snapshots and
            // shared subnets are of other accounts.
            let kinds = [
                "image",
                "snapshot",
                "subnet",
                "security-group",
                "key-pair",
                "placement-group",
                "capacity-reservation",
                "volume",
                "network-interface",
            ];
            let parts = kinds.map(|kind| format!("arn:{}:ec2:{}:*:{kind}/*", self.partition, self.region));
            self.allow("LaunchWith", &["ec2 RunInstances"], &parts, None);
            self.allow_ours("LaunchFromOwnTemplates", &["ec2 RunInstances"], &resources[..1], "ResourceTag");
            self.allow_ours(
                "LaunchTaggedInstances",
                &["ec2 RunInstances"],
                &[self.arn("ec2", "instance/*")],
                "RequestTag",
            );
        }
    }

    fn groups(&mut self) {
        let (cluster, prefix) = (&self.fleet.cluster.name, names::prefix(&self.fleet.cluster.name));
        let scaling = |scope: &Self, name: &str| {
            [scope.arn("autoscaling", &format!("autoScalingGroup:*:autoScalingGroupName/{name}*"))]
        };
        let (the_cluster, node_groups, entries) = (
            self.arn("eks", &format!("cluster/{cluster}")),
            self.arn("eks", &format!("nodegroup/{cluster}/*")),
            self.arn("eks", &format!("access-entry/{cluster}/*")),
        );
        let own_profiles = [self.arn("iam", &format!("instance-profile/{prefix}*"))];
        let mut creates = Vec::new();
        let mut linked = Vec::new();
        // Without the cluster's API, or with a new role, a self-managed group's canary is a node group too.
        if self.any(|group| group.kind == Kind::Managed || has_canary(group)) {
            creates.push("eks CreateNodegroup TagResource");
            linked.extend(["eks-nodegroup.amazonaws.com", "autoscaling.amazonaws.com"]);
        }
        if self.any(|group| group.kind == Kind::Managed) {
            self.allow(
                "TagForAutoscaler",
                &["autoscaling CreateOrUpdateTags DeleteTags"],
                &scaling(self, "eks-"),
                None,
            );
        }
        if self.any(|group| group.kind == Kind::SelfManaged) {
            creates.push("eks TagResource");
            self.allow_entries("NodeAccess", &self.roles(&[Kind::SelfManaged]), "EC2_LINUX");
            linked.push("autoscaling.amazonaws.com");
            self.allow(
                "ScalingGroups",
                &["autoscaling CreateAutoScalingGroup CreateOrUpdateTags DeleteTags UpdateAutoScalingGroup"],
                &scaling(self, &prefix),
                None,
            );
            let terminate = ["autoscaling TerminateInstanceInAutoScalingGroup"];
            self.allow_ours("RollOwnScalingGroups", &terminate, &scaling(self, &prefix), "ResourceTag");
            self.allow(
                "Profiles",
                &["iam AddRoleToInstanceProfile CreateInstanceProfile TagInstanceProfile"],
                &own_profiles,
                None,
            );
        }
        if !creates.is_empty() {
            self.allow_ours(
                "CreateInCluster",
                &creates,
                &[the_cluster.clone(), node_groups.clone(), entries.clone()],
                "RequestTag",
            );
            let roles = [self.arn("iam", "role/aws-service-role/*")];
            self.allow(
                "ServiceRoles",
                &["iam CreateServiceLinkedRole"],
                &roles,
                Some(("iam:AWSServiceName", json!(BTreeSet::from_iter(linked)))),
            );
            // Until it exists, IAM knows the role by its name alone.
            let unmade = [self.arn("iam", "role/AWSServiceRoleForAmazonEKSNodegroup")];
            self.allow("ReadServiceRoles", &["iam GetRole"], &[roles, unmade].concat(), None);
        }
        // What an earlier version of the file made can always be removed.
        let changes = [
            "eks DeleteAccessEntry DeleteNodegroup TagResource UntagResource UpdateNodegroupConfig UpdateNodegroupVersion",
        ];
        self.allow_ours("ChangeOwnGroups", &changes, &[node_groups, entries], "ResourceTag");
        self.allow_ours(
            "RemoveOwnScalingGroups",
            &["autoscaling DeleteAutoScalingGroup"],
            &scaling(self, &prefix),
            "ResourceTag",
        );
        self.allow(
            "RemoveOwnProfiles",
            &["iam DeleteInstanceProfile GetInstanceProfile RemoveRoleFromInstanceProfile"],
            &own_profiles,
            None,
        );

        let given = self.groups.iter().filter_map(|group| group.compute.instance_profile.as_ref());
        let given: Vec<String> = given
            .flat_map(|name| ["", "*/"].map(|path| self.arn("iam", &format!("instance-profile/{path}{name}"))))
            .collect();
        self.allow("ReadProfiles", &["iam GetInstanceProfile"], &given, None);
        let mut roles = self.roles(&[Kind::Managed, Kind::SelfManaged]);
        if let Some(mode) = &self.fleet.cluster.auto_mode {
            roles.extend(mode.node_role.clone());
            self.allow("AutoMode", &["eks UpdateClusterConfig"], &[the_cluster], None);
            self.allow_entries("AutoModeAccess", mode.node_role.as_slice(), "EC2");
            let policy =
                json!(format!("arn:{}:eks::aws:cluster-access-policy/AmazonEKSAutoNodePolicy", self.partition));
            let entries =
                Vec::from_iter(mode.node_role.iter().map(|_| self.arn("eks", &format!("access-entry/{cluster}/*"))));
            self.allow("AutoModePolicy", &["eks AssociateAccessPolicy"], &entries, Some(("eks:policyArn", policy)));
        }
        self.allow("NodeRoles", &["iam GetRole ListAttachedRolePolicies PassRole"], &roles, None);
    }

    fn store_and_key(&mut self) {
        if let Some(store) = self.fleet.store.as_ref().and_then(Address::s3) {
            let under = |name: &str| self.arn("s3", &format!("{}/{}", store.bucket, store.join(name).key));
            let (objects, lock) = (
                [under("agents/*"), under("manifests/*")],
                [under(&format!("locks/{}.json", self.fleet.cluster.name))],
            );
            self.allow("Publish", &["s3 GetObject PutObject"], &objects, None);
            self.allow("Lock", &["s3 DeleteObject GetObject PutObject"], &lock, None);
            // Without this, S3 answers "denied" for an object that is not there yet.
            self.allow("SeeWhatIsMissing", &["s3 ListBucket"], &[self.arn("s3", &store.bucket)], None);
        }
        if let Some(KeySource::Kms(key)) = &self.fleet.signing_key {
            let alias = key.find("alias/").map(|start| ("kms:RequestAlias", json!(key[start..])));
            let resource = match key {
                _ if alias.is_some() => self.arn("kms", "key/*"),
                arn if arn.starts_with("arn:") => arn.clone(),
                id => self.arn("kms", &format!("key/{id}")),
            };
            self.allow("Sign", &["kms GetPublicKey Sign"], &[resource], alias);
        }
    }
}

/// The policy for whoever runs nodeprep's commands.
pub fn controller(fleet: &Fleet, groups: &[&Group]) -> Value {
    let mut scope = Scope::new(fleet, groups);
    scope.reading();
    scope.templates();
    scope.groups();
    scope.store_and_key();
    scope.finish()
}

/// What the nodes' role needs for nodeprep, if anything, and the AWS policies that any EKS node needs.
pub fn node(fleet: &Fleet, groups: &[&Group]) -> (Option<Value>, Vec<String>) {
    let mut scope = Scope::new(fleet, groups);
    let managed = ["AmazonEKSWorkerNodePolicy", "AmazonEC2ContainerRegistryPullOnly"]
        .map(|name| format!("arn:{}:iam::aws:policy/{name}", scope.partition));
    let mut folders = vec!["manifests/*"];
    folders.extend(scope.any(|group| group.delivery == Some(Delivery::Pulled)).then_some("agents/*"));
    let stored =
        fleet.store.iter().filter_map(Address::s3).flat_map(|store| folders.iter().map(|folder| store.join(folder)));
    let files = groups.iter().flat_map(|group| group.manifest.files.values()).filter_map(|file| match &file.source {
        Source::Download { url, .. } => url.parse::<Location>().ok(),
        _ => None,
    });
    let objects: Vec<String> = stored
        .chain(files.collect::<BTreeSet<_>>())
        .map(|place| scope.arn("s3", &format!("{}/{}", place.bucket, place.key)))
        .collect();
    scope.allow("Fetch", &["s3 GetObject"], &objects, None);

    let secrets: BTreeSet<Secret> = groups.iter().flat_map(|group| group.manifest.secrets()).collect();
    for (service, name, action) in [
        (SecretService::Ssm, "Parameters", "ssm GetParameter"),
        (SecretService::SecretsManager, "Secrets", "secretsmanager GetSecretValue"),
    ] {
        let arn = |secret: &Secret| match (service, secret.id.as_str()) {
            (_, arn) if arn.starts_with("arn:") => arn.into(),
            // A version or label may follow the name.
            (SecretService::Ssm, id) => {
                scope.arn("ssm", &format!("parameter/{}", id.split(':').next().unwrap_or(id).trim_start_matches('/')))
            }
            // Secrets Manager adds six characters of its own.
            (SecretService::SecretsManager, id) => scope.arn("secretsmanager", &format!("secret:{id}-??????")),
        };
        let arns: BTreeSet<String> = secrets.iter().filter(|secret| secret.service == service).map(arn).collect();
        scope.allow(name, &[action], &Vec::from_iter(arns), None);
    }
    ((!objects.is_empty() || !secrets.is_empty()).then(|| scope.finish()), managed.into())
}
