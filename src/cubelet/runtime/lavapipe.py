"""The one driver known to give wrong results, which every device that can reach it refuses."""

from __future__ import annotations

import re

_OLDEST = (26, 2)
REFUSAL = "may silently end long loops early. Install Mesa {}.{} or newer".format(*_OLDEST)


def is_old_lavapipe(description: str) -> bool:
    """`description` holds the driver's name and version, in its own words."""
    version = re.search(r"llvmpipe.*Mesa (\d+)\.(\d+)", description)
    return version is not None and tuple(map(int, version.groups())) < _OLDEST
