"""The last release of sandgate, which `use_released` in hack/tools.sh builds."""

import os
from pathlib import Path
from typing import NamedTuple


class Release(NamedTuple):
    binary: Path
    chart: Path
    manifests: Path


def last_release() -> Release | None:
    """None if the checkout lacks its commit."""
    if not (directory := os.environ.get("SANDGATE_RELEASED")):
        return None
    root = Path(directory)
    return Release(root / "bin/sandgate", root / "charts/sandgate", root / "manifests")
