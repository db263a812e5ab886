"""A fleet that uses every kind of resource, and edits of it that take many calls."""

from aws.project import large_script, script


def everything(project):
    world = project.aws.world
    project.file["cluster"]["auto_mode"] = {
        "enabled": True,
        "node_pools": ["system"],
        "node_role": world.auto_role,
    }
    project.web.update(
        placement={"strategy": "partition", "partitions": 3},
        labels={"team": "data", "old": "yes"},
        taints=["a=1:NoSchedule", "b:NoExecute", "c=3:PreferNoSchedule"],
        security_groups=list(world.security_groups),
        instance_types=["m6i.large", "m6i.xlarge"],
        tags={"owner": "platform", "gone": "soon"},
        node=large_script(),
    )
    project.groups["own"] = {
        "kind": "self-managed",
        "node_role": world.other_role,
        "labels": {"team": "batch"},
    }
    if project.is_blind:
        # Its nodes could not be rolled.
        project.groups["own"]["size"] = {"min": 0, "desired": 0}
    project.groups["bare"] = {"kind": "template"}


def change(project):
    """Changes each of those groups in ways that need no new one."""
    project.file["cluster"]["auto_mode"]["node_pools"] = ["general-purpose", "system"]
    project.web.update(
        labels={"team": "search"},
        size={"min": 3, "max": 6, "desired": 3},
        tags={"owner": "search"},
        node=large_script(1),
    )
    own = project.groups["own"]
    own.update(labels={"tier": "low"}, size=own.get("size", {}) | {"max": 4}, node=script())
    project.groups["bare"].update(node=script())


def replace(project):
    """Makes the managed group need a successor, in another placement group."""
    project.web.update(instance_types=["m6id.large"], placement={"strategy": "spread"})
