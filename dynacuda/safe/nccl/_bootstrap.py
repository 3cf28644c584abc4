"""Passing rank 0's unique id through the launcher's own channel, without waiting for ever."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from typing import Any

from ..._errors import CommunicationError
from . import _calls as calls

_SUBJECT = "sharing the unique id"
_unfinished: list[object] = []


def share_by_mpi(comm: Any, identity: bytes, timeout: float) -> bytes:
    buffer = bytearray(identity)
    request = comm.Ibcast(buffer, root=0)
    try:
        calls.wait_until(request.Test, timeout, _SUBJECT)
    except BaseException:
        _unfinished.append((request, buffer))  # MPI cannot cancel a collective, and may yet write here.
        raise
    return bytes(buffer)


def share_by_torch(group: Any, identity: bytes, ordinal: int, timeout: float) -> bytes:
    import torch
    import torch.distributed as distributed

    place = "cpu" if "gloo" in distributed.get_backend(group) else f"cuda:{ordinal}"
    root = 0 if group is None else distributed.get_global_rank(group, 0)
    outcome: Future[bytes] = Future()

    def share() -> None:
        try:
            tensor = torch.tensor(list(identity), dtype=torch.uint8, device=place)
            distributed.broadcast(tensor, root, group=group)
            outcome.set_result(bytes(tensor.tolist()))
        except Exception as error:
            outcome.set_exception(error)

    # On a thread, because a group's first call blocks while it connects, even with async_op=True.
    thread = threading.Thread(target=share, name="dynacuda NCCL id", daemon=True)
    thread.start()
    calls.wait_until(lambda: not thread.is_alive(), timeout, _SUBJECT)
    if error := outcome.exception():
        raise CommunicationError(f"{_SUBJECT} through torch.distributed failed: {error}") from error
    return outcome.result()
