"""Everything between source text and loadable bytes. Nothing here touches the driver or imports NumPy."""

from typing import TYPE_CHECKING

from ..._first_use import on_first_use

if TYPE_CHECKING:
    from ._binary import Binary, Entry
    from ._build import Recipe, build, recipe_of
    from ._link import link
    from ._read import read
    from ._saved import dump
else:
    # `link` and `read` import every parser. `build` does so only when it misses the cache.
    __getattr__ = on_first_use(
        globals(),
        {
            "._binary": "Binary Entry",
            "._build": "Recipe build recipe_of",
            "._link": "link",
            "._read": "read",
            "._saved": "dump",
        },
    )

__all__ = ["Binary", "Entry", "Recipe", "build", "dump", "link", "read", "recipe_of"]
