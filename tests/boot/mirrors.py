"""How containerd treats each kind of mirror. A test class inherits from `Mirrored`."""

from rig.registry import mirror_url

# The endpoints of `ordered` are not in alphabetical order. Nothing is stored under /empty.
SETTINGS = f"""
    [node.mirrors."prefixed.rig.test"]
    endpoints = ["{mirror_url(path="/team/cache")}"]

    [node.mirrors."ordered.rig.test"]
    endpoints = [
        "{mirror_url("mirror-c", "/empty")}",
        "{mirror_url("mirror-b")}",
        "{mirror_url("mirror-a")}",
    ]

    [node.mirrors."closed.rig.test"]
    endpoints = ["{mirror_url(path="/empty")}"]

    [node.mirrors."open.rig.test"]
    endpoints = ["{mirror_url(path="/empty")}"]
    fallback = true

    [node.mirrors._default]
    endpoints = ["{mirror_url("mirror-a")}"]
"""


def pull(guest, registry, upstream, stored_under=""):
    """Has containerd pull a new image. Gives whether it could, and each host and prefix asked."""
    name = f"{upstream}-{guest.name}"
    registry.push(stored_under + name)
    pulled = guest.run(f"crictl pull {upstream}.rig.test/{name}:1").returncode == 0
    lookups = registry.lookups(name)
    return pulled, [(host.split(".")[0], path.removesuffix(name)) for host, path in lookups]


class Mirrored:
    def test_path_of_a_mirror_is_a_prefix(self, guest, ready, registry):
        outcome = pull(guest, registry, "prefixed", stored_under="team/cache/")
        assert outcome == (True, [("mirror", "team/cache/")])

    def test_endpoints_are_tried_in_the_order_written(self, guest, ready, registry):
        assert pull(guest, registry, "ordered") == (
            True,
            [("mirror-c", "empty/"), ("mirror-b", "")],
        )

    def test_upstream_is_never_asked_without_fallback(self, guest, ready, registry):
        assert pull(guest, registry, "closed") == (False, [("mirror", "empty/")])

    def test_upstream_is_asked_last_with_fallback(self, guest, ready, registry):
        assert pull(guest, registry, "open") == (True, [("mirror", "empty/"), ("open", "")])

    def test_default_mirror_takes_any_other_registry(self, guest, ready, registry):
        assert pull(guest, registry, "unlisted") == (True, [("mirror-a", "")])
