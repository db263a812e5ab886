"""The real OpenSCAP in a guest, with ComplianceAsCode's rules for CIS Amazon Linux 2023."""

import functools
import re
import shutil
from xml.etree import ElementTree

from rig import image
from rig.host import setting

CONTENT = "ssg-al2023-ds.xml"
PROFILE = "xccdf_org.ssgproject.content_profile_cis_server_l1"
RULE = "xccdf_org.ssgproject.content_rule_"
XCCDF = "{http://checklists.nist.gov/xccdf/1.2}"
#: A whole scan takes minutes under emulation, and several times that on a busy machine.
TIMEOUT = 3600


def _tools():
    return setting("NODEPREP_TOOLS") / "openscap"


def installed(tree):
    """The change to an image."""
    image.add_missing_files(tree, _tools() / "scanner")
    shutil.copy(_tools() / CONTENT, tree / "opt")


@functools.cache
def rules():
    """Each rule of the profile, with the numbers of the controls that it cites."""
    content = ElementTree.parse(_tools() / CONTENT)
    profile = content.find(f".//{XCCDF}Profile[@id='{PROFILE}']")
    selected = {it.get("idref") for it in profile if it.get("selected") == "true"}
    return {
        rule.get("id").removeprefix(RULE): {
            reference.text
            for reference in rule.findall(f"{XCCDF}reference")
            if "cisecurity.org/benchmark/amazon_linux" in reference.get("href")
        }
        for rule in content.iter(f"{XCCDF}Rule")
        if rule.get("id") in selected
    }


def command(only=(), remediate=False):
    """Shell that scans by those rules, or by all. Status 2 says that a rule has failed."""
    words = ["oscap xccdf eval --progress --skip-valid --profile", PROFILE]
    words += [f"--rule {RULE}{rule}" for rule in only]
    if remediate:
        words.append("--remediate")
    return f"{{ {' '.join(words)} /opt/{CONTENT} || test $? = 2; }}"


def results(output, only=()):
    """Each rule's last result, such as "pass". A scan that has ended early is an error."""
    found = dict(re.findall(rf"^{RULE}(\S+):(\w+)$", output, re.MULTILINE))
    if missing := set(only or rules()) - set(found):
        raise RuntimeError(f"the scan has no result for {sorted(missing)}:\n{output[-2000:]}")
    return {rule: found[rule] for rule in only or rules()}


def scan(guest, only=()):
    return results(guest.sh(command(only), timeout=TIMEOUT), only)
