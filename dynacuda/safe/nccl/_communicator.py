"""Joining a communicator, and the checks of each of its operations."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Iterable
from typing import Any, Literal

from ..._public_names import public
from ...sys import nccl
from .._core._handle import Handle
from .._core._process import process
from .._core._stream_owner import StreamOwner
from .._interop._stream_choice import StreamLike, choose_owner
from .._objects._array import Array, asarray
from .._objects._device import Device
from .._objects._stream import stream_of
from .._wrapping._checks import optional_array, require_output
from . import _bootstrap as launchers
from . import _calls as calls
from ._operations import Link, Operation, submit
from ._reductions import reduction
from ._watchdog import Watchdog

_Op = Literal["sum", "prod", "min", "max", "mean"]


@public(".safe.nccl")
def unique_id() -> bytes:
    """128 bytes that name one new communicator. This process must live until all ranks have joined it."""
    process.require_cuda()
    unique = nccl.new("ncclUniqueId")
    calls.check(nccl.ncclGetUniqueId(unique), "ncclGetUniqueId")
    return bytes(nccl._ffi.buffer(unique))


@public(".safe.nccl")
class Communicator(Handle):
    """One rank among GPUs that exchange arrays. All ranks make the same calls, with like arrays, in order.

    Whatever waits `timeout` seconds for another rank ends in a `CommunicationError`. From then on every
    wait for the GPU raises it, until the communicator is closed.
    """

    __slots__ = ()
    _resource: Link | None

    def __init__(self) -> None:
        raise TypeError("a Communicator is made by from_unique_id, from_devices, from_mpi or from_torch")

    @staticmethod
    def from_unique_id(
        unique_id: bytes, *, rank: int, size: int, device: Device, timeout: float = 300.0
    ) -> Communicator:
        """Join `size` ranks that all pass the same `unique_id()`. It returns once they have."""
        if not isinstance(unique_id, bytes | bytearray):
            raise TypeError(f"a unique id is bytes, not {type(unique_id).__name__}")
        if len(unique_id) != calls.ID_BYTES or not any(unique_id):
            raise ValueError(f"these {len(unique_id)} bytes are not the {calls.ID_BYTES} of a unique_id()")
        if not 0 < (size := operator.index(size)) < 2**31:
            raise ValueError(f"size must be a positive number of ranks, not {size}")
        rank = _rank(rank, size, "rank")
        _require_settings([device], timeout)
        return _join(bytes(unique_id), size, {rank: device}, timeout)[0]

    @staticmethod
    def from_devices(devices: Iterable[Device], *, timeout: float = 300.0) -> list[Communicator]:
        """One rank for each device, all in this process. Drive them in a `group()`, or one to a thread."""
        devices = list(devices)
        _require_settings(devices, timeout)
        if not devices or len({device.ordinal for device in devices}) < len(devices):
            raise ValueError("a communicator needs one or more devices, each listed once")
        return _join(unique_id(), len(devices), dict(enumerate(devices)), timeout)

    @staticmethod
    def from_mpi(comm: Any, *, device: Device, timeout: float = 300.0) -> Communicator:
        """The ranks of an mpi4py communicator, which must all call this."""
        if not hasattr(comm, "Ibcast") or comm.Is_inter():
            raise TypeError(f"from_mpi takes an mpi4py Intracomm, not {type(comm).__name__}")
        _require_settings([device], timeout)
        rank = comm.Get_rank()
        identity = launchers.share_by_mpi(comm, _offer(rank), timeout)
        return _join(identity, comm.Get_size(), {rank: device}, timeout)[0]

    @staticmethod
    def from_torch(group: Any = None, *, device: Device, timeout: float = 300.0) -> Communicator:
        """The ranks of a torch.distributed group, by default the whole job, which must all call this."""
        import torch.distributed as distributed

        _require_settings([device], timeout)
        rank = distributed.get_rank(group)
        if rank < 0:
            raise ValueError("this process is not a member of the group")
        identity = launchers.share_by_torch(group, _offer(rank), device.ordinal, timeout)
        return _join(identity, distributed.get_world_size(group), {rank: device}, timeout)[0]

    @property
    def rank(self) -> int:
        """This member's number, from 0."""
        return self._link().watchdog.rank

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._link().watchdog.size

    @property
    def device(self) -> Device:
        """The device that holds this rank's arrays."""
        return Device(self._link().watchdog.context.ordinal)

    def all_reduce(
        self, x: object, *, op: _Op = "sum", out: object = None, stream: StreamLike | None = None
    ) -> Array:
        """The ranks' arrays, reduced element by element. `out=x` works in place."""
        source, target, owner = self._place(x, out, stream)
        codes = reduction(source.dtype, source.size, op, owner.queue.context)
        target = _output(target, source.shape, source, owner)
        self._submit("ncclAllReduce", owner, source, target, codes)
        return target

    def reduce(
        self,
        x: object,
        *,
        root: int = 0,
        op: _Op = "sum",
        out: object = None,
        stream: StreamLike | None = None,
    ) -> Array | None:
        """As `all_reduce`, on `root` alone. The other ranks get `None`, and leave `out` as it is."""
        source, target, owner = self._place(x, out, stream)
        root = _rank(root, self.size, "root")
        codes = reduction(source.dtype, source.size, op, owner.queue.context)
        target = _output(target, source.shape, source, owner) if root == self.rank else None
        self._submit("ncclReduce", owner, source, target, (*codes, root))
        return target

    def broadcast(self, x: object, *, root: int = 0, stream: StreamLike | None = None) -> Array:
        """Overwrite `x` with `root`'s, and return it."""
        array, _, owner = self._place(x, None, stream)
        root = _rank(root, self.size, "root")
        arguments = (array.nbytes, nccl.ncclUint8, root)
        if root == self.rank:
            self._submit("ncclBroadcast", owner, array, None, arguments)
        else:
            require_output(array, array.shape, array.dtype, "x")
            self._submit("ncclBroadcast", owner, None, array, arguments)
        return array

    def all_gather(self, x: object, *, out: object = None, stream: StreamLike | None = None) -> Array:
        """The ranks' arrays, stacked along a new first axis. `x` may be `out[rank]`."""
        source, target, owner = self._place(x, out, stream)
        target = _output(target, (self.size, *source.shape), source, owner)
        arguments = (source.nbytes, nccl.ncclUint8)
        self._submit("ncclAllGather", owner, source, target, arguments, -self.rank * source.nbytes)
        return target

    def reduce_scatter(
        self, x: object, *, op: _Op = "sum", out: object = None, stream: StreamLike | None = None
    ) -> Array:
        """`all_reduce(x)[rank]`, for an `x` whose first axis has one entry a rank. `out` may be `x[rank]`."""
        source, target, owner = self._place(x, out, stream)
        if source.shape[:1] != (self.size,):
            raise ValueError(
                f"x has the shape {source.shape}, but its first axis must have {self.size} entries"
            )
        codes = reduction(source.dtype, source.size // self.size, op, owner.queue.context)
        target = _output(target, source.shape[1:], source, owner)
        self._submit("ncclReduceScatter", owner, source, target, codes, self.rank * target.nbytes)
        return target

    def send(self, x: object, *, peer: int, stream: StreamLike | None = None) -> None:
        """Send `x` to `peer`. Ranks that both send and receive do so in one `group()`."""
        source, _, owner = self._place(x, None, stream)
        arguments = (source.nbytes, nccl.ncclUint8, _rank(peer, self.size, "peer"))
        self._submit("ncclSend", owner, source, None, arguments)

    def receive(self, out: object, *, peer: int, stream: StreamLike | None = None) -> Array:
        """Overwrite `out` with what `peer` sends, and return it."""
        target, _, owner = self._place(out, None, stream)
        require_output(target, target.shape, target.dtype)
        arguments = (target.nbytes, nccl.ncclUint8, _rank(peer, self.size, "peer"))
        self._submit("ncclRecv", owner, None, target, arguments)
        return target

    def __repr__(self) -> str:
        if self.closed:
            return super().__repr__()
        return f"<Communicator, rank {self.rank} of {self.size}, on {self.device}>"

    def _link(self) -> Link:
        link: Link = self._live()
        return link

    def _place(self, x: object, out: object, stream: object) -> tuple[Array, Array | None, StreamOwner]:
        watchdog = self._link().watchdog
        watchdog.require_sound()
        ordinal = watchdog.context.ordinal
        first, second = asarray(x), optional_array(out)
        memories = [array._live() for array in (first, second) if array is not None]
        owner = choose_owner(stream, memories)
        places = [("an array", memory.owner) for memory in memories if memory.kind == "device"]
        for name, place in [*places, ("the stream", owner)]:
            if (other := place.queue.context.ordinal) != ordinal:
                raise ValueError(f"{name} is on device {other}, but the communicator is on device {ordinal}")
        if owner.queue.context is not watchdog.context and owner.queue.context.green is None:
            raise ValueError("the stream is in a context of its own, but NCCL works in the primary one")
        return first, second, owner

    def _submit(
        self,
        function: str,
        owner: StreamOwner,
        source: Array | None,
        target: Array | None,
        arguments: tuple[int, ...],
        in_place: int = 0,
    ) -> None:
        if arguments[0]:  # An empty array is empty on every rank.
            read, written = (None if array is None else array._span() for array in (source, target))
            submit([Operation(self._link(), owner, function, read, written, arguments, in_place)])


def _output(out: Array | None, shape: tuple[int, ...], source: Array, owner: StreamOwner) -> Array:
    if out is None:
        return stream_of(owner).empty(shape, source.dtype)
    require_output(out, shape, source.dtype)
    return out


def _rank(value: int, size: int, name: str) -> int:
    if not 0 <= (rank := operator.index(value)) < size:
        raise ValueError(f"{name} must be from 0 to {size - 1}, not {rank}")
    return rank


def _require_settings(devices: list[Device], timeout: float) -> None:
    for device in devices:
        if not isinstance(device, Device):
            raise TypeError(f"a device is a dynacuda.Device, not {type(device).__name__}")
    if not isinstance(timeout, int | float):
        raise TypeError(f"timeout is a number of seconds, not {type(timeout).__name__}")
    if not timeout > 0:
        raise ValueError(f"timeout must be more than 0 seconds, not {timeout}")


def _offer(rank: int) -> bytes:
    return bytes(calls.ID_BYTES) if rank else unique_id()


def _join(identity: bytes, size: int, devices: dict[int, Device], timeout: float) -> list[Communicator]:
    contexts = {rank: device._context for rank, device in devices.items()}
    handles = calls.create(identity, size, contexts, timeout)
    made: list[Communicator] = []
    for handle, (rank, context) in zip(handles, contexts.items(), strict=True):
        try:
            watchdog = Watchdog(handle, context, rank, size, timeout)
        except BaseException:
            calls.abort(handles[len(made) :], context)
            raise
        made.append(Communicator._wrap(Link(watchdog)))
        watchdog.communicator = weakref.ref(made[-1])
    return made
