"""Comparing a candidate's results with the reference."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._copy._host_data import as_host_array
from .._core._handle import Handle
from .._interop._foreign_arrays import as_span
from .._objects._array import Array, array_of
from .._objects._kernel import Kernel, LaunchOptions
from ._trial_data import arrays_in, leaves_of
from ._write_only import is_only_written

Host = NDArray[Any]


def on_host(value: object) -> Host:
    if (span := as_span(value)) is not None:
        return array_of(span).to_numpy()
    return np.asarray(value) if isinstance(value, np.ndarray) else as_host_array(value, None)


class Check:
    """One candidate's outputs. It is made before the launch, to see what they already hold.

    An element that is right beforehand says nothing about the candidate. So there is a second launch, with
    the output spoilt, which shows what the candidate writes. That is only safe if it never reads the output.
    """

    def __init__(
        self,
        kernel: Kernel,
        values: Sequence[object],
        options: LaunchOptions,
        reference: Mapping[str | int, Host],
        tolerance: float,
    ) -> None:
        self._outputs = [_Output(kernel, values, *entry, tolerance) for entry in reference.items()]
        reached = [*values, *options.get("reads", ()), *options.get("writes", ())]
        self._doubtful = [
            each for each in self._outputs if each.may_be_stale and each.is_unread(kernel, reached)
        ]
        self.unwritten: dict[str | int, int] = {}
        """For each output that was spoilt, how many of the values that were already right it left alone."""

    def mismatch(self) -> str | None:
        """How a result is wrong, if one is."""
        return next(filter(None, [each.mismatch() for each in self._outputs]), None)

    def find_unwritten(self, restore: Callable[[], None], launch: Callable[[], None]) -> None:
        for each in self._doubtful:
            restore()
            self.unwritten[each.name] = each.count_unwritten(launch)

    @property
    def is_void(self) -> bool:
        """Whether the candidate might have passed by doing nothing."""
        was_right = [each.was_right for each in self._outputs]
        return bool(was_right) and all(was_right) and all(self.unwritten.values())


class _Output:
    def __init__(
        self, kernel: Kernel, values: Sequence[object], name: str | int, expected: Host, tolerance: float
    ) -> None:
        names = [parameter.name for parameter in kernel.signature.parameters]
        position: Any = names.index(name) if name in names else name
        found = list(arrays_in(values[position])) if position in range(len(names)) else []
        if len(found) != 1:
            raise ValueError(
                f"the reference {name!r} names no array among the parameters of {kernel.signature}"
            )
        self.name, self._position, self._array = name, position, found[0]
        self._before = before = found[0].to_numpy()
        self._expected, self._tolerance = dict(_columns(expected)), tolerance
        columns = dict(_columns(before))
        if columns.keys() != self._expected.keys():
            raise TypeError(f"the reference {name!r} has the dtype {expected.dtype}, not {before.dtype}")
        for path, column in columns.items():
            if (shape := self._expected[path].shape) != column.shape:
                raise ValueError(f"the reference {name!r}{path} has the shape {shape}, not {column.shape}")
        self._held = {path: ~self._is_wrong(path, column) for path, column in columns.items()}
        self.was_right = all(held.all() for held in self._held.values())
        # An output of one value was filled on purpose, and a kernel may rely on that.
        is_filled = all((bits.ravel() == bits.flat[:1]).all() for bits in map(_bits, columns.values()))
        self.may_be_stale = self.was_right or (not is_filled and any(map(np.any, self._held.values())))

    def mismatch(self) -> str | None:
        for path, column in _columns(self._array.to_numpy()):
            if (is_wrong := self._is_wrong(path, column)).any():
                at = tuple(np.argwhere(is_wrong)[0].tolist())
                expected = self._expected[path][at]
                return f"wrong result: {self.name}{path}{list(at)} is {column[at]}, not {expected}"
        return None

    def is_unread(self, kernel: Kernel, reached: list[object]) -> bool:
        """Whether the kernel surely does not read it, through its own parameter or another."""
        entry, target = kernel._entry, kernel.signature.parameters[self._position].type.target
        # A texture or a tensor map may show the same memory.
        if any(isinstance(leaf, Handle) and not isinstance(leaf, Array) for leaf in leaves_of(reached)):
            return False
        if target is None or target.is_const or sum(map(self._array.overlaps, arrays_in(reached))) > 1:
            return False
        ptx = entry.module.binary.ptx
        return ptx is not None and is_only_written(ptx, entry.symbol, self._position)

    def count_unwritten(self, launch: Callable[[], None]) -> int:
        before = self._before
        spoilt = (~np.frombuffer(before.tobytes(), np.uint8)).view(before.dtype).reshape(before.shape)
        self._array.copy_from(spoilt)
        launch()
        pairs = zip(_columns(spoilt), _columns(self._array.to_numpy()), strict=True)
        return sum(
            int((self._held[path] & (_bits(old) == _bits(new))).sum()) for (path, old), (_, new) in pairs
        )

    def _is_wrong(self, path: str, actual: Host) -> Host:
        """Floats may differ by the tolerance times the largest expected magnitude."""
        expected = self._expected[path]
        if actual.dtype.kind in "biuSUmM" or actual.dtype.type is np.void:
            return np.asarray(actual != expected)
        wide = complex if "c" in (actual.dtype.kind, expected.dtype.kind) else float
        with np.errstate(all="ignore"):  # An output may start as any bits.
            actual, expected = actual.astype(wide), expected.astype(wide)
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            return np.asarray(~np.isclose(actual, expected, 0, self._tolerance * scale, equal_nan=True))


def _columns(array: Host, path: str = "") -> Iterator[tuple[str, Host]]:
    """The innermost fields, under names such as `.position.x`, or else the array itself."""
    if array.dtype.names is None:
        yield path, array
    for name in array.dtype.names or ():
        yield from _columns(array[name], f"{path}.{name}")


def _bits(column: Host) -> Host:
    return column.view(f"V{column.itemsize}")
