"""Input far past each limit is refused by name, within a cap on memory and on processor time."""

import base64
import gzip
import json
import random

import pytest
from rig.host import run, write
from system.project import file

#: Of data, which a mapped program does not count towards. The controller here is not optimised.
CAPS = ("prlimit", f"--data={256 << 20}", "--cpu=10", "--core=0")
ENDLESS = "/dev/zero"
HEAD = "version = 1\ncluster.name = 'prod'\ndelivery.agent = 'baked'\n"


def refused(folder, *command):
    done = run(*CAPS, *command, cwd=folder, check=False)
    assert done.returncode == 2, (done.returncode, done.stderr[-2000:])
    assert len(done.stdout + done.stderr) < 1 << 16
    return done.stdout + done.stderr


def chain(folder):
    for number in range(2000):
        write(folder / f"{number}.toml", f"version = 1\ninclude = ['{number + 1}.toml']")
    return "include = ['0.toml']"


def many_large_files(folder):
    write(folder / "large", bytes(15 << 20))
    return "".join(file(f"/opt/{number}", file="large") for number in range(100))


FLEETS = {
    "an endless include": (lambda _: f"include = ['{ENDLESS}']", "4 MiB"),
    "an endless certificate": (lambda _: f"node.certs.a.file = '{ENDLESS}'", "16 MiB"),
    "an endless file": (lambda _: file("/opt/a", file=ENDLESS), "16 MiB"),
    "an endless script": (
        lambda _: f"node.scripts = [{{ name = 'a', when = 'once', file = '{ENDLESS}' }}]",
        "16 MiB",
    ),
    "files that add up to 1.5 GiB": (many_large_files, "16 MiB"),
    "20,000 groups": (lambda _: "".join(f"[groups.g{n}]\n" for n in range(20_000)), "1000"),
    "includes 2,000 deep": (chain, "32"),
    "1 MB for user data": (
        lambda _: file("/opt/a", content=random.Random(0).randbytes(500_000).hex()),
        "16384",
    ),
}


@pytest.mark.parametrize("case", FLEETS)
def test_a_fleet_file(tmp_path, nodeprep, case):
    make, limit = FLEETS[case]
    write(tmp_path / "nodeprep.toml", HEAD + make(tmp_path))
    assert limit in refused(tmp_path, nodeprep, "validate")


@pytest.mark.parametrize(
    ("words", "limit"),
    [("validate -f", "4 MiB"), ("inspect", "16 MiB"), ("import user-data", "4 MiB")],
)
def test_an_endless_input(tmp_path, nodeprep, words, limit):
    assert limit in refused(tmp_path, nodeprep, *words.split(), ENDLESS)


@pytest.mark.parametrize("words", ["inspect", "import user-data"])
def test_user_data_that_unpacks_to_a_gibibyte(tmp_path, nodeprep, words):
    write(tmp_path / "input", base64.b64encode(gzip.compress(b" " * (32 << 20)) * 32))
    assert "16 MiB" in refused(tmp_path, nodeprep, *words.split(), "input")


@pytest.mark.parametrize("kind", ["nebari", "eksctl"])
def test_yaml_whose_aliases_multiply(tmp_path, nodeprep, kind):
    levels = (f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
    write(tmp_path / "input", "a0: &a0 [x]\n" + "".join(levels))
    assert "input" in refused(tmp_path, nodeprep, "import", kind, "input")


@pytest.mark.parametrize("command", ["verify", "run"])
def test_the_agent_refuses_an_endless_manifest(tmp_path, project, agent, command):
    (tmp_path / "root").mkdir()
    words = ("--root", "root", "--trust", project.folder / "fleet.pub", "--manifest", ENDLESS)
    report = json.JSONDecoder().raw_decode(refused(tmp_path, agent, command, "--json", *words))[0]
    assert "16 MiB" in report["steps"][0]["detail"]
