"""Files, inline and by URL: their bytes, modes and owners, and what was there before."""

import hashlib
import random

import pytest
from rig import planted
from rig.host import write
from rig.outside import BUCKET, FILES_PORT, FILES_URL, MEMBERS_URL, PLAIN_FILES_URL

from system.project import PROXIED, file, script

TEXT = "${x} %{ {{ y }} \"'é🙂\\\nEOF\n--//\n\t "
BLOB = random.Random(0).randbytes(300_000)
SUM = hashlib.sha256(BLOB).hexdigest()


def test_bytes_modes_and_owners_are_as_declared_under_a_strict_umask(node, project):
    write(project.folder / "blob", BLOB[:999])
    write(project.folder / "windows", b"\xef\xbb\xbfa\r\nb\r\n")
    entries = {
        "/opt/new dir/é.txt": ({"content": TEXT}, TEXT.encode(), "644 0:0"),
        "/opt/empty": ({"content": "", "owner": "1234:5678"}, b"", "644 1234:5678"),
        "/opt/number": ({"content": "", "owner": "1234"}, b"", "644 1234:1234"),
        "/opt/known": ({"content": "", "owner": "5"}, b"", "644 5:60"),
        "/opt/blob": ({"file": "blob", "mode": "0755"}, BLOB[:999], "755 0:0"),
        "/opt/text": ({"file": "windows", "owner": "daemon:mail"}, b"a\nb\n", "644 1:8"),
        "/opt/kept": ({"file": "windows", "verbatim": True}, b"\xef\xbb\xbfa\r\nb\r\n", "644 0:0"),
        "/opt/setuid": ({"content": "x", "mode": "4750", "owner": "1:1"}, b"x", "4750 1:1"),
    }
    node.deliver("".join(file(path, **keys) for path, (keys, *_) in entries.items()))
    node.prepare(before="umask 077")
    for path, (_, content, mode) in entries.items():
        assert (node.path(path).read_bytes(), node.mode(path)) == (content, mode), path
    assert node.mode("/opt/new dir") == "755 0:0"
    assert node.prepare().statuses["files"] == "unchanged"


@pytest.mark.parametrize("change", ["echo b >", "chmod 600", "chown 1", "rm"])
def test_a_file_that_has_changed_is_put_right(node, change):
    node.deliver(file("/etc/a", content="a\n"))
    node.prepare()
    node.sh(f"{change} /etc/a")
    assert node.converge().statuses["files"] == "changed"
    assert (node.read("/etc/a"), node.mode("/etc/a")) == ("a\n", "644 0:0")


def test_a_file_that_leaves_the_manifest_gives_way_to_what_was_there(node):
    node.sh("echo theirs >/etc/old; chown 1:8 /etc/old; chmod 640 /etc/old")
    for text in ("first", "second"):
        node.deliver("".join(file(f"/etc/{n}", content=text) for n in ("old", "new", "edited")))
        node.prepare()
    node.write("/etc/edited", "by hand")
    node.deliver("")
    node.converge()
    assert (node.read("/etc/old"), node.mode("/etc/old")) == ("theirs\n", "640 1:8")
    assert node.read("/etc/edited") == "by hand"
    assert not node.path("/etc/new").exists()


def test_what_was_written_by_hand_is_kept_when_the_manifest_takes_the_file_again(node):
    node.write("/etc/a", "the image's")
    ours = file("/etc/a", content="ours")
    node.deliver(ours)
    node.prepare()
    node.write("/etc/a", "by hand")
    for settings in ("", ours, ""):
        node.deliver(settings)
        node.prepare()
    assert node.read("/etc/a") == "by hand"


def test_a_link_that_was_there_comes_back_with_its_target_unharmed(node):
    node.sh("echo theirs >/etc/target; ln -s target /etc/link")
    node.deliver(file("/etc/link", content="ours"))
    node.converge()
    assert node.sh("cat /etc/link").stdout == "ours"
    node.deliver("")
    node.converge()
    assert node.sh("readlink /etc/link; cat /etc/target").stdout == "target\ntheirs\n"


def test_a_replaced_file_keeps_its_mode_and_owner_unless_they_are_given(node):
    entries = {
        "/etc/kept": ({}, "600 1:8"),
        "/etc/owned": ({"owner": "2:2"}, "600 2:2"),
        "/etc/given": ({"mode": "0644"}, "644 0:0"),
    }
    for path in entries:
        node.sh(f"install --mode 600 --owner 1 --group 8 /dev/null {path}")
    node.deliver("".join(file(path, content="a", **keys) for path, (keys, _) in entries.items()))
    node.converge()
    assert [node.mode(path) for path in entries] == [mode for _, mode in entries.values()]


def test_a_folder_in_the_way_is_kept_and_an_unknown_owner_is_named(node):
    node.write("/etc/folder/precious", "kept")
    for entry, says in [
        (file("/etc/folder", content="a"), "/etc/folder"),
        (file("/etc/a", content="a", owner="nobody-here"), "nobody-here"),
    ]:
        node.deliver(entry)
        assert says in node.fails("files", None)
    assert node.read("/etc/folder/precious") == "kept"
    assert not node.path("/etc/a").exists()


def test_files_come_after_early_scripts_and_before_main_ones(node):
    node.deliver(
        file("/etc/a", content="a", owner="app")
        + script("early", "test ! -e /etc/a; useradd --uid 777 app", phase="early")
        + script("main", "stat --format %u /etc/a >/seen")
    )
    node.prepare()
    assert node.read("/seen") == "777\n"


@pytest.fixture
def served(outside):
    write(outside.files / "blob", BLOB)
    outside.put_object("tools/blob", BLOB)
    outside.services.secrets.parameters["/proxy"] = planted.PROXY_CREDENTIALS


@pytest.mark.parametrize(
    "url", [FILES_URL, PLAIN_FILES_URL, MEMBERS_URL, f"s3://{BUCKET}/tools"], ids=str
)
def test_a_download_comes_through_the_proxy_and_only_once(node, project, outside, served, url):
    password = "node.proxy.credentials.secret = 'ssm:/proxy'\n" if url == MEMBERS_URL else ""
    node.deliver(PROXIED + password + file("/opt/t", url=f"{url}/blob", sha256=SUM, mode="0755"))
    outside.authorize(project.nodeprep)
    node.prepare()
    assert (node.path("/opt/t").read_bytes(), node.mode("/opt/t")) == (BLOB, "755 0:0")
    outside.forget_requests()
    node.reboot()
    assert node.prepare().statuses["files"] == "unchanged"
    assert outside.asked() == []


def test_a_download_from_a_host_in_no_proxy_goes_direct(node, outside, served):
    url = f"http://mirror.rig.test:{FILES_PORT}/blob"
    node.deliver(
        PROXIED + "node.proxy.no_proxy = ['.rig.test']\n" + file("/t", url=url, sha256=SUM)
    )
    node.prepare()
    assert ["Via" in request.headers for request in outside.requests] == [False]


def test_a_download_with_the_wrong_hash_replaces_nothing(node, outside):
    write(outside.files / "blob", BLOB + b"x")
    node.write("/srv/tool", "theirs")
    node.deliver(PROXIED + file("/srv/tool", url=f"{FILES_URL}/blob", sha256=SUM))
    assert SUM in node.fails("files", "wrong-hash")
    assert node.sh("ls -A /srv; cat /srv/tool").stdout == "tool\ntheirs"


@pytest.mark.slow
def test_a_download_that_is_not_there_is_named(node, outside):
    node.deliver(PROXIED + file("/srv/tool", url=f"{FILES_URL}/absent", sha256=SUM))
    detail = node.fails("files", "fetch-failed")
    assert f"{FILES_URL}/absent" in detail and "404" in detail
    assert node.sh("ls -A /srv").stdout == ""
