"""`audit`'s page for 5,000 nodes and 250 controls, in a real browser and on paper."""

import re
from xml.etree import ElementTree

import pytest
from rig.host import run, tool, write

from aws.audited import Audited
from aws.browser import chromium

pytestmark = pytest.mark.slow

NODES, CONTROLS = 5000, 250
#: As long as Kubernetes allows, with no hyphen at which a line could break.
LONG_NAME = ".".join(["n" * 63] * 4)[:253]
LONG_WORD = "W" * 600
REASON = "These nodes are reached only through Session Manager, and have no SSH server at all."
A4, MARGIN = (8.27, 11.69), 12 / 25.4
PIXELS, POINTS = 96, 72

#: Each text that is not drawn, or is drawn beyond its box or the window.
MISPLACED = """(() => {
  const found = [], window = document.documentElement.clientWidth;
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const range = document.createRange();
  while (texts.nextNode()) {
    const text = texts.currentNode, parent = text.parentElement;
    if (!text.data.trim()) continue;
    range.selectNode(text);
    const drawn = range.getBoundingClientRect();
    const box = parent.closest('td, th, li, dd, dt, body').getBoundingClientRect();
    const isShown = parent.checkVisibility({visibilityProperty: true}) && drawn.width > 0;
    const fits = drawn.left >= Math.max(box.left, 0) - 1
      && drawn.right <= Math.min(box.right, window) + 1 && drawn.bottom <= box.bottom + 1;
    if (!isShown || !fits) found.push(text.data.slice(0, 40));
  }
  if (document.documentElement.scrollWidth > window) found.push('the page scrolls sideways');
  return found.slice(0, 10);
})()"""


def number(control):
    return f"{control // 50 + 1}.{control % 50 // 10 + 1}.{control % 10 + 1}"


def path(control):
    return f"/etc/security/rules.d/{control}.conf" if control else f"/etc/{'p' * 200}"


def baseline():
    controls = {}
    for n in range(CONTROLS):
        title = f"The settings of rule {n} are in force, and only root can change them"
        controls[number(n)] = {"title": title, "files": {path(n): {"content": "a"}}}
        if n % 3 == 0:
            controls[number(n)]["sysctl"] = {f"net.ipv4.conf.all.setting_{n}": 0}
    controls[number(0)]["title"] = LONG_WORD[:150]
    return {"title": "Our baseline", "controls": controls}


def name(node):
    return f"ip-10-0-{node // 250}-{node % 250}.ap-southeast-2.compute.internal"


def mishap(node):
    """Most are sound, some share a difference, and more than the page describes are unique."""
    if node < 300:
        return {"differs": {"files": {path(1): f"content with the hash {node:064x}"}}}
    if node < 340:
        return {"differs": {"sysctl": {"net.ipv4.conf.all.setting_3": str(node % 2 + 1)}}}
    if node < 460:
        return {"differs": {"files": {path(it): "mode 0666" for it in (node % 15, 20 + node % 8)}}}
    if node < 470:
        return {"checked": 1_700_000_000}
    return {"kernel": f"6.12.{40 + node % 2}-63.114.amzn2023.x86_64"}


@pytest.fixture
def page(project, kubelets, tmp_path, request):
    exceptions = {f"corp:{number(n)}": REASON for n in range(100, 112)}
    project.file["node"] = {"baselines": {"corp": baseline()}, "exceptions": exceptions}
    project.groups["gpu"] = {"node": {"exceptions": {f"corp:{number(5)}": LONG_WORD[:200]}}}
    fleet = Audited(project, kubelets, ["files", "sysctl"])
    request.addfinalizer(fleet.clear)
    for node in range(NODES - 1):
        group = "gpu" if node % 10 == 0 and node > 470 else "web"
        fleet.add(name(node), group, f"i-{node:017x}", **mishap(node))
    differs = {"files": {path(0): LONG_WORD}, LONG_WORD: {LONG_WORD: "a b " * 200}}
    long = {"kernel": LONG_WORD, "packages": {LONG_WORD: LONG_WORD}, "exposed": [LONG_WORD]}
    fleet.add(LONG_NAME, "web", differs=differs, **long)
    return write(tmp_path / "audit.html", project.run("audit", "--format", "html", expect=4).stdout)


def test_nothing_runs_off_the_screen_or_the_paper_and_nothing_is_hidden(page, tmp_path):
    assert page.stat().st_size < 1_000_000
    with chromium(tmp_path) as tab:
        tab.open(page)
        tab.emulate("screen", 1200)
        assert tab.evaluate(MISPLACED) == []
        # Chromium would shrink a page that is too wide for the paper, so the PDF cannot show that.
        tab.emulate("print", int((A4[0] - 2 * MARGIN) * PIXELS))
        assert tab.evaluate(MISPLACED) == []
        pdf = write(tmp_path / "audit.pdf", tab.pdf(*A4))
        tab.evaluate("document.body.style.overflowWrap = 'normal'")
        assert tab.evaluate(MISPLACED) != [], "the measure misses an overflow"

    boxes = ElementTree.fromstring(run(tool("pdftotext"), "-bbox", pdf, "-").stdout)
    words = boxes.findall(".//{*}word")
    assert min(float(word.get("xMin")) for word in words) >= MARGIN * POINTS - 2
    assert max(float(word.get("xMax")) for word in words) <= (A4[0] - MARGIN) * POINTS + 2
    assert len(boxes.findall(".//{*}page")) < 120
    printed = "".join(run(tool("pdftotext"), "-raw", pdf, "-").stdout.split())
    assert len(set(re.findall(r"internali-[0-9a-f]{17}", printed))) == NODES - 1
    assert len(set(re.findall(r"settingsofrule(\d+)areinforce", printed))) == CONTROLS - 1
    for needed in (LONG_NAME, REASON, "mode 0666", "no certification", "In no repository"):
        assert "".join(needed.split()) in printed
