"""Giving resources back, behind the work that used them.

When a resource dies, a weak reference's callback, which is C, puts its `Release` into `dropped`. Later calls
run it if they can do so without waiting, and otherwise move it to `waiting`.
"""

from __future__ import annotations

import warnings
from _thread import RLock, get_ident
from collections.abc import Callable
from functools import partial
from itertools import islice, repeat
from typing import TYPE_CHECKING, Any, Literal
from weakref import ref

from ..._errors import CaptureError, CudaError
from ...sys import driver
from ._interrupts import is_interrupt
from ._process import process
from ._usage import Usage

if TYPE_CHECKING:
    from ._context_state import ContextState
    from ._queue import Queue
    from ._recorded_event import RecordedEvent

Blocking = Literal["never", "if idle", "always"]
"""When a release that may wait for the whole GPU, such as `cuMemFree`, is allowed to run."""
Destroy = Callable[[int], object]

_ffi = driver._ffi
_SLOT = _ffi.typeof("uintptr_t *")
_ATTEMPTS = 3
# After a kernel's fault every call fails with one of these, and the next wait has reported it.
_FAULTS = frozenset((4, 214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721))
# They wait for the GPU, but spoil no capture, and a capture that runs out of memory needs them.
_FREES = ("cuMemFree", "cuMemFreeHost")

_unreleased: dict[Release, None] = {}
"""Keeps each release, and what it keeps, out of any garbage that its resource lies in."""
dropped: dict[Release, object] = {}
waiting: dict[Release, None] = {}
_draining = RLock()
_trying = map(_draining.acquire, repeat(False))
_trying_patiently = map(_draining.acquire, repeat(True), repeat(10))
_busy: set[int] = set()
"""The devices that this drain found busy. Asking again for each release would slow every wait."""


class Release(Usage):
    """A call of `function(handle, *more)`, due once the work of its users is done. `keep` lives until then.

    With no `handle`, the driver writes one into `slot`. `blocks` says that the call may wait for the GPU.
    A failed call is tried again unless it is made `once`, as any but dynacuda's own must be.
    """

    __slots__ = (
        *("context", "function", "more", "slot", "is_optional", "keep", "blocks", "once", "watch"),
        *("consumers", "is_lent", "exported", "unmarked", "tails", "failures"),
    )

    def __init__(
        self,
        context: ContextState,
        function: Callable[..., object] | None = None,
        handle: int | None = None,
        *,
        more: tuple[int, ...] = (),
        keep: object = None,
        blocks: bool = False,
        once: bool = False,
    ) -> None:
        super().__init__(context.unused)
        self.context = context
        self.function, self.more = function, more
        self.slot = _ffi.new(_SLOT, (handle or 0) % 2**64)
        self.is_optional = handle is None
        """Whether an empty slot means that nothing was made."""
        self.keep = keep
        self.blocks = blocks
        self.once = once
        self.watch: Callable[[], object] | None = None
        """A weak reference to the resource's token."""
        self.consumers: list[Queue] = []
        """Other libraries' streams to which it was exported."""
        self.is_lent = False
        """Whether it was exported to a stream that cannot be followed."""
        self.exported: object = None
        """The address and the layout that were last exported."""
        self.unmarked: list[Queue] | None = None
        self.tails: list[RecordedEvent] = []
        self.failures = 0

    def follow_token(self, token: object) -> None:
        """Become due when `token` dies."""
        self.watch = ref(token, partial(dropped.__setitem__, self))
        _unreleased[self] = None

    def submit(self) -> None:
        """Become due now."""
        dropped[self] = None

    def leave_free_list(self) -> None:
        """Make pooled memory go back to the driver when it is dropped."""

    def cancel(self) -> None:
        """Leave the object to someone else."""
        self.leave_free_list()
        self.function = None

    def advance(self, blocking: Blocking) -> bool:
        """Do what can be done without waiting, and say whether that was all. It can always be repeated."""
        if not self.mark_tails():
            return False
        while self.tails:
            if not self.tails[-1].is_done():
                return False
            self.tails.pop()
        if not self.settle_loan(blocking):
            return False
        if self.function is None or (self.is_optional and not self.slot[0]):
            return True
        is_free = blocking == "always" and getattr(self.function, "__name__", "") in _FREES
        is_device_wide = self.blocks and not is_free
        if is_device_wide and (process.captures or not self.may_block(blocking)):
            return False
        with self.context.device_wide("a release") if is_device_wide else self.context.current():
            self.call()
        return True

    def call(self, *rest: int) -> None:
        """Call the function. Nothing that could be interrupted lies between forgetting it and the call."""
        function: Any = self.function
        handle, raw = self.slot[0], getattr(function, "_raw", None)
        if raw is not None:
            handle = _ffi.cast(_ffi.typeof(raw).args[0], handle)
            self.function = None
            if status := raw(handle, *self.more, *rest):
                self.function = None if self.once else function
                raise function._error(status, function.__name__)
        else:
            self.function = None if self.once else function
            function(handle)
            self.function = None

    def settle_loan(self, blocking: Blocking) -> bool:
        if self.is_lent:
            if not self.may_block(blocking):
                return False
            due = [other for other in [*waiting, *dropped] if other.is_lent and other.context is self.context]
            wait_for_device(self.context)
            for release in (self, *due):
                release.is_lent = False
        return True

    def may_block(self, blocking: Blocking) -> bool:
        if blocking == "never":
            return False
        if blocking == "if idle" and (self.context.ordinal in _busy or not self.context.is_idle()):
            _busy.add(self.context.ordinal)
            return False
        return True

    def remaining_users(self) -> list[Queue]:
        if self.unmarked is None:
            self.unmarked = [queue for queue in {*self.users(), *self.consumers} if not queue.is_spent()]
        return self.unmarked

    def mark_tails(self) -> bool:
        """Trade each user for an event at its tail. False if one is busy on another thread."""
        users = self.remaining_users()
        while users:
            if not users[-1].try_mark_tail(self.tails):
                return False
            users.pop()
        return True


def wait_for_device(context: ContextState) -> None:
    """`cuMemFree` cannot know which kernels use a block, so it waits for all.

    Unlike `cuCtxSynchronize`, it spoils no capture, and not every library's capture can be known.
    """
    free = Release(context, driver.checked.cuMemFree, blocks=True)
    try:
        with context.current():
            if not driver.cuMemAlloc(_ffi.cast("unsigned long long *", free.slot), 1):
                free.call()
                return
    finally:
        if free.slot[0] and free.function is not None:
            dropped[free] = None
    with context.device_wide("a release"):
        driver.checked.cuCtxSynchronize()


def drain(blocking: Blocking, limit: int | None = None) -> None:
    """Advance every dropped release, and `limit` of the waiting ones (by default all)."""
    if not (dropped or waiting) or is_forbidden() or _draining._is_owned():  # type: ignore[attr-defined]
        return
    for is_taken in _trying_patiently if blocking == "always" else _trying:
        if not is_taken:
            return
        try:
            _busy.clear()
            for release in list(islice(waiting, limit)):
                _attempt(release, blocking)
            release = None  # type: ignore[assignment]
            while True:  # One release can drop what it kept.
                if not dropped:
                    break
                for release in list(dropped):
                    _attempt(release, blocking)
            return
        finally:
            _draining.release()


def is_forbidden() -> bool:
    return process.is_exiting or process.is_forked or get_ident() in process.callback_threads


def is_fault(error: BaseException) -> bool:
    return isinstance(error, CudaError) and error.code in _FAULTS


def _attempt(release: Release, blocking: Blocking) -> None:
    name, failure = getattr(release.function, "__name__", release.function), None
    try:
        is_over = release.context.was_reset() or release.advance(blocking)
    except Exception as error:
        if is_interrupt(error):
            raise
        is_spent = name is not None and release.function is None
        release.failures += not isinstance(error, CaptureError)
        if is_over := is_spent or release.failures == _ATTEMPTS:
            failure = None if is_fault(error) else f"{type(error).__name__}: {error}"
    if is_over:
        release.keep, release.tails = None, []
        _unreleased.pop(release, None)
    if release in waiting:  # It goes to the back. After a call of `pop`, an interrupt would lose it.
        del waiting[release]  # noqa: RUF051
    if not is_over:
        waiting[release] = None
    dropped.pop(release, None)
    if failure:
        warnings.warn(
            f"dynacuda could not release an object{f' by {name}' if name else ''}, which may have leaked. "
            + failure,
            RuntimeWarning,
            stacklevel=2,
        )
