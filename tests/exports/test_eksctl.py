"""The ClusterConfig against eksctl's schema, and back through `import`."""

import tomllib

import jsonschema
import pytest
import yaml
from rig.schemas import schema

from exports import awkward, fleets
from exports.project import AMI, ROLE


@pytest.fixture
def config(project):
    more = {"efa": True, "key_pair": "ops", "subnets": project.file["defaults"]["subnets"][:1]}
    project.file["groups"] = fleets.VARIED | awkward.groups(AMI) | {"efa": more}
    project.file["groups"]["self-full"] = fleets.COMMON | {"kind": "self-managed", "rollout": {}}
    project.file["cluster"]["auto_mode"] = {"enabled": True}
    [config] = project.documents("eksctl")
    return config


def test_it_passes_the_schema(config):
    validator = jsonschema.Draft7Validator(schema("eksctl.schema.json"))
    assert [error.message for error in validator.iter_errors(config)] == []
    config["managedNodeGroups"][0]["preBootstrapCommand"] = []
    assert not validator.is_valid(config)


def test_it_keeps_the_rules_that_the_schema_leaves_out(config):
    assert config["autoModeConfig"] == {"enabled": True, "nodePools": []}
    for group in config["managedNodeGroups"]:
        family, override = group["amiFamily"], group.get("overrideBootstrapCommand")
        assert group["updateConfig"]["maxUnavailable"] <= group["maxSize"]
        if family == "Bottlerocket":
            assert (override, group.get("preBootstrapCommands")) == (None, None)
            assert "kubernetes" not in group["bottlerocket"]["settings"]
            assert group["labels"]["nodeprep/group"] == group["name"]
        elif family == "AmazonLinux2023":
            assert "cluster" not in yaml.safe_load(override)["spec"]
        else:
            assert bool(override) == ("ami" in group)
            assert all(command.startswith("#!") for command in group["preBootstrapCommands"])


def test_its_groups_are_imported_as_they_were(project):
    group = {key: value for key, value in fleets.COMMON.items() if key not in ("node", "volumes")}
    project.file["groups"] = {"web": group | {"os": "bottlerocket"}}
    file = project.export("eksctl") / "cluster.yaml"
    imported = tomllib.loads(project.nodeprep("import", "eksctl", file).stdout)["groups"]["web"]
    labels = {key: value for key, value in imported["labels"].items() if "eksctl.io" not in key}
    assert (imported | {"labels": labels}).items() >= (group | {"node_role": ROLE}).items()
