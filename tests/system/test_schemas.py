"""Fleet files against our schema, and what we write against nodeadm's."""

import base64
import email
import json
import tomllib
from pathlib import Path

import jsonschema
import pytest
import yaml
from rig import schemas
from rig.host import run

from system.project import AMI

CHECKOUT = Path(__file__).resolve().parents[2]
SETTINGS = """
    defaults.labels = { team = "data" }
    defaults.taints = ["gpu:NoSchedule"]
    node.kubelet = { flags = ["--v=2"], config.evictionHard."memory.available" = "5%" }
"""


@pytest.fixture(scope="module")
def fleet_schema(nodeprep):
    schema = json.loads(run(nodeprep, "schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_the_examples_and_the_starter_fit_the_schema(fleet_schema, project):
    project.nodeprep("init")
    examples = list(CHECKOUT.glob("examples/*/nodeprep.toml"))
    assert examples
    for file in [*examples, project.folder / "nodeprep.toml"]:
        assert list(fleet_schema.iter_errors(tomllib.loads(file.read_text()))) == [], file


@pytest.mark.parametrize(
    ("line", "valid"),
    [
        ("groups.a = { ami = false, node.certs.corp = false }", True),
        ("node.kubelet.max_pods = 'max_pods - 2'", True),
        ("node.kubelet.max_pods = 0", False),
        ("node.mirror = {}", False),
        ("groups.a.os = 'debian'", False),
        ("groups.a.ami = true", False),
    ],
)
def test_the_schema_and_build_agree(fleet_schema, project, line, valid):
    built = project.build(line, check=False).returncode == 0
    fits = fleet_schema.is_valid(tomllib.loads((project.folder / "nodeprep.toml").read_text()))
    assert (built, fits) == (valid, valid)


def closed(schema):
    """nodeadm ignores a field that it does not know, so here that is an error."""
    for field in schema.get("properties", {}).values():
        closed(field)
    if "properties" in schema:
        schema["additionalProperties"] = False
    # The CRD calls each value an object, but nodeadm takes any JSON, as its own examples show.
    if schema.get("additionalProperties") and "properties" not in schema:
        schema["additionalProperties"] = True
    return schema


@pytest.mark.parametrize(
    "extra",
    [
        "",
        f"defaults.ami = '{AMI}'\ndefaults.node.kubelet.max_pods = 58",
        "defaults.node.kubelet.max_pods = 'max_pods - 2'",
        "defaults.node.kubelet.config.staticPodPath = '/var/log/é🙂'",
    ],
)
def test_the_node_config_uses_only_what_nodeadm_knows(project, extra):
    version = schemas.schema("node.eks.aws_nodeconfigs.yaml")["spec"]["versions"][0]
    project.build(SETTINGS + extra)
    parts = email.message_from_string(project.user_data).walk()
    [body] = [p.get_payload() for p in parts if p.get_content_type() == "application/node.eks.aws"]
    config = yaml.safe_load(body if body.startswith("{") else base64.b64decode(body))
    jsonschema.validate(config, closed(version["schema"]["openAPIV3Schema"]))
    assert config["apiVersion"] == f"node.eks.aws/{version['name']}"
    assert config["spec"]["kubelet"]["config"]["evictionHard"] == {"memory.available": "5%"}
