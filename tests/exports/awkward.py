"""Seeded text made of what shell, MIME, YAML, HCL and TypeScript each take for syntax."""

import random

#: A tag can hold no control character.
IN_TAGS = [
    *("${x}", "$${x}", "$$", "$", "%{", "%%{ if }", "%", "{{ y }}", "{", "}", "EOF", "--//"),
    *("'", "'''", '"', '"""', "\\", "\\n", "\\u0041", "`", "$(x)", "#", ": ", "- ", "*a", "&a"),
    *("|", " ", "é", "日本", "🙂", "\u2028", "\ufeff", "\u00a0", "null", "on", "1e3", "0o7", "~"),
]
IN_SCRIPTS = [
    *IN_TAGS,
    *("\n", "\n\n", "\t", "\r ", "\x7f", "\x1b", "\x85", "\nEOF\n", "\n--//\n", "\n--//--\n"),
    *("\n---\n", "\nNODEPREP-END\n", "\n--nodeprep-boundary--\n", "@FILES@"),
]


def texts(pieces, count, seed):
    """Every piece alone, and then `count` mixtures."""
    source = random.Random(seed)
    return pieces + ["".join(source.choices(pieces, k=source.randint(2, 8))) for _ in range(count)]


def groups(ami):
    """Groups whose scripts, kubelet settings and tags are awkward, by name."""
    scripts, tags = texts(IN_SCRIPTS, 60, 1), texts(IN_TAGS, 45, 2)
    # Terraform's provider loses keys that start with %, so those are refused.
    keys = [key for key in dict.fromkeys(map(str.strip, tags)) if key and not key.startswith("%")]

    def group(number):
        mine = slice(number, None, 4)
        return {
            "ami": ami,
            "tags": dict(zip(keys[mine], reversed(tags[mine]), strict=False)),
            "node": {
                "kubelet": {"config": {"staticPodURLHeader": {"texts": scripts[mine]}}},
                "scripts": [
                    {"name": f"s{index}", "when": "once", "run": f"#!/bin/cat\n{text}"}
                    for index, text in enumerate(scripts[mine])
                ],
            },
        }

    return {f"group-{number}": group(number) for number in range(4)}
