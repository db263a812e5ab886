"""Secrets that the tests plant, and the search for them."""

import base64

#: Part of every planted secret. No quoting or percent-encoding changes it.
MARK = "Pl4ntedS3cretM4rk"
TOKEN = f"token-{MARK}"
#: Passwords with the characters that a URL, a unit file, TOML and a shell each treat specially.
PROXY_CREDENTIALS = f"corp-user:p@ss:/%41 $x\"'\\#{MARK}"
MIRROR_CREDENTIALS = f"puller:p@ss:/%41 $x\"'\\#{MARK}"


def spellings(secret=MARK):
    """The text, and what it becomes at each offset within a run of base64."""
    encoded = (base64.b64encode(b"x" * n + secret.encode()).decode() for n in range(3))
    return [secret, *(text[4:-4] for text in encoded)]


def found_in(text, *more):
    """The lines of `text` that give away a planted secret, or one of `more`."""
    words = [word for secret in (MARK, *more) for word in spellings(secret)]
    return [line for line in text.splitlines() if any(word in line for word in words)]


def key_line(pem):
    """The line of a PEM private key by which to search for it."""
    return pem.splitlines()[2]
