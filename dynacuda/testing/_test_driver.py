"""What a package's tests see of the test driver."""

from __future__ import annotations

import gc
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._public_names import public
from .._signals import unless_interrupt
from ._controls import Controls, constants

if TYPE_CHECKING:
    from ..safe import CType, Signature

# Compiled code, events, pools and pinned memory are left out: dynacuda keeps them for reuse.
_LEAKABLE = ("allocations", "bytes", "streams", "graphs", "textures")


@public(".testing")
@dataclass(frozen=True)
class Launch:
    """One launch of a kernel, directly or by a graph."""

    name: str
    """As in the kernel's `signature`, such as `scale<float>`."""
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_memory: int
    stream: int
    """The stream's `handle`."""
    arguments: tuple[Any, ...]
    """A number for each scalar, an address for each pointer, and `bytes` for anything else."""


@public(".testing")
class TestDriver:
    """The `test_driver` fixture. Its records start empty, and what a test sets ends with that test."""

    __test__ = False

    def __init__(self, controls: Controls) -> None:
        self._controls = controls
        self._signatures: dict[str, Signature] = {}

    def launches(self) -> list[Launch]:
        """The launches so far, oldest first. It keeps the last 4,096, and warns if there were more."""
        found, count = [], self._controls.library.fake_launch_count()
        for each in self._controls.launches():
            name, arguments = each.name, tuple(each.arguments)
            if (signature := self._signatures.get(name)) and len(signature.parameters) == len(arguments):
                types = [parameter.type for parameter in signature.parameters]
                name, arguments = signature.name, tuple(map(_value, types, arguments))
            found.append(Launch(name, each.grid, each.block, each.shared_memory, each.stream, arguments))
        if count > len(found):
            warnings.warn(f"Of {count:,} launches, only the last {len(found):,} are listed.", stacklevel=2)
        return found

    def calls(self) -> Counter[str]:
        """How often each driver function was called, by its name without `_v2` and the like."""
        return self._controls.calls()

    def clear(self) -> None:
        """Forget the launches and calls so far."""
        self._controls.clear_launches()
        self._controls.clear_calls()

    def take_violations(self) -> list[str]:
        """The misuses so far, such as races. Once taken, they no longer fail the test."""
        return self._controls.violations(clear=True)

    def finish(self) -> None:
        """Complete all pending work, as a GPU would in time. A loop that polls needs this to end."""
        self._controls.finish()

    @contextmanager
    def failing(self, function: str, status: str = "CUDA_ERROR_UNKNOWN") -> Iterator[None]:
        """In the block, each call of a driver function returns `status`. The name may have a `*`.

        Blocks can be nested. Raises `AssertionError` if the block made no such call.
        """
        if not isinstance(status, str) or not status.startswith("CUDA_ERROR_") or status not in constants():
            raise ValueError(
                f"{status!r} is not the name of a driver error, such as 'CUDA_ERROR_OUT_OF_MEMORY'."
            )
        name = re.sub(r"(_v\d+)?(_pt(sz|ds))?$", "", function)
        if not self._controls.library.fake_nest_failures(1):
            raise ValueError("At most 15 `failing` blocks can be open at once.")
        try:
            self._controls.fail(name, status, times=2**31 - 1)
            yield
        finally:
            failed = self._controls.stop_failing()
            self._controls.library.fake_nest_failures(-1)
        if failed is None:
            raise AssertionError(f"Nothing called {function}.")

    @contextmanager
    def no_leaks(self) -> Iterator[None]:
        """Raise `AssertionError` if the block ends with more device memory, streams, graphs or textures.

        Before and after it, this collects garbage, completes all work and empties dynacuda's caches.
        """
        before = self._settled()
        yield
        after = self._settled()
        if grown := [
            f"{kind} +{after[kind] - before[kind]}" for kind in _LEAKABLE if after[kind] > before[kind]
        ]:
            raise AssertionError(f"The block leaked: {', '.join(grown)}.")

    def _settled(self) -> dict[str, int]:
        from ..safe._allocation._out_of_memory import trim
        from ..safe._core._context_state import started_primaries

        gc.collect()
        lasting_streams = 0
        for context in started_primaries():
            trim(context)
            lasting_streams += (context._default_owner is not None) + (context.housekeeping is not None)
        live = self._controls.live()
        return live | {"streams": live["streams"] - lasting_streams}

    def _learn(self, symbol: str, signature: Signature) -> None:
        """The driver takes each pointer as written to, until it is told which are `const`."""
        is_new = symbol not in self._signatures
        self._signatures[symbol] = signature
        if is_new:
            self._declare_reads(symbol)
        else:  # Another program's kernel of that name may differ.
            self._controls.library.fake_clear_reads()
            for each in list(self._signatures):
                self._declare_reads(each)

    def _declare_reads(self, symbol: str) -> None:
        targets = [parameter.type.target for parameter in self._signatures[symbol].parameters]
        self._controls.declare_reads(
            symbol, [i for i, target in enumerate(targets) if target and target.is_const]
        )


def _value(ctype: CType, data: bytes) -> Any:
    import numpy as np

    if ctype.kind in ("scalar", "pointer") and len(data) == ctype.size:
        try:
            return np.frombuffer(data, ctype.numpy_dtype).item()
        except unless_interrupt(TypeError, ImportError):  # NumPy has no such type.
            pass
    return data
