"""A scratch copy of the repository, in which the packaging scripts run without touching dist/."""

import os
import re
import shutil
from pathlib import Path

from rig.host import run, setting, write

REPOSITORY = Path(__file__).resolve().parents[2]
ELF_MACHINES = {"x86_64": 0x3E, "aarch64": 0xB7}
DEBIAN_NAMES = {"x86_64": "amd64", "aarch64": "arm64"}


def git(folder, *words):
    settings = {
        "GIT_CONFIG_GLOBAL": "/dev/null",
        **{f"GIT_{who}_NAME": "test" for who in ("AUTHOR", "COMMITTER")},
        **{f"GIT_{who}_EMAIL": "test@example.com" for who in ("AUTHOR", "COMMITTER")},
        **{f"GIT_{who}_DATE": "2026-01-02T03:04:05Z" for who in ("AUTHOR", "COMMITTER")},
    }
    command = ("git", "-c", "safe.directory=*", "-C", folder, *words)
    return run(*command, env=os.environ | settings).stdout


def relabelled(program, arch):
    """The bytes of a program, with a header that names `arch`. Only packaging is fooled by it."""
    content = bytearray(program.read_bytes())
    content[18] = ELF_MACHINES[arch]
    return bytes(content)


def build_folder(name):
    """A folder for Cargo that outlives the run."""
    return Path(os.environ.get("CARGO_TARGET_DIR") or setting("NODEPREP_CACHE")).resolve() / name


class Checkout:
    """The working tree's files as they are now, committed to a repository of their own."""

    def __init__(self, folder):
        self.folder, self.dist = folder, folder / "dist"
        listed = git(REPOSITORY, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        for name in filter(None, listed.split("\0")):
            if os.path.lexists(REPOSITORY / name):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(REPOSITORY / name, folder / name, follow_symlinks=False)
        git(folder, "init")
        git(folder, "add", "--all")
        git(folder, "commit", "--message", "Copy the working tree")

    @property
    def version(self):
        return re.search(r'^version = "(.*)"', (self.folder / "Cargo.toml").read_text(), re.M)[1]

    def set_version(self, version):
        file = self.folder / "Cargo.toml"
        file.write_text(file.read_text().replace(f'"{self.version}"', f'"{version}"'))

    def add_agent(self, arch, content):
        return write(self.dist / f"nodeprep-agent-{arch}", content, 0o755)

    def script(self, name, *words, check=True, cwd=None, umask=-1, **variables):
        command = (self.folder / "packaging" / name, *words)
        options = {"cwd": cwd or self.folder, "umask": umask, "timeout": 3600}
        return run(*command, check=check, env=os.environ | variables, **options)

    def packages(self, arch="x86_64"):
        """Builds the two packages, and returns their paths by "deb" and "rpm"."""
        names = self.script("build-packages", arch).stdout.split()
        return {name.rpartition(".")[2]: self.folder / name for name in names}


def release_of(folder, agent, controller, **options):
    """A checkout in which a release has been built. Its aarch64 agent only has that label."""
    checkout = Checkout(folder / "checkout")
    for arch in DEBIAN_NAMES:
        checkout.add_agent(arch, relabelled(agent, arch))
    # Stripped as a release is. CI's artifacts lose their modes.
    run("strip", "-o", folder / "controller", controller)
    (folder / "controller").chmod(0o600)
    write(checkout.folder / "examples/fleet/keys/fleet.key", "secret")
    checkout.script("build-release", "controller", cwd=folder, **options)
    return checkout


def packages_of(agent, folder):
    checkout = Checkout(folder)
    checkout.add_agent("x86_64", agent.read_bytes())
    return checkout.packages()
