"""`publish` uploads whatever an export refers to."""

import random
import re

import pytest

from exports.project import AMI

#: Around the size at which a manifest stops fitting, which differs from one tool to the next.
SIZES = range(5_000, 17_000, 600)


@pytest.mark.parametrize("os", ["al2023", "al2"])
def test_every_object_that_an_export_names_is_published(project, os):
    noise = random.Random(0).randbytes(max(SIZES)).hex()
    project.file["defaults"] |= {"ami": AMI, "os": os}
    project.file["groups"] = {
        f"g{size}": {"node": {"files": {"/etc/bulk": {"content": noise[:size]}}}} for size in SIZES
    }
    project.nodeprep("publish", "--out", "store")
    published = {path.name for path in (project.folder / "store/manifests").iterdir()}
    for name in ("terraform", "karpenter", "eksctl", "pulumi", "capa"):
        text = "".join(p.read_text() for p in project.export(name).rglob("*") if p.is_file())
        named = set(re.findall(r"s3://nodes/prod/manifests/([\w.-]+)", text))
        assert 0 < len(named) < len(SIZES), name
        assert named <= published, name
