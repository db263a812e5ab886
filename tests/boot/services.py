"""Services and the real systemd, with the agent run by hand. For `test_steps.py`."""

import json

import pytest
from rig import node, proxy


def unit(name, service):
    text = f"[Service]\n{service}\n[Install]\nWantedBy=multi-user.target\n"
    return f'node.files."/etc/systemd/system/{name}.service".content = {json.dumps(text)}\n'


def keys(text):
    """Top-level keys, made to follow the group's table."""
    return "[node]\n" + text.replace("node.", "")


APP = unit("app", "ExecStart=/bin/sh -c 'cat /etc/app.conf >>/root/read; exec sleep infinity'")


class Services:
    @pytest.mark.slow
    def test_service_is_started_and_restarted_only_when_its_file_changes(self, guest, prepare):
        for text in ("one\n", "one\n", "two\n"):
            config = f"{{ content = {json.dumps(text)}, restart = ['app'] }}"
            settings = f"node.services = ['app']\n{APP}node.files.'/etc/app.conf' = {config}"
            assert prepare(keys(settings))["result"] == "ready"
        assert guest.sh("systemctl is-enabled app; systemctl is-active app") == "enabled\nactive"
        assert guest.sh("cat /root/read").split() == ["one", "two"]

    @pytest.mark.parametrize(
        "service",
        [
            "Type=oneshot\nExecStart=/bin/false",
            pytest.param("ExecStart=/bin/false", marks=pytest.mark.slow),
            pytest.param("ExecStart=/bin/false\nRestart=always", marks=pytest.mark.slow),
        ],
        ids=["fails to start", "exits at once", "keeps crashing"],
    )
    def test_service_that_does_not_stay_up_keeps_the_node_out(self, guest, prepare, service):
        try:
            report = prepare(keys("node.services = ['bad']\n" + unit("bad", service)))
        finally:
            guest.run("systemctl disable --now bad; systemctl reset-failed bad")
        assert node.step(report, "services").get("code") == "service-failed"
        assert "bad" in node.step(report, "services")["detail"]

    @pytest.mark.slow
    def test_service_that_does_not_exist_is_named(self, prepare):
        report = prepare(keys("node.services = ['absent']"))
        assert report["result"] == "failed"
        assert "absent" in node.step(report, "services")["detail"]

    @pytest.mark.slow
    def test_running_containerd_gets_a_new_proxy_and_loses_a_removed_one(self, guest, prepare):
        url = f"http://a%40b@{proxy.ADDRESS}"
        assert prepare(keys(f"node.proxy.https = '{url}'"))["result"] == "ready"
        assert node.environment(guest, "containerd")["HTTPS_PROXY"] == url
        assert prepare("")["result"] == "ready"
        assert "HTTPS_PROXY" not in node.environment(guest, "containerd")
