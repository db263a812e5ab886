"""`cargo install`, with a folder of vendored crates in place of the registry."""

import json
import os
import shutil

from rig.host import run, write

from release.checkout import REPOSITORY, build_folder


def cargo(*words, cwd, **variables):
    return run("cargo", *words, cwd=cwd, env=os.environ | variables, timeout=3600)


def vendored():
    """Every dependency, and none of our own crates. It outlives the run, as do their builds."""
    folder = build_folder("install/registry")
    cargo("vendor", "--locked", "--offline", "--versioned-dirs", folder, cwd=REPOSITORY)
    assert not list(folder.glob("nodeprep*"))
    return folder


def install(*words, registry, folder, **variables):
    """Gives the folder of the programs."""
    settings = f"""
        source.crates-io.replace-with = "vendored"
        source.vendored.directory = {json.dumps(str(registry))}
    """
    home, target = write(folder / "home/config.toml", settings).parent, registry.with_name("target")
    # Cargo takes a registry's version for one that never changes, and would reuse an earlier build.
    for fingerprint in target.glob("**/.fingerprint/nodeprep*"):
        shutil.rmtree(fingerprint)
    variables |= {"CARGO_HOME": str(home), "CARGO_TARGET_DIR": str(target)}
    # A package lacks the workspace's profile.
    variables["CARGO_PROFILE_DEV_DEBUG"] = "false"
    done = cargo("install", "--root", folder / "installed", *words, cwd=folder, **variables)
    assert "Compiling nodeprep-agent " in done.stderr
    shutil.rmtree(home)
    return folder / "installed/bin"
