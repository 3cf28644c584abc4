"""The files of NVIDIA's wheels that a frozen program must carry."""

import re
from collections.abc import Iterator
from importlib.metadata import distributions

from ..sys._discovery import _headers
from ..sys._libraries import KNOWN_LIBRARIES


def wheel_files() -> Iterator[tuple[str, str]]:
    """Each library, header and pip record, with its folder. Discovery knows them only in pip's layout."""
    wanted = {facts.package for facts in KNOWN_LIBRARIES.values() if facts.package}
    wanted |= {headers.wheel(13) for headers in _headers.FOR_DEVICE_CODE}
    wanted |= {f"{headers.wheel(12)}-cu{major}" for headers in _headers.FOR_DEVICE_CODE for major in (11, 12)}
    seen = set()
    for wheel in distributions():
        name = (wheel.name or "").replace("_", "-").lower()
        if name not in seen and wanted & {name, re.sub(r"-cu\d+$", "", name)}:
            seen.add(name)  # The first on `sys.path` hides the others.
            for file in wheel.files or ():
                if not re.search(r"^\.\.|_static|\.alt\.|\.pyc?$", str(file)):
                    yield str(file.locate()), str(file.parent)
