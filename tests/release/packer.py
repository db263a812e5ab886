"""Running Packer on a copy of ami-build/."""

import json
import os
import shutil

from rig.host import run, tool, write

from release.checkout import REPOSITORY


def templates(folder, without):
    return shutil.copytree(REPOSITORY / "ami-build", folder, ignore=lambda *_: without)


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


def packer(program, *words, variables, cwd):
    """Relative paths in `variables` start at `cwd`, as they do for a user."""
    file = write(cwd / "values.pkrvars.json", json.dumps(variables))
    settings = {"CHECKPOINT_DISABLE": "1", "HOME": str(cwd), "PACKER_NO_COLOR": "1"}
    command = (tool(program), *words[:-1], f"-var-file={file}", words[-1])
    return run(*command, check=False, cwd=cwd, env=os.environ | settings, timeout=1200)
