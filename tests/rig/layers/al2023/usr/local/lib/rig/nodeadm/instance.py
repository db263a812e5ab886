"""The `instance` table: variables for systemd's units, and local disks."""

import json
import subprocess

from common import output, write

NO_BIND = {
    "Containerd": "--no-bind-containerd",
    "PodLogs": "--no-bind-pods-logs",
    "SOCI": "--no-bind-soci",
}


def set_environment(environment):
    """A file that an earlier boot wrote stays, even if its unit is no longer named."""
    tables = {name: variables for name, variables in environment.items() if variables}
    for name, variables in tables.items():
        if name == "default":
            folder, section, key = "system.conf.d", "Manager", "DefaultEnvironment"
        else:
            folder, section, key = f"system/{name}.service.d", "Service", "Environment"
        lines = [f"[{section}]"]
        for variable, value in sorted(variables.items()):
            quoted = json.dumps(f"{variable}={value}", ensure_ascii=False)
            lines.append(f"{key}={quoted.replace('%', '%%')}")
        write(f"/etc/systemd/{folder}/environment.conf", "\n".join(lines) + "\n")
    if tables:
        output("systemctl", "daemon-reload")


def set_up_disks(storage):
    if "strategy" in storage:
        folder = ["--dir", storage["mountPath"]] if "mountPath" in storage else []
        binds = [NO_BIND[name] for name in storage.get("disabledMounts", []) if name in NO_BIND]
        command = ["setup-local-disks", storage["strategy"].lower(), *folder, *binds]
        subprocess.run(command, check=True)
