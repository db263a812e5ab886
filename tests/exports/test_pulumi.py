"""The program against the real provider's types, and run on Pulumi's mocks."""

import base64

import pytest

from exports import awkward, fleets
from exports.programs import pulumi_resources, typescript
from exports.project import AMI, SECURITY_GROUP

pytestmark = pytest.mark.slow


def test_every_kind_of_group_has_the_providers_types_and_awkward_text_arrives(project):
    texts = awkward.groups(AMI)
    project.file["groups"] = fleets.PROVIDER | texts
    folder = project.export("pulumi")
    typescript(folder)
    made = pulumi_resources(folder)

    for name in project.file["groups"]:
        exported = (folder / name / "user-data").read_bytes()
        assert base64.b64decode(made["LaunchTemplate", name]["userData"]) == exported
    for name, group in texts.items():
        assert made["NodeGroup", name]["tags"] == group["tags"] | {"nodeprep/group": name}
    assert made["LaunchTemplate", "full"]["vpcSecurityGroupIds"] == ["sg-cluster", SECURITY_GROUP]
    assert made["NodeGroup", "full"]["launchTemplate"] == {"id": "id-full", "version": "7"}
    assert made["NodeGroup", "spread"]["updateConfig"]["updateStrategy"] == "MINIMAL"
    assert made["LaunchTemplate", "self-spot"]["imageId"] == (
        "value of /aws/service/eks/optimized-ami/1.33/amazon-linux-2/recommended/image_id"
    )
    assert [name for kind, name in made if kind == "AccessEntry"] == ["a@b"]

    program = folder / "index.ts"
    program.write_text(program.read_text().replace("httpTokens", "httpToken"))
    assert "httpToken" in typescript(folder, check=False).stdout


def test_the_clusters_address_is_filled_in(project):
    project.file["groups"] = {"web": {"ami": AMI}, "rocket": {"ami": AMI, "os": "bottlerocket"}}
    built = {name: project.built(name) for name in project.file["groups"]}
    authority = project.file["cluster"]["certificate_authority"].encode()
    project.file["cluster"] = {"name": "prod", "region": "us-east-1"}
    folder = project.export("pulumi")
    typescript(folder)
    made = pulumi_resources(folder)
    for name, user_data in built.items():
        filled = base64.b64decode(made["LaunchTemplate", name]["userData"])
        assert filled == user_data.replace(authority, b"the-authority")
