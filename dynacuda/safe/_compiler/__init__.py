"""Everything between source text and loadable bytes. Nothing here touches the driver or imports NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._binary import Binary, Entry
from ._build import Recipe, build, recipe_of

if TYPE_CHECKING:
    from ._link import link
    from ._read import read
else:
    # These import every parser, which a compile that hits the cache should not wait for.
    def __getattr__(name):
        if name in ("link", "read"):
            return getattr(import_module(f"{__name__}._{name}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["Binary", "Entry", "Recipe", "build", "link", "read", "recipe_of"]
