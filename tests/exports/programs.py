"""OpenTofu and Pulumi's SDK, run on an export. `tests/run --full` installs them."""

import json
import os
from pathlib import Path

from rig.host import run, setting, tool, write


def tofu(folder, *words, env=None, **options):
    """With the provider as an override, there is nothing for `tofu init` to fetch."""
    provider = json.dumps(str(tool("terraform-provider-aws").resolve().parent))
    text = f'provider_installation {{\ndev_overrides {{\n"hashicorp/aws" = {provider}\n}}\n}}\n'
    config = write(folder.parent / "tofu.rc", text)
    env = os.environ | {"TF_CLI_CONFIG_FILE": str(config), "TF_CLI_ARGS": "-no-color"} | (env or {})
    return run(tool("tofu"), *words, cwd=folder, env=env, **options)


def typescript(folder, **options):
    """Checks the program against the provider's types, and compiles it."""
    home = setting("NODEPREP_TOOLS") / "pulumi"
    if not (folder / "node_modules").exists():
        (folder / "node_modules").symlink_to(home / "node_modules")
    compiler = home / "node_modules/typescript/bin/tsc"
    return run(home / "node/bin/node", compiler, "--project", folder, **options)


def pulumi_resources(folder):
    """Runs the compiled program on Pulumi's own mocks. Gives the inputs by type and name."""
    node = setting("NODEPREP_TOOLS") / "pulumi/node/bin/node"
    printed = run(node, Path(__file__).with_name("pulumi_mocks.js"), cwd=folder).stdout
    return {(found["type"], found["name"]): found["inputs"] for found in json.loads(printed)}
