"""The upstream schemas, which are not part of the repository."""

import os
from pathlib import Path

import pytest
import yaml

#: `tests/fetch-schemas` fills the variable's folder. With it set, a missing schema is a failure.
GIVEN = os.environ.get("NODEPREP_SCHEMAS")
SCHEMAS = Path(GIVEN or Path(__file__).resolve().parents[3] / "shared/schemas")


def schema(name):
    if not GIVEN and not (SCHEMAS / name).exists():
        pytest.skip(f"not checked against the upstream schema: no {SCHEMAS / name}")
    return yaml.safe_load((SCHEMAS / name).read_text())
