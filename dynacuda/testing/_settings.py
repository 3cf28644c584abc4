"""Settings that end with a block."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._public_names import public


@public(".testing")
@contextmanager
def settings(**changes: Any) -> Iterator[None]:
    """`dynacuda.configure(**changes)`, undone when the block ends, with any `configure` inside it.

    It holds for all threads. A library that is first used in the block stays loaded after it.
    """
    from ..sys._loading import configure
    from ..sys._settings._config import configured

    before = dict(configured)
    try:
        configure(**changes)
        yield
    finally:
        for key in configured.keys() - before.keys():
            del configured[key]
        configured.update(before)
