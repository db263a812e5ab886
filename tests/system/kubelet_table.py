"""Writes controller/core/src/kubelet/names.txt: what each version of kubelet knows.

    python -m system.kubelet_table CLONE KUBELET...

Fields come from the tags of CLONE, a clone of kubernetes/kubelet. Flags and feature gates come from
the binaries. One that is older than OLDEST gets no column, and only adds the names of removed ones.
"""

import re
import sys
import tempfile
from pathlib import Path

from rig.host import run

from system.kubelet import BOX, Kubelet, minor, runtime

TABLE = Path(__file__).parents[2] / "controller/core/src/kubelet/names.txt"
OLDEST = 31
HEAD = """\
# What each minor version of kubelet knows. tests/system/kubelet_table.py writes this.
# A cell is a type, or a gate's default, with `!` if it is locked. `-` is absent, `?` is unread.
"""
#: Go's types and pflag's, by what they take.
TYPES = {
    **{name: name for name in ("bool", "string", "int32", "int64", "duration", "ip", "quantity")},
    "int": "int64",
    "float64": "float",
    "metav1.Duration": "duration",
    "strings": "list",
    "mapStringString": "map",
    "mapStringBool": "map",
    "Level": "int32",
}
#: The structs of other modules that are worth checking.
FOREIGN = {
    "logsapi.LoggingConfiguration": [
        *(("format", "string"), ("verbosity", "int32")),
        *((name, "any") for name in ("flushFrequency", "vmodule", "options")),
    ],
    "tracingapi.TracingConfiguration": [
        ("endpoint", "string"),
        ("samplingRatePerMillion", "int32"),
    ],
}


def fields(source):
    """Each path and its type. `*` stands for any key, and `[]` for any item."""
    structs = FOREIGN | {
        name: [(key, kind) for kind, key in re.findall(r'^\t\w+ +(\S+) +`json:"(\w+)', body, re.M)]
        for name, body in re.findall(r"^type (\w+) struct {$(.*?)^}", source, re.M | re.S)
    }
    words = set(re.findall(r"^type (\w+) string$", source, re.M))

    def walk(path, kind):
        kind = kind.removeprefix("*")
        if kind in structs:
            under = ((key, inner) for key, inner in structs[kind])
        elif kind.startswith("[]"):
            yield path, "list"
            yield from walk(f"{path}.[]", kind[2:])
            return
        elif kind.startswith("map[string]"):
            under = [("*", kind.removeprefix("map[string]"))]
        else:
            yield path, "string" if kind in words else TYPES.get(kind, "any")
            return
        yield path, "table"
        for key, inner in under:
            yield from walk(f"{path}.{key}".lstrip("."), inner)

    return {path: kind for path, kind in walk("", "KubeletConfiguration") if path}


def flags(text):
    found = re.findall(r"^ +(?:-\w, )?(--[\w-]+)(?: (\S+))? {2}", text, re.M)
    # pflag shows a quoted word of a description in place of the type, even for a switch.
    return {name: TYPES.get(kind, "any") if kind else "bool" for name, kind in found}


def gates(kubelet, text):
    """Its help leaves out those that are stable or deprecated, and its metrics do not."""
    config = {"readOnlyPort": 10255, "cgroupsPerQOS": False, "enforceNodeAllocatable": []}
    script = '"$@" 2>/dev/null & curl -s --retry 30 --retry-all-errors 127.0.0.1:10255/metrics'
    with tempfile.TemporaryDirectory() as folder:
        command = kubelet.command(Path(folder), config | {"cgroupRoot": ""}, [])
        metrics = run(*BOX, "sh", "-c", script, "sh", *command).stdout
    found = {}
    for name, value in re.findall(r'feature_enabled{name="(\w+)".*} (\d)', metrics):
        flip = f"--feature-gates={name}={value == '0'}", "--config=/nonexistent"
        is_locked = f" {name}=true|" not in text and (
            "is locked to" in run(*BOX, kubelet.program, *flip, check=False).stderr
        )
        found[name] = ("on" if value == "1" else "off") + "!" * is_locked
    return found


def of_binary(program, folder):
    text = run(program, "--help").stdout
    if minor(program) < OLDEST:
        return flags(text), dict.fromkeys(re.findall(r"(\w+)=true\|false", text))
    return flags(text), gates(Kubelet(program, folder), text)


def main(clone, *programs):
    git = "git", "-C", clone
    tags = [int(n) for n in re.findall(r"^v0\.(\d+)\.0$", run(*git, "tag").stdout, re.M)]
    versions = range(OLDEST, max(tags) + 1)
    known = {"field": {}, "flag": {}, "gate": {}}
    for version in versions:
        source = run(*git, "show", f"v0.{version}.0:config/v1beta1/types.go").stdout
        known["field"][version] = fields(source)
    with runtime() as folder:
        for program in programs:
            known["flag"][minor(program)], known["gate"][minor(program)] = of_binary(
                program, folder
            )
    lines = [" ".join(["kind name", *(f"1.{version}" for version in versions)])]
    for kind, columns in known.items():
        for name in sorted({name for column in columns.values() for name in column}):
            cells = (columns[v].get(name, "-") if v in columns else "?" for v in versions)
            lines.append(" ".join([kind, name, *cells]))
    TABLE.write_text(HEAD + "\n".join(lines) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
