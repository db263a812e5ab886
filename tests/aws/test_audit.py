"""`audit`, on Nodes whose records are written by hand."""

import csv
import io
import json
import re
import time
from html.parser import HTMLParser

import pytest

from aws.agents import Agents
from aws.kubernetes import NODES, TEST_LABEL

HOSTILE = '=cmd|"/c calc"!A1 <script>alert(1)</script>\x1b[2J\nproven'
STEPS = {"files": "proven", "sysctl": "proven", "script:bare": "unchecked"}


@pytest.fixture
def nodes(project, web, kubelets, aws):
    """Writes a record for the n-th node."""
    web["size"] = {"desired": 5}
    web["node"] = {
        "files": {"/etc/motd": {"content": "a", "controls": ["AC-8", "CM-6"]}},
        "sysctl": {"vm.swappiness": 1},
        "controls": {"sysctl": ["CM-6"]},
        "scripts": [{"name": "bare", "run": "true", "when": "once", "controls": ["SI-2"]}],
    }
    project.apply()
    kubelets.sync()
    agents, names = Agents(kubelets, aws), list(kubelets.nodes())
    digest = project.run("build", "--out", "out", "--json").json["groups"][0]["digest"]
    envelope = json.loads((project.folder / "out/web/manifest.json").read_text())
    usual = {"manifest": digest, "signer": envelope["signatures"][0]["keyid"], "steps": STEPS}

    def write(number, **record):
        agents.write(names[number], **usual | record)

    return write


def test_each_kind_of_node_has_its_verdict_and_controls_count_only_proof(project, nodes, kubelets):
    nodes(0)
    nodes(1, steps=STEPS | {"sysctl": "drifted"})
    nodes(2, checked=int(time.time()) - 2200, every_seconds=86400)
    nodes(3, manifest="sha256:" + "0" * 64)
    stranger = {"name": "stranger", "labels": {TEST_LABEL: kubelets.namespace}}
    kubelets.api("POST", NODES, {"metadata": stranger})
    result = project.run("audit", "--format", "json", expect=4)
    assert result.writes == []
    verdicts = {"proven": 1, "drifted": 1, "stale": 2, "other-manifest": 1, "without-nodeprep": 1}
    assert result.json["summary"] == verdicts
    counts = {
        k: (it["proven"], it["drifted"], it["unchecked"])
        for k, it in result.json["controls"].items()
    }
    assert counts == {"AC-8": (2, 0, 3), "CM-6": (1, 1, 3), "SI-2": (0, 0, 5)}
    for number in range(5):
        nodes(number)
    said = project.run("audit", "--group", "web").stdout
    assert "5 of 5 nodes proven." in said and "Not checked: script:bare" in said
    assert "root on a node" in said
    nodes(0, checked=int(time.time()) + 9999)
    assert "future" in project.run("audit", "--group", "web", expect=4).stdout


def in_every_format(project, words, expect=4):
    """The rows that are not proven, once every format has said `words`."""
    formats = ("text", "json", "csv", "html")
    said = {it: project.run("audit", "--format", it, expect=expect).stdout for it in formats}
    assert [it for it in formats if words not in said[it]] == []
    rows = list(csv.DictReader(io.StringIO(said["csv"])))
    assert [(row["Instance"], row["Verdict"] == "proven") for row in rows] == [
        (row["instance"], row["verdict"] == "proven") for row in json.loads(said["json"])["nodes"]
    ]
    return [row for row in rows if row["Verdict"] != "proven"]


@pytest.fixture
def proven(project, nodes):
    for number in range(5):
        nodes(number)
    project.run("audit")


def test_a_signer_that_is_no_longer_trusted_proves_nothing(project, proven, tmp_path):
    first = project.file["signing"]["key"].removesuffix(".key")
    project.run("keygen", str(tmp_path / "next"))
    key, public = str(tmp_path / "next.key"), str(tmp_path / "next.pub")
    project.file["signing"] = {"key": key, "trust": [f"{first}.pub", public]}
    project.run("audit")
    for signing in ({"trust": [public]}, {"key": key}):
        project.file["signing"] = signing
        assert len(in_every_format(project, "does not trust its signer")) == 5
    project.file["signing"] = {"key": "absent.key"}
    assert in_every_format(project, "who signed the manifests", expect=0) == []


@pytest.mark.parametrize("step", STEPS)
def test_a_record_that_lacks_a_step_proves_nothing(project, nodes, proven, step):
    nodes(0, steps={name: state for name, state in STEPS.items() if name != step})
    assert len(in_every_format(project, f"its last check lacks {step}")) == 1


def test_an_instance_that_has_not_joined_has_a_row(project, proven, kubelets):
    kubelets.api("DELETE", f"{NODES}/{next(iter(kubelets.nodes()))}")
    [row] = in_every_format(project, "it has not joined")
    assert (row["Node"], row["Group"], row["Instance"][:2]) == ("", "web", "i-")


def test_a_nodes_text_stays_text(project, nodes):
    nodes(0, signer=HOSTILE, steps={" @SUM(1)": "drifted", HOSTILE: "unchecked"})
    nodes(1, kernel=HOSTILE, packages={HOSTILE: HOSTILE}, exposed=[HOSTILE])
    said = {
        it: project.run("audit", "--format", it, expect=4).stdout for it in ("text", "csv", "html")
    }
    assert not any("\x1b" in text or "\nproven" in text for text in (said["text"], said["csv"]))
    rows = list(csv.reader(io.StringIO(said["csv"])))
    assert len(rows) == 6
    assert not [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@"))]
    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(said["html"])
    assert not [
        tag
        for tag, attributes in tags
        if tag == "script" or {"src", "href"} & dict(attributes).keys()
    ]
    assert "<script>alert(1)</script>" in "".join(texts)


def test_without_the_cluster_or_without_nodes_nothing_passes(project, request):
    assert "no node was audited" in project.run("audit", expect=1).stderr
    request.getfixturevalue("kubelets")
    assert "0 of 0" in project.run("audit", expect=4).stdout


@pytest.mark.parametrize("step", ["forwarding", "fitness"])
def test_a_ready_node_that_is_unfit_for_pods_is_named_by_audit_and_diagnose(project, nodes, step):
    for number in range(5):
        nodes(number, steps=STEPS | {step: "proven", "sysctl": "drifted"})
    assert "unfit" not in project.run("audit", expect=4).stdout
    project.run("diagnose", "--exit-code")

    nodes(1, steps=STEPS | {step: "drifted"})
    assert f"{step}; it is unfit for pods" in project.run("audit", expect=4).stdout
    [finding] = project.run("diagnose", "--exit-code", "--json", expect=4).json["findings"]
    assert (finding["step"], finding["code"]) == (step, "unfit")


def test_kernels_packages_and_exposed_nodes_are_shown_and_counted(project, web, nodes):
    web["node"] |= {
        "packages": ["runc"],
        "modules": {"sctp": {"blocked": True, "controls": ["CM-7"]}},
    }
    usual = {
        "manifest": project.run("build", "--out", "out", "--json").json["groups"][0]["digest"],
        "steps": STEPS | {"packages": "proven", "modules": "proven"},
    }
    fixed = usual | {"kernel": "6.12.2", "packages": {"runc": "1.3"}}
    nodes(0, **fixed)
    nodes(1, **fixed, exposed=["sctp"])
    nodes(2, **fixed | {"packages": {"runc": "1.2"}}, checked=int(time.time()) - 9999)
    nodes(3, **usual, kernel="6.12.1")
    nodes(4, **usual)

    report = project.run("audit", "--format", "json", expect=4).json

    def counts(values):
        return {value: (it["nodes"], it["stale"]) for value, it in values.items()}

    assert counts(report["kernels"]) == {"6.12.2": (3, 1), "6.12.1": (1, 0), "unknown": (1, 0)}
    runc = {"1.3": (2, 0), "1.2": (1, 1), "not found": (1, 0), "unknown": (1, 0)}
    assert counts(report["packages"]["runc"]) == runc
    assert counts(report["exposed"]) == {"sctp": (1, 0)}
    first = report["nodes"][0]
    assert (first["verdict"], first["exposed"]) == ("drifted", ["sctp"])
    assert report["controls"]["CM-7"]["drifted"] == 1

    in_every_format(project, "still exposed by the module sctp")
    in_every_format(project, "blocked modules of 1 node")
    rows = csv.DictReader(io.StringIO(project.run("audit", "--format", "csv", expect=4).stdout))
    assert sorted((row["Kernel"], row["Packages"], row["Still exposed"]) for row in rows) == [
        ("6.12.1", "runc not found", "no"),
        ("6.12.2", "runc 1.3", "no"),
        ("6.12.2", "runc 1.3", "sctp"),
        ("6.12.2 (stale)", "runc 1.2 (stale)", "no (stale)"),
        ("unknown", "runc unknown", "unknown"),
    ]
    for form in ("text", "html"):
        said = project.run("audit", "--format", form, expect=4).stdout
        words = " ".join(re.sub("<[^>]*>", " ", said).split())
        for line in ("kernel 6.12.2 3 1", "runc 1.2 (stale)", "Still exposed: 1 node"):
            assert line in words, form
