"""An export goes by an instance type's name, since it cannot ask EC2. moto has EC2's answers."""

import re

from moto.ec2.models.instance_types import INSTANCE_TYPES


def expected(found):
    architecture = (
        "ARM_64" if "arm64" in found["ProcessorInfo"]["SupportedArchitectures"] else "x86_64"
    )
    makers = {gpu["Manufacturer"] for gpu in found.get("GpuInfo", {}).get("Gpus", [])}
    # The newest Trainium types are listed without their devices.
    is_neuron = "NeuronInfo" in found or found["InstanceType"].startswith(("trn2u.", "trn3."))
    variant = "NVIDIA" if "NVIDIA" in makers else "NEURON" if is_neuron else "STANDARD"
    return f"AL2023_{architecture}_{variant}"


def test_every_family_gets_the_image_that_ec2s_own_description_calls_for(project):
    families = {
        name.split(".")[0]: name for name in sorted(INSTANCE_TYPES) if not name.startswith("mac")
    }
    assert len(families) > 100
    project.file["groups"] = {
        family: {"instance_types": [name], "release": "latest"} for family, name in families.items()
    }
    main = (project.export("terraform") / "main.tf").read_text()
    chosen = dict(re.findall(r'node_group_name = "(.*)"\n +ami_type += "(.*)"', main))
    assert chosen == {family: expected(INSTANCE_TYPES[name]) for family, name in families.items()}
