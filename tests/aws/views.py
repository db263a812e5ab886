"""What the fake's account holds, in the shapes that the tests compare."""

import base64
import email
import hashlib
import json

from fake_aws.services.launch import template_of
from fake_aws.state import tag_map

from aws.project import PREFIX

WEB = "nodeprep.prod.web"
OURS = {"nodeprep/cluster": "prod", "nodeprep/group": "web"}
AUTOSCALER = "k8s.io/cluster-autoscaler/node-template"


def tags(resource):
    return tag_map(resource["Tags"])


def template(aws, name=WEB):
    [found] = [t for t in aws.state.templates.values() if t["LaunchTemplateName"] == name]
    return found


def versions(aws, name=WEB):
    return list(template(aws, name)["_versions"])


def data(aws, version="$Latest"):
    return aws.world.template_data(WEB, version)


def volumes(aws):
    return {mapping["DeviceName"]: mapping["Ebs"] for mapping in data(aws)["BlockDeviceMappings"]}


def nodegroup(aws, name="web"):
    return aws.state.nodegroups[name]


def scaling_group(aws, name="web"):
    """EKS's Auto Scaling group for a node group, or ours for a self-managed one."""
    managed = aws.state.nodegroups.get(name)
    return aws.state.asgs[managed["_asg"] if managed else f"nodeprep.prod.{name}"]


def launched_version(aws, name="web"):
    """The template version from which a self-managed group launches."""
    return template_of(scaling_group(aws, name))["Version"]


def node_ids(aws, name="web"):
    return {instance["InstanceId"] for instance in aws.world.instances(name)}


def running_user_data(aws, name="web"):
    """The user data that all of a group's nodes were launched with."""
    [version] = {instance["_source"]["Version"] for instance in aws.world.instances(name)}
    return aws.world.user_data(WEB, version)


def node_config(user_data):
    parts = email.message_from_bytes(user_data).walk()
    [part] = [part for part in parts if part.get_content_type() == "application/node.eks.aws"]
    return json.loads(part.get_payload())["spec"]


def profile(aws, name="web"):
    """The instance profile that a self-managed group's template names."""
    named = aws.world.template_data(f"nodeprep.prod.{name}")["IamInstanceProfile"]["Name"]
    return aws.state.profiles[named]


def placement_groups(aws):
    return {group["GroupName"]: group for group in aws.state.placement_groups.values()}


def placed_in(aws, name="web"):
    return {instance["Placement"].get("GroupName") for instance in aws.world.instances(name)}


def stored(aws, folder):
    """The objects in one of the store's folders, by name."""
    start = f"{PREFIX}/{folder}/"
    objects = aws.state.buckets[aws.world.bucket].items()
    return {key.removeprefix(start): o["Body"] for key, o in objects if key.startswith(start)}


def digest(envelope):
    return hashlib.sha256(base64.b64decode(json.loads(envelope)["payload"])).hexdigest()


def inventory(aws):
    """Everything that `destroy` could remove, by kind and name. Empty in a new account."""
    state = aws.state
    return {
        *(("template", t["LaunchTemplateName"]) for t in state.templates.values()),
        *(("node group", name) for name in state.nodegroups),
        *(("scaling group", name) for name in state.asgs),
        *(("placement group", name) for name in placement_groups(aws)),
        *(("profile", name) for name in state.profiles),
        *(("access entry", arn) for arn, entry in state.access_entries.items() if entry["tags"]),
        *(("lock", name) for name in stored(aws, "locks")),
    }


def node_versions(aws, name="web"):
    """The template version of each of a group's nodes."""
    return sorted(int(instance["_source"]["Version"]) for instance in aws.world.instances(name))


def group_version(aws, name="web"):
    """The template version that a group of either kind gives to new nodes."""
    managed = aws.state.nodegroups.get(name)
    return int(managed["launchTemplate"]["version"] if managed else launched_version(aws))


def leftovers(aws):
    """Whatever there is of a canary or of a roll's journal."""
    journals = [t for t in aws.state.templates.values() if "nodeprep/roll" in tags(t)]
    canaries = {entry for entry in inventory(aws) if "canary" in entry[1]}
    return canaries | {("journal", tags(template)["nodeprep/roll"]) for template in journals}
