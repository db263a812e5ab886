"""Modules and kubelet's kernel defaults, with the agent run by hand. For `test_steps.py`."""

import pytest
from rig import node


class Modules:
    def test_module_is_loaded_with_its_options_before_its_settings(self, guest, prepare):
        settings = """
            [node.modules.nbd]
            options = { nbds_max = 1 }
            [node.modules.sctp]
            [node.sysctl]
            "net.sctp.max_burst" = 7
        """
        assert node.statuses(prepare(settings))["modules"] == "changed"
        seen = guest.sh("cat /sys/module/nbd/parameters/nbds_max /proc/sys/net/sctp/max_burst")
        assert seen.split() == ["1", "7"]
        assert "changed" not in node.statuses(prepare(settings)).values()

    def test_blocked_module_is_unloaded_and_stays_out_until_it_is_dropped(self, guest, prepare):
        guest.sh("modprobe dummy")
        assert prepare("[node.modules.dummy]\nblocked = true")["result"] == "ready"
        guest.run("modprobe dummy")
        assert not guest.exists("/sys/module/dummy")
        assert prepare("")["result"] == "ready"
        guest.sh("modprobe dummy; test -e /sys/module/dummy")

    @pytest.mark.slow
    @pytest.mark.parametrize("name", ["ext4", "nvme-tcp"], ids=["built in", "with a hyphen"])
    def test_module_that_is_already_there_is_proven(self, prepare, name):
        assert prepare(f"[node.modules.{name}]")["result"] == "ready"

    @pytest.mark.parametrize(
        ("name", "keys"),
        [
            ("absent", ""),
            pytest.param("loop", "blocked = true", marks=pytest.mark.slow),
            pytest.param("ext4", "blocked = true", marks=pytest.mark.slow),
            pytest.param("loop", "options = { max_part = 7 }", marks=pytest.mark.slow),
        ],
        ids=["absent", "blocked and in use", "blocked and built in", "in use with other options"],
    )
    def test_module_that_cannot_be_as_asked_is_named(self, prepare, name, keys):
        report = prepare(f"[node.modules.{name}]\n{keys}")
        assert report["result"] == "failed"
        assert name in node.step(report, "modules")["detail"]


class Defaults:
    def test_value_that_kubelet_rejects_is_named_with_a_remedy_that_works(self, guest, prepare):
        hardening = """
            [[node.scripts]]
            name = "harden"
            when = "once"
            run = "sysctl vm.overcommit_memory=0"
        """
        step = node.step(prepare(hardening), "kernel-defaults")
        remedy = '"vm.overcommit_memory" = 1'
        assert step["code"] == "kernel-defaults"
        assert "[node.sysctl]" in step["detail"] and remedy in step["detail"]
        assert prepare(f"{hardening}\n[node.sysctl]\n{remedy}")["result"] == "ready"
        assert guest.sh("sysctl --values vm.overcommit_memory") == "1"
