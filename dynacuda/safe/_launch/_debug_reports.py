"""Debug mode: the pinned memory in which kernels leave their misses, and raising those after a wait."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from ..._errors import BoundsError
from ..._signals import WithLock
from ...sys import OUT, driver
from .._bounds._table import REPORT
from .._core._context_state import ContextState
from .._core._process import process
from .._core._queue import Queue
from .._core._resource import Resource, own

_SPACING, _PAGE_BYTES = 128, 1 << 16
_RANK, _LOCK, _SITE = slice(0, 8), slice(8, 12), slice(12, 16)
_MAX_NOTES = 5

_lock = WithLock()
_pages: dict[int, Resource] = {}
_free: deque[int] = deque()
_watched: dict[int, Report] = {}
"""By address, and in the order of their launches."""


class Miss(NamedTuple):
    """The fields of a `REPORT`."""

    site: int
    address: int
    nbytes: int
    variable_start: int
    origin: int
    thread: tuple[int, int, int]
    block: tuple[int, int, int]
    caller: int


class Report:
    """The place for one launch's miss. A launch in a graph keeps its report for all its runs."""

    def __init__(self, address: int, queue: Queue, explain: Callable[[Miss], BoundsError]) -> None:
        self.address, self.stream_key, self._explain = address, queue.key, explain
        self.is_awaited = False
        """Whether the launch itself will look at it, so that no other thread's wait must."""
        self.is_retired = False
        """Whether no kernel can write it any more."""
        self._memory = driver._ffi.buffer(driver.cast("char *", address), REPORT.size)

    def is_empty(self) -> bool:
        return not any(self._memory[_SITE])

    def take(self) -> BoundsError | None:
        """The miss, once. One that a running kernel is writing is left for a later wait."""
        with _lock:
            data = self._memory[:]
            _, is_locked, site, address, nbytes, start, origin, *place = REPORT.unpack(data)
            if not site or is_locked or data != self._memory[:]:
                return None
            miss = Miss(site, address, nbytes, start, origin, tuple(place[:3]), tuple(place[3:6]), place[6])
            error = self._explain(miss)
            # In this order, a kernel that is still running cannot leave a rank with no site.
            self._memory[_SITE], self._memory[_RANK] = bytes(4), bytes(8)
            if self.is_retired:
                self.free()
            return error

    def take_after_fault(self) -> BoundsError | None:
        """The miss of a kernel that has died, perhaps with the lock held. Host memory outlives a fault."""
        self._memory[_LOCK] = bytes(4)
        return self.take()

    def retire(self, address: int) -> None:
        with _lock:
            self.is_retired = True
            if self.is_empty():
                self.free()

    def free(self) -> None:
        if _watched.get(self.address) is self:
            del _watched[self.address]
            _free.append(self.address)
        if not _watched and _raise_misses in process.failures:
            process.failures.remove(_raise_misses)


def new_report(queue: Queue, explain: Callable[[Miss], BoundsError]) -> tuple[Report, Resource]:
    """A report, and what the launch must list among its reads to keep it."""
    context = queue.context.primary
    while True:
        with _lock:
            address = _free[0] if _free else None
        if address is None:
            _add_page(context)
            continue
        # The owner comes first, so that an interrupt cannot lose the place. It frees only one that it got.
        report = Report(address, queue, explain)
        resource = own(context, report.retire, address)
        with _lock:
            if _free and _free[0] == address:
                del _free[0]
                _watched[address] = report
                if _raise_misses not in process.failures:
                    process.failures.append(_raise_misses)
                return report, resource


def _add_page(context: ContextState) -> None:
    flags, calls = driver.CU_MEMHOSTALLOC_PORTABLE | driver.CU_MEMHOSTALLOC_DEVICEMAP, driver.checked
    with context.current():
        page = own(context, calls.cuMemFreeHost, blocks=True)
        page.create(calls.cuMemHostAlloc, OUT, _PAGE_BYTES, flags)
    driver._ffi.memmove(driver.cast("char *", page.handle), bytes(_PAGE_BYTES), _PAGE_BYTES)
    places = range(page.handle, page.handle + _PAGE_BYTES, _SPACING)
    _pages[page.handle] = page  # No call may come between keeping the page and offering its places.
    _free.extend(places)


def _raise_misses() -> None:
    """Raise the first miss. Later ones of its stream go with it, or each would spoil one more wait."""
    errors: list[BoundsError] = []
    stream_key = None
    for report in list(_watched.values()):
        if not report.is_awaited and stream_key in (None, report.stream_key) and (error := report.take()):
            errors.append(error)
            stream_key = report.stream_key
    if errors:
        for later in errors[1 : 1 + _MAX_NOTES]:
            errors[0].add_note(f"Also: {later}")
        if len(errors) > 1 + _MAX_NOTES:
            errors[0].add_note(f"And {len(errors) - 1 - _MAX_NOTES} more launches.")
        raise errors.pop(0)
