"""Choosing the fastest variant of a kernel."""

from __future__ import annotations

import hashlib
import os
import sys
import warnings
from collections import UserString
from collections.abc import Callable, Iterator, Mapping, Sequence, ValuesView
from dataclasses import dataclass, field, fields, is_dataclass
from numbers import Integral
from typing import Any, NamedTuple, cast

from ..._errors import BoundsError, CompileError, CudaError, UnsupportedError
from ..._public_names import public
from ..._signals import unless_interrupt
from .._compiler import _cache
from .._compiler._request import listed
from .._copy._host_data import has_element_type
from .._core._interrupts import is_interrupt
from .._core._release import is_fault
from .._launch._launch import Launch
from .._objects._compile import compile
from .._objects._device import Device
from .._objects._kernel import Kernel, LaunchOptions
from .._objects._program import is_debug
from .._objects._stream import stream_of
from ._benchmark import Timing, measure, require_amount
from ._reference import Check, Host, on_host
from ._space import FIELD, Config, Noting, combinations
from ._trial_data import Snapshot, arrays_in, device_of, has_variables, leaves_of

_NO_WORK = "its grid is empty, so it launches nothing"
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
    space, macros = _as_dict("space", space), _as_dict("macros", macros)
    reference = _as_dict("reference", reference)
    if reference or tolerance is not None:
        require_amount(tolerance, "tolerance")
    configs = combinations(name, space, macros)
    launch = launch if callable(launch) else _launch_options(launch)
    job = _Job(source, name, arguments, launch, macros, {**options, "cache": cache})
    first = job.candidate(configs[0])
    device = device_of(first.values, first.options)
    if "arch" not in options:
        job.options.setdefault("device", device)
    # A winner that was not checked, was timed in debug mode or ignored an entry answers no other search.
    used = [each for each in space if each in first.used]
    conditions = sorted(map(str, reference)), tolerance, is_debug(options.get("debug")), used
    key = _default_key(first.values) if key is None else key
    entry = job.cache_key(device, (_in_full([{**space, **macros}, key]), conditions))
    if cache and (known := _cache.read(entry)) is not None:
        try:
            return job.tuned(configs[int(known)], None, [])
        except CompileError:
            pass  # A header has changed.
    expected = {which: on_host(value) for which, value in reference.items()}
    trials = job.search(configs, expected, tolerance, progress)
    if unused := [each for each in space if len(space[each]) > 1 and each not in job.used]:
        _warn(
            f"nothing uses {', '.join(map(repr, unused))} in space, so only the first value was tried. An "
            "entry fills a field of the name, is read by a function that gives the arguments or the launch, "
            "or is the block of a launch that sets none. The compiler sees only those in macros"
        )
    timed = [(each.outcome.median_ms, each) for each in trials if isinstance(each.outcome, Timing)]
    if not timed:
        idle = [each for each in trials if each.outcome == _NO_WORK]
        if idle and not all(array.size for array in arrays_in(first.values)):  # There is nothing to do.
            return job.tuned(configs[idle[0].number], None, trials)
        reasons = "".join(f"\n  {_shown(each.config)}: {each.outcome}" for each in trials[:10])
        raise ValueError(f"none of the {len(configs)} candidates for {name} works:{reasons}")
    _, best = min(timed, key=lambda pair: pair[0])
    if best.is_unchecked:
        _warn(
            f"the argument {' and '.join(map(repr, reference))} held the reference before any launch, so a "
            "candidate that leaves work undone may have won. Fill the output with something else, "
            "or use data that the kernel changes, and tune again under a new key="
        )
    if cache:
        _cache.write(entry, str(best.number).encode())
    # The trial viewed the program's variables, after which its launches could never overlap.
    kernel = best.built()
    return job.tuned(configs[best.number], None if has_variables(kernel) else kernel, trials)


class _Candidate(NamedTuple):
    config: Config
    values: Sequence[object]
    options: LaunchOptions
    used: set[str]
    """The entries on which it depends."""


@dataclass
class _Trial:
    number: int
    config: Config
    built: Callable[[], Kernel]
    outcome: Timing | str = ""
    unwritten: Mapping[str | int, int] = field(default_factory=dict)
    is_unchecked: bool = False


@dataclass
class _Job:
    source: str | os.PathLike[str]
    name: str
    arguments: Sequence[object] | Callable[[Config], Sequence[object]]
    launch: LaunchOptions | Callable[[Config], LaunchOptions]
    macros: Mapping[str, Sequence[object]]
    options: dict[str, Any]
    used: set[str] = field(default_factory=set)
    """The entries on which any candidate so far depends."""

    def candidate(self, config: Config) -> _Candidate:
        seen = Noting(config), Noting(config)
        values = self.arguments(seen[0]) if callable(self.arguments) else self.arguments
        if isinstance(values, str | bytes) or not isinstance(values, Sequence | ValuesView):
            raise _refusal("arguments", "a tuple such as (x,), or a function that gives one", values)
        options = _launch_options(self.launch(seen[1]) if callable(self.launch) else self.launch)
        used = {*FIELD.findall(self.name), *self.macros, *seen[0].used, *seen[1].used}
        if "block" in config and "block" not in options:
            options["block"] = config["block"]
            used.add("block")
        elif "block" in config and "block" not in used:
            config = {**config, "block": options["block"]}
        self.used |= used
        return _Candidate(config, list(values), options, used)

    def tuned(self, config: Config, kernel: Kernel | None, trials: list[_Trial]) -> Tuned:
        winner, outcomes = self.candidate(config), tuple((each.config, each.outcome) for each in trials)
        return Tuned(kernel or self.build(config), winner.config, winner.options, outcomes)

    def variant(self, config: Config) -> tuple[str, ...]:
        """The kernel's name, and the compiler's options that define the macros."""
        name = FIELD.sub(lambda found: _in_cpp(config[found[1]]), self.name)
        return name, *(word for macro in self.macros for word in ("-D", f"{macro}={_in_cpp(config[macro])}"))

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

    def search(
        self, configs: list[Config], reference: Mapping[str | int, Host], tolerance: float, progress: bool
    ) -> list[_Trial]:
        def report(trial: _Trial, outcome: Timing | str) -> None:
            trial.outcome = outcome
            if progress:
                place = f"[{trial.number + 1}/{len(configs)}]"
                print(f"{self.name} {place} {_shown(trial.config)}: {outcome}", file=sys.stderr)

        trials: dict[object, _Trial] = {}
        for number, (config, built) in enumerate(self.built(configs)):
            candidate = self.candidate(config)
            # Values need not be hashable. Those of all combinations are the same few objects.
            identity = tuple(id(config[entry]) if entry in candidate.used else None for entry in config)
            if identity not in trials:
                trials[identity] = trial = _Trial(number, candidate.config, built)
                report(trial, _run(trial, candidate, reference, tolerance))
        # All candidates may leave a border alone, say. One that writes less than another leaves work undone.
        for which in reference:
            probed = [each for each in trials.values() if which in each.unwritten]
            fewest = min([each.unwritten[which] for each in probed], default=0)
            for trial in probed:
                if more := trial.unwritten[which] - fewest:
                    report(trial, f"wrong result: it skips {more:,} values of {which} that others write")
        return list(trials.values())

    def cache_key(self, device: Device, key: object) -> str:
        if isinstance(self.source, str):
            text = self.source
        else:
            with open(self.source, encoding="latin-1") as file:
                text = file.read()
        options = {name: value for name, value in self.options.items() if name not in ("device", "nvrtc")}
        request = self.name, list(self.macros), sorted(options.items()), key
        return _cache.key_of("autotune", text, repr(request), device.name, device.arch)


def _run(
    trial: _Trial, candidate: _Candidate, reference: Mapping[str | int, Host], tolerance: float
) -> Timing | str:
    _, values, options, _ = candidate
    try:
        kernel = trial.built()
    except unless_interrupt(CompileError, UnsupportedError, KeyError, ValueError) as error:
        return _reason_to_skip(error)
    try:
        checked = Launch(kernel._entry, values, options)
    except unless_interrupt(*_SKIPPED) as error:
        return _reason_to_skip(error)
    if 0 in checked.grid:
        return _NO_WORK

    def launch() -> None:
        kernel(*values, **options)

    check, snapshot = Check(kernel, values, options, reference, tolerance), Snapshot(kernel, values, options)
    try:
        try:
            launch()
        except unless_interrupt(*_SKIPPED) as error:
            return _reason_to_skip(error)
        if mismatch := check.mismatch():
            return mismatch
        check.find_unwritten(snapshot.restore, launch)
        trial.unwritten, trial.is_unchecked = check.unwritten, check.is_void
        # Each run starts from the same data. Else a kernel that appends would run off its array.
        return measure(launch, stream_of(checked.owner), snapshot.restore)
    except CudaError as error:
        error.add_note(f"autotune was trying {_shown(trial.config)}.")
        raise
    finally:
        if not ((raised := sys.exception()) and is_fault(raised)):
            snapshot.restore()


def _reason_to_skip(error: Exception) -> str:
    if is_interrupt(error) or is_fault(error):
        raise error
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {next((line for line in lines if 'error' in line), lines[0])}"


def _as_dict(name: str, given: Any) -> dict[Any, Any]:
    try:
        return dict(given or {})
    except unless_interrupt(TypeError, ValueError, RuntimeError):  # The last is a tensor's, of its truth.
        example = '{"out": expected}' if name == "reference" else '{"TILE": [16, 32]}'
        raise _refusal(name, f"a dict such as {example}", given) from None


def _launch_options(given: LaunchOptions) -> LaunchOptions:
    """A copy that can serve many launches."""
    if not isinstance(given, Mapping):
        raise _refusal("launch", 'a dict such as {"grid": 8}, or a function that gives one', given)
    options = {name: list(value) if isinstance(value, Iterator) else value for name, value in given.items()}
    return cast("LaunchOptions", options)


def _in_full(value: Any) -> object:
    """Something whose `repr` tells all of `value`. That of a large array leaves most elements out."""
    if isinstance(value, str | UserString | bytes | int | float | range | type):
        return value
    if isinstance(value, Mapping):
        return [_in_full(item) for item in value.items()]
    if isinstance(value, Sequence):
        return type(value).__name__, [_in_full(item) for item in value]
    if isinstance(value, set | frozenset):  # Whose order differs from process to process.
        return sorted(repr(_in_full(item)) for item in value)
    if is_dataclass(value):
        return type(value).__name__, [
            _in_full(getattr(value, each.name)) for each in fields(value) if each.repr
        ]
    if has_element_type(value) or hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__"):
        array = on_host(value)
        if array.dtype.hasobject or array.dtype.names:  # Padding, or an object's address, says nothing.
            return array.dtype, _in_full(array.tolist())
        return array.dtype, array.shape, hashlib.sha256(array.tobytes()).hexdigest()
    return value


def _refusal(name: str, wanted: str, given: object) -> TypeError:
    return TypeError(f"{name} is {wanted}, unlike this {type(given).__name__}")


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=3)


def _default_key(values: Sequence[object]) -> object:
    integers = [int(value) for value in leaves_of(values) if isinstance(value, Integral)]
    return [(array.shape, array.dtype.name) for array in arrays_in(values)], integers


def _in_cpp(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _shown(config: Config) -> str:
    return ", ".join(f"{name}={value}" for name, value in config.items())
