"""The examples and the importers' inputs, saved in the ways that people save them."""

import json
import re
import shutil
from itertools import cycle
from pathlib import Path

import pytest
from rig.host import run

EXAMPLES = Path(__file__).parents[2] / "examples"
INPUTS = Path(__file__).with_name("inputs")
#: A line of TOML, YAML or MIME. Spaces after a line of a script would be part of its text.
STRUCTURE = re.compile(r"""^(\[.*\]|[\w."-]+ = .*|[ -]*[\w-]+:( .*)?|--//.*)$""", re.M)


def mixed(text):
    return "".join(line + end for line, end in zip(text.splitlines(), cycle(["\r\n", "\n"])))


def spaced(text):
    pieces = re.split("(\"\"\"|''')", text)
    pieces[::4] = (STRUCTURE.sub(r"\1  ", outside_a_string) for outside_a_string in pieces[::4])
    return "".join(pieces)


def windows(text):
    return "\ufeff" + text.replace("\n", "\r\n")


#: Each must give what the clean file gives.
HARMLESS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "a BOM and CRLF": lambda text: windows(text).encode(),
    "mixed line ends": lambda text: mixed(text).encode(),
    "UTF-16": lambda text: windows(text).encode("utf-16-le"),
    "big-endian UTF-16": lambda text: windows(text).encode("utf-16-be"),
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "blank lines around it": lambda text: f"\n\n{text}\n \n".encode(),
    "spaces after lines": lambda text: spaced(text).encode(),
}
#: Each must give that too, or be refused in words that name the cause.
HARMFUL = {
    "Latin-1": (lambda text: text.encode("latin-1"), "UTF-8"),
    "UTF-16 with no BOM": (lambda text: text.encode("utf-16-le"), "UTF-8"),
    "CR alone": (lambda text: text.replace("\n", "\r").encode(), "carriage return|line end"),
    "CRLF twice": (lambda text: text.replace("\n", "\r\r\n").encode(), "carriage return|line end"),
}
#: A word processor or a web page has been at the text. Only in TOML can that never be meant.
PASTED = {
    "curly quotes": (lambda text: re.sub(r'= "(\w+)"', r"= “\1”", text).encode(), "quote"),
    "no-break spaces": (lambda text: text.replace(" = ", "\xa0= ").encode(), "space"),
}


def assert_alike(file, outcome, harmful):
    """`outcome` gives the status, and the result or else the complaint."""
    text, clean = file.read_text(), outcome()
    assert clean[0] == 0, clean
    failures = []
    for name, (save, cause) in ({k: (v, None) for k, v in HARMLESS.items()} | harmful).items():
        assert save(text) != text.encode(), name
        file.write_bytes(save(text))
        status, said = outcome()
        is_named = cause and status == 2 and file.name in said and re.search(cause, said)
        if (status, said) != clean and not is_named:
            failures.append(f"{name}: exit {status}: {str(said)[:600]!r}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("example", sorted(path.parent.name for path in EXAMPLES.glob("*/*.toml")))
def test_an_example_gives_the_same_manifests(tmp_path, nodeprep, example):
    def outcome():
        done = run(nodeprep, "try", "--json", "-f", file, check=False)
        answer = json.loads(done.stdout)
        if done.returncode:
            first = answer["errors"][0]
            return done.returncode, " ".join(
                first.get(key, "") for key in ("file", "message", "remedy")
            )
        return 0, [(group["name"], group["report"]["manifest"]) for group in answer["groups"]]

    file = shutil.copytree(EXAMPLES / example, tmp_path / "a folder") / "nodeprep.toml"
    file.write_text(f"# Réglages\n{file.read_text()}")
    assert_alike(file, outcome, HARMFUL | PASTED)


@pytest.mark.parametrize("kind", sorted(path.name for path in INPUTS.iterdir()))
def test_an_importer_gives_the_same_fleet_file(tmp_path, nodeprep, kind):
    def outcome():
        done = run(nodeprep, "import", kind, file, check=False)
        return done.returncode, done.stderr if done.returncode else done.stdout

    file = shutil.copy(INPUTS / kind, tmp_path / "the input")
    assert_alike(file, outcome, HARMFUL)
