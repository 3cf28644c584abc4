"""Calls on non-blocking communicators, the only kind that NCCL lets a timeout interrupt."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from ..._errors import CommunicationError
from ...sys import OUT, nccl
from .._core._context_state import ContextState
from .._core._interrupts import Outcome, Steps, UserScope

ID_BYTES = 128
_CONFIG_MAGIC = 0xCAFEBEEF
_SPIN_SECONDS = 0.002
ABORT_SECONDS = 10.0
"""How long a caller waits for NCCL to clean up."""


def wait_until(is_done: Callable[[], object], timeout: float, subject: str) -> None:
    start = time.monotonic()
    while not is_done():
        waited = time.monotonic() - start
        if waited > timeout:
            raise timed_out(subject, timeout)
        if waited > _SPIN_SECONDS:
            time.sleep(min(waited / 16, 0.01))


def timed_out(subject: str, timeout: float) -> CommunicationError:
    return CommunicationError(
        f"{subject} did not finish within {timeout:g} s: another rank has died, has not made the matching "
        "call, or needs a longer timeout="
    )


def check(status: int, function: str) -> None:
    if status and status != nccl.ncclInProgress:
        reason = nccl.string(nccl.ncclGetLastError(0)).strip()
        raise CommunicationError(f"{nccl._error(status, function)} {reason}".rstrip())


def is_settled(handle: int, subject: str) -> bool:
    """Whether NCCL's threads have finished the communicator's last call. Their failure is raised."""
    status = nccl.checked.ncclCommGetAsyncError(handle, OUT)
    check(status, subject)
    return not status


def settle(
    handles: Sequence[int], timeout: float, subject: str, require_sound: Callable[[], None] = lambda: None
) -> None:
    def is_done() -> bool:
        require_sound()
        return all(is_settled(handle, subject) for handle in handles)

    wait_until(is_done, timeout, subject)
    # Before 2.27 the finished job lies in this thread's storage until the communicator's next call,
    # which may come after the thread has ended.
    if nccl.version < (2, 27):
        for handle in handles:
            nccl.checked.ncclCommCount(handle, OUT)


def grouped() -> UserScope[None]:
    """A group that was left open would take in the thread's later calls, PyTorch's too."""
    return UserScope(_group)


def _group(outcome: Outcome) -> Steps[None]:
    start, end, refusal = nccl.ncclGroupStart, nccl.ncclGroupEnd, 0
    try:
        if refusal := start():
            check(refusal, "ncclGroupStart")
        yield
    finally:
        status = refusal or end()
    if not outcome.has_raised:
        check(status, "ncclGroupEnd")


def abort(handles: Sequence[int], context: ContextState) -> bool:
    """Abort after a failed call of this thread's. False if NCCL is still at it."""

    def run() -> None:
        with context.current():
            for handle in handles:
                nccl.ncclCommAbort(handle)

    if nccl.version < (2, 19):  # There only the thread that made a call can stop it.
        run()
        return True
    # An abort waits for the whole device, and for every graph that captured the communicator to go.
    thread = threading.Thread(target=run, name="dynacuda NCCL abort", daemon=True)
    thread.start()
    thread.join(ABORT_SECONDS)
    return not thread.is_alive()


def create(identity: bytes, size: int, ranks: dict[int, ContextState], timeout: float) -> list[int]:
    """The communicators of this process's ranks, once all `size` have joined."""
    unique = nccl.new("ncclUniqueId", {"internal": identity})
    config = _non_blocking_config()
    slots = [nccl.new("ncclComm_t") for _ in ranks]
    first = next(iter(ranks.values()))
    with first.current():
        try:
            with grouped():
                for slot, (rank, context) in zip(slots, ranks.items(), strict=True):
                    with context.current():
                        status = nccl.ncclCommInitRankConfig(slot, size, unique[0], rank, config)
                    check(status, "ncclCommInitRankConfig")
            handles = [slot[0] for slot in slots]
            settle(handles, timeout, "creating the communicator")
        except BaseException:
            abort(list(filter(None, [slot[0] for slot in slots])), first)
            raise
    return handles


def _non_blocking_config() -> Any:
    """What NCCL_CONFIG_INITIALIZER gives, whichever fields this release has."""
    config = nccl.new("ncclConfig_t")
    for name, field in nccl._ffi.typeof(config).item.fields:
        if field.type.cname == "int":
            setattr(config, name, nccl.NCCL_CONFIG_UNDEF_INT)
    config.size = nccl.declarations.sizeof("ncclConfig_t")
    config.magic, config.version, config.blocking = _CONFIG_MAGIC, nccl.NCCL_VERSION_CODE, 0
    return config
