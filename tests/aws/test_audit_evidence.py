"""What `audit` says of each control and of the fleet file, on Karpenter's nodes."""

import csv
import io
from html.parser import HTMLParser

import pytest
from rig.host import run, write

from aws.audited import Audited
from aws.karpenter import OF_KARPENTER
from aws.test_audit import HOSTILE

FORMS = ("text", "json", "controls-csv", "html")
BASELINE = {
    "title": "Our baseline",
    "controls": {
        "1": {"title": "There is a banner", "files": {"/etc/issue": {"content": "a"}}},
        "2": {"title": "There is a greeting", "files": {"/etc/motd": {"content": "b"}}},
        "3": {"title": "Swapping is rare", "sysctl": {"vm.swappiness": 1}},
    },
}


@pytest.fixture
def fleet(project, kubelets, karpenter):
    project.file["node"] = {"baselines": {"corp": BASELINE}}
    project.groups["batch"] = {"node": {"exceptions": {"corp:3": "its jobs swap"}}}
    return Audited(project, kubelets, ["files", "sysctl"])


def said(project, form, *arguments, expect=4):
    return project.run("audit", "--format", form, *arguments, expect=expect).stdout


def test_every_form_has_the_evidence_of_karpenters_nodes(project, fleet, world):
    instance = world.add_instance(world.node_role, OF_KARPENTER)["InstanceId"]
    fleet.add("changed", "batch", instance, differs={"files": {"/etc/issue": "mode 0666"}})
    fleet.add("sound", "web")
    evidence = ["There is a banner", "There is a greeting", "the fleet file", "0644", "mode 0666"]
    for form in FORMS:
        text = said(project, form)
        for words in [*evidence, "changed", "its jobs swap", "no certification"]:
            assert words in text, form
    rows = csv.DictReader(io.StringIO(said(project, "controls-csv")))
    assert [(it["Control"], it["Groups"], it["Status"], it["Proven"]) for it in rows] == [
        ("corp:1", "batch, web", "drifted", "1"),
        ("corp:2", "batch, web", "proven", "2"),
        ("corp:3", "batch", "excepted", "0"),
        ("corp:3", "web", "proven", "1"),
    ]
    row = next(csv.DictReader(io.StringIO(said(project, "csv"))))
    assert (row["Instance"], row["Drifted controls"]) == (instance, "corp:1")
    report = project.run("audit", "--json", expect=4).json
    assert report["nodes"][0]["differs"] == {"files": {"/etc/issue": "mode 0666"}}
    assert "3 of 3 controls proven." in said(project, "text", "--group", "web", expect=0)


def test_what_a_node_has_observed_stays_text(project, kubelets):
    exceptions = {"corp:2": "=1+1 <img src=x>"}
    project.file["node"] = {"baselines": {"corp": BASELINE}, "exceptions": exceptions}
    fleet = Audited(project, kubelets, ["files", "sysctl"])
    fleet.add("one", "web", differs={"files": {"/etc/issue": HOSTILE}, HOSTILE: {HOSTILE: HOSTILE}})
    for form in ("text", "csv", "controls-csv", "html"):
        # A pipe would lose the escapes even if nodeprep had passed them on.
        text = project.run("audit", "--format", form, expect=4, CLICOLOR_FORCE="1").stdout
        assert "\\u{1b}[2J" in text and "\x1b[2J" not in text, form
        if form == "html":
            parser, tags = HTMLParser(), set()
            parser.handle_starttag = lambda tag, _, tags=tags: tags.add(tag)
            parser.feed(text)
            assert "table" in tags and not tags & {"script", "img"}
        else:
            assert "\nproven" not in text
        if form.endswith("csv"):
            cells = [cell for row in csv.reader(io.StringIO(text)) for cell in row]
            assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


def git(folder, *arguments):
    author = "-c", "user.name=test", "-c", "user.email=test@example.com"
    return run("git", "-C", folder, *author, *arguments).stdout.strip()


def commit(folder):
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "all")
    return git(folder, "rev-parse", "HEAD")


def test_the_report_names_the_commit_and_whatever_is_not_in_it(project, kubelets, tmp_path):
    folder, base = project.folder, "version = 1\nvars.colour = 'red'\n"

    def about(*arguments, **env):
        found = project.run("audit", "--json", *arguments, expect=4, **env).json["fleet_file"]
        assert found.pop("path").endswith("nodeprep.toml")
        return {key: value for key, value in found.items() if value}

    write(folder / "base.toml", base)
    write(folder / "motd", "hello")
    project.file["include"] = ["base.toml", "builtin:cis-eks"]
    project.file["node"] = {"files": {"/etc/motd": {"file": "motd"}}}
    names = ["base.toml", "motd", "nodeprep.toml"]
    assert about() == {"unversioned": [str(folder / name) for name in names]}
    assert "In no repository" in said(project, "html")
    git(folder, "init", "--quiet")
    assert about() == {"uncommitted": names}

    head = commit(folder)
    write(folder / "unrelated", "")
    assert about() == {"commit": head}
    assert about("--var", "colour=blue") == {"commit": head, "vars": ["colour=blue"]}
    assert sorted(about(PATH="/nowhere")["unknown"]) == names

    git(folder, "update-index", "--assume-unchanged", "base.toml")
    write(folder / "base.toml", base + "# changed\n")
    write(folder / "motd", "changed")
    git(folder, "add", "motd")
    assert about() == {"commit": head, "uncommitted": ["base.toml", "motd"]}
    for form in ("text", "controls-csv", "html"):
        text = said(project, form)
        assert f"nodeprep.toml, at commit {head}" in text
        assert "With uncommitted changes: base.toml, motd." in text

    write(folder / "base.toml", base)
    write(folder / "other.toml", base)
    (folder / "link.toml").symlink_to("base.toml")
    shared = write(tmp_path / "shared/base.toml", base)
    project.file["include"] = ["link.toml", "../shared/base.toml"]
    project.save()
    head = commit(folder)
    assert about() == {"commit": head, "unversioned": [str(shared)]}
    elsewhere = {"commit": head, "elsewhere": {str(shared): commit(shared.parent)}}
    assert about() == elsewhere
    (folder / "link.toml").unlink()
    (folder / "link.toml").symlink_to("other.toml")
    assert about() == elsewhere | {"uncommitted": ["link.toml"]}
