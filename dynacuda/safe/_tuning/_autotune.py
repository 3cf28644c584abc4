"""Choosing the fastest variant of a kernel."""

from __future__ import annotations

import itertools
import math
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, cast

from ..._errors import BoundsError, CompileError, CudaError, UnsupportedError
from ..._public_names import public
from ..._signals import unless_interrupt
from .._compiler import _cache
from .._compiler._request import listed
from .._core._interrupts import is_interrupt
from .._core._release import is_fault
from .._objects._compile import compile
from .._objects._device import Device
from .._objects._kernel import Kernel, LaunchOptions
from .._objects._program import is_debug
from ._benchmark import Timing, measure
from ._trial_data import Snapshot, arrays_in, device_of, has_variables, leaves_of, mismatch

Config = dict[str, Any]
MAX_CANDIDATES = 10_000
_FIELD = re.compile(r"\{(\w+)\}")
_SKIPPED = (BoundsError, CompileError, CudaError, UnsupportedError, TypeError, ValueError)


@public()
@dataclass(frozen=True)
class Tuned:
    """The winner of `autotune`. Launch it as `tuned.kernel(*arguments, **tuned.options)`."""

    kernel: Kernel
    config: Config
    """Its value of each entry in `space` and `macros`."""
    options: LaunchOptions
    trials: tuple[tuple[Config, Timing | str], ...]
    """Each candidate with its time, or why it was skipped. Empty if the winner was remembered."""


def autotune(
    source: str | os.PathLike[str],
    name: str,
    arguments: Sequence[object] | Callable[[Config], Sequence[object]],
    launch: LaunchOptions | Callable[[Config], LaunchOptions],
    *,
    space: Mapping[str, Sequence[object]] | None = None,
    macros: Mapping[str, Sequence[object]] | None = None,
    reference: Mapping[str | int, object] | None = None,
    tolerance: float = 1e-4,
    key: object = None,
    progress: bool = True,
    cache: bool = True,
    **options: Any,
) -> Tuned:
    """Try each combination of the values in `space` and `macros`, and give the fastest.

    `macros` are defined for the compiler. Any entry can fill a field of `name`, as in `"gemm<{TILE}>"`, and
    one called `block` is the launch's block. `arguments` and `launch` may be functions of the combination.
    `reference` maps parameters' names or positions to the values that they must hold after one launch.
    The winner is remembered for this GPU and `key`, which is by default the arrays' shapes and dtypes and the
    integer arguments. Other `options` are those of `compile`. The arrays are left as they were.
    """
    job = _Job(source, name, arguments, launch, dict(macros or {}), {**options, "cache": cache})
    configs = _combinations(name, dict(space or {}), job.macros)
    values = job.arguments(configs[0])
    device = device_of(values, job.launch(configs[0]))
    if "arch" not in options:
        job.options.setdefault("device", device)
    # A winner that was not checked, or was timed in debug mode, does not answer other searches.
    conditions = sorted(map(str, reference or ())), tolerance, is_debug(options.get("debug"))
    entry = job.cache_key(configs, device, (_default_key(values) if key is None else key, conditions))
    if cache and (known := _cache.read(entry)) is not None:
        config = configs[int(known)]
        try:
            return Tuned(job.build(config), config, job.launch(config), ())
        except CompileError:
            pass  # A header has changed.
    trials, kernels = [], {}
    for number, (config, kernel) in enumerate(job.built(configs)):
        outcome = job.trial(config, kernel, reference or {}, tolerance)
        trials.append((config, outcome))
        if isinstance(outcome, Timing):
            kernels[number] = outcome.median_ms, kernel()
        if progress:
            print(f"{name} [{number + 1}/{len(configs)}] {_shown(config)}: {outcome}", file=sys.stderr)
    if not kernels:
        reasons = "".join(f"\n  {_shown(config)}: {reason}" for config, reason in trials[:10])
        raise ValueError(f"none of the {len(configs)} candidates for {name} works:{reasons}")
    best = min(kernels, key=lambda number: kernels[number][0])
    if cache:
        _cache.write(entry, str(best).encode())
    # The trial viewed the program's variables, after which its launches could never overlap.
    winner = job.build(configs[best]) if has_variables(kernels[best][1]) else kernels[best][1]
    return Tuned(winner, configs[best], job.launch(configs[best]), tuple(trials))


@dataclass
class _Job:
    source: str | os.PathLike[str]
    name: str
    given_arguments: Sequence[object] | Callable[[Config], Sequence[object]]
    given_launch: LaunchOptions | Callable[[Config], LaunchOptions]
    macros: dict[str, Sequence[object]]
    options: dict[str, Any]

    def arguments(self, config: Config) -> Sequence[object]:
        given = self.given_arguments
        return given(dict(config)) if callable(given) else given

    def launch(self, config: Config) -> LaunchOptions:
        given = self.given_launch
        block = {"block": config["block"]} if "block" in config else {}
        return cast("LaunchOptions", {**block, **(given(dict(config)) if callable(given) else given)})

    def variant(self, config: Config) -> tuple[str, ...]:
        """The kernel's name, and the compiler's options that define the macros."""
        name = _FIELD.sub(lambda field: _in_cpp(config[field[1]]), self.name)
        return name, *(f"-D{macro}={_in_cpp(config[macro])}" for macro in self.macros)

    def build(self, config: Config) -> Kernel:
        name, *definitions = self.variant(config)
        options = {
            **self.options,
            "options": [*listed(self.options.get("options", ()), "options"), *definitions],
        }
        if "<" in name:
            options["instantiate"] = [name]
        return compile(self.source, **options)[name]

    def built(self, configs: list[Config]) -> Iterator[tuple[Config, Callable[[], Kernel]]]:
        """Each candidate, with a function that gives its kernel or raises. Threads compile ahead."""
        from concurrent.futures import ThreadPoolExecutor

        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 16), "dynacuda autotune")
        try:
            distinct = {self.variant(config): config for config in configs}
            futures = {variant: pool.submit(self.build, config) for variant, config in distinct.items()}
            for config in configs:
                yield config, futures[self.variant(config)].result
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def trial(
        self,
        config: Config,
        built: Callable[[], Kernel],
        reference: Mapping[str | int, object],
        tolerance: float,
    ) -> Timing | str:
        values, options = self.arguments(config), self.launch(config)
        try:
            kernel = built()
        except unless_interrupt(CompileError, UnsupportedError, KeyError, ValueError) as error:
            return _reason_to_skip(error)
        snapshot = Snapshot(kernel, values, options)
        try:
            try:
                kernel(*values, **options)
            except unless_interrupt(*_SKIPPED) as error:
                return _reason_to_skip(error)
            # Each run starts from the same data. Else a kernel that appends would run off its array.
            return mismatch(kernel.signature, values, reference, tolerance) or measure(
                lambda: kernel(*values, **options), options.get("stream"), snapshot.restore
            )
        except CudaError as error:
            error.add_note(f"autotune was trying {_shown(config)}.")
            raise
        finally:
            if not ((raised := sys.exception()) and is_fault(raised)):
                snapshot.restore()

    def cache_key(self, configs: list[Config], device: Device, key: object) -> str:
        if isinstance(self.source, str):
            text = self.source
        else:
            with open(self.source, encoding="latin-1") as file:
                text = file.read()
        options = {name: value for name, value in self.options.items() if name not in ("device", "nvrtc")}
        request = self.name, list(self.macros), configs, sorted(options.items()), key
        return _cache.key_of("autotune", text, repr(request), device.name, device.arch)


def _reason_to_skip(error: Exception) -> str:
    if is_interrupt(error) or is_fault(error):
        raise error
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {next((line for line in lines if 'error' in line), lines[0])}"


def _combinations(
    name: str, space: dict[str, Sequence[object]], macros: dict[str, Sequence[object]]
) -> list[Config]:
    if twice := space.keys() & macros.keys():
        raise ValueError(f"{min(twice)!r} is both in space and in macros")
    entries = space | macros
    for entry, values in entries.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise TypeError(f"{entry!r} needs a list of values to try, not {values!r}")
        if entry in macros and not entry.isidentifier():
            raise ValueError(f"{entry!r} is no name for a macro")
    if missing := set(_FIELD.findall(name)) - entries.keys():
        raise ValueError(f"the name {name!r} has the field {min(missing)!r}, which is not in space or macros")
    if (total := math.prod(map(len, entries.values()))) > MAX_CANDIDATES:
        raise ValueError(f"the space has {total:,} candidates, but at most {MAX_CANDIDATES:,} are tried")
    return [dict(zip(entries, values, strict=True)) for values in itertools.product(*entries.values())]


def _default_key(values: Sequence[object]) -> object:
    integers = [int(value) for value in leaves_of(values) if isinstance(value, Integral)]
    return [(array.shape, array.dtype.name) for array in arrays_in(values)], integers


def _in_cpp(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _shown(config: Config) -> str:
    return ", ".join(f"{name}={value}" for name, value in config.items())
