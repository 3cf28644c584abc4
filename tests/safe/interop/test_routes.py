"""Every library, by every route, in both directions. The writer is always slow, so a missing wait shows."""

import contextlib
import functools
import itertools
import types

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe._core._queue import Queue
from tests.safe.kernels import SLOW, SOURCE, add, store

pytestmark = pytest.mark.gpu
CYCLES = 2000 * SLOW


class Dynacuda:
    def __init__(self):
        self.stream = dc.Device(0).create_stream()

    def new(self):
        return self.stream.zeros(64, "int32")

    def increment_slowly(self, x):
        add(x, x, pause=SLOW, stream=self.stream)
        return x

    def read(self, x):
        return x.to_numpy(stream=self.stream)[0]

    def from_dlpack(self, x):
        return dc.asarray(only_dlpack(x))

    def from_interface(self, x):
        return dc.asarray(only_interface(x))


class Torch:
    def __init__(self, torch):
        self.torch, self.from_dlpack = torch, torch.from_dlpack
        self.from_interface = functools.partial(torch.as_tensor, device="cuda")

    def new(self):
        return self.torch.zeros(64, dtype=self.torch.int32, device="cuda")

    def increment_slowly(self, x):
        self.torch.cuda._sleep(CYCLES)
        return x.add_(1)

    def read(self, x):
        return x[0].item()


class Cupy:
    def __init__(self, cupy):
        self.cupy, self.from_dlpack, self.from_interface = cupy, cupy.from_dlpack, cupy.asarray
        self.kernel = cupy.RawKernel(SOURCE, "slow_add")

    def new(self):
        return self.cupy.zeros(64, "int32")

    def increment_slowly(self, x):
        self.kernel((1,), (64,), (x, x, *np.int32([1, 64, SLOW])))
        return x

    def read(self, x):
        return x.get()[0]


class Bare(Cupy):
    """Works on the legacy stream, names no stream in its interface, and ignores any that it is given."""

    def __init__(self, cupy):
        super().__init__(cupy)
        self.from_interface = self.wrap

    def wrap(self, x):
        interface = {
            "version": 2,
            "shape": (64,),
            "typestr": "<i4",
            "data": x.__cuda_array_interface__["data"],
        }
        return types.SimpleNamespace(keep=x, shape=(64,), __cuda_array_interface__=interface)

    def new(self):
        with self.cupy.cuda.Stream.null:
            return self.wrap(super().new())

    def increment_slowly(self, x):
        with self.cupy.cuda.Stream.null:
            super().increment_slowly(self.cupy.asarray(x))
        return x

    def read(self, x):
        with self.cupy.cuda.Stream.null:
            return super().read(self.cupy.asarray(x))


class Jax:
    def __init__(self, jax):
        self.jax, self.from_dlpack, self.from_interface = jax, jax.numpy.from_dlpack, jax.numpy.asarray

    def new(self):
        return self.jax.numpy.zeros(64, "int32")

    def increment_slowly(self, x):
        return slow_jax_increment(self.jax)(x, self.jax.numpy.ones((4096, 4096)))

    def read(self, x):
        return int((x + 0)[0])


@functools.cache
def slow_jax_increment(jax):
    def increment(x, matrix):
        for _ in range(8):
            matrix = jax.numpy.matmul(matrix, matrix, precision="highest") / 4096
        return x + matrix.max().astype("int32")

    return jax.jit(increment)


def only_dlpack(x):
    return types.SimpleNamespace(shape=(64,), __dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__)


def only_interface(x):
    return types.SimpleNamespace(keep=x, shape=(64,), __cuda_array_interface__=x.__cuda_array_interface__)


@pytest.fixture
def library(request, device):
    """Makes a library by name. "torch, side" and "cupy, side" work on a stream other than their default."""
    stack = contextlib.ExitStack()

    def make(name):
        module, _, side = name.partition(", ")
        if module == "dynacuda":
            return Dynacuda()
        imported = request.getfixturevalue("cupy" if module == "bare" else module)
        if side and module == "torch":
            stack.enter_context(imported.cuda.stream(imported.cuda.Stream()))
        elif side:
            stack.enter_context(imported.cuda.Stream(non_blocking=True))
        return {"torch": Torch, "cupy": Cupy, "bare": Bare, "jax": Jax}[module](imported)

    with stack:
        yield make
    device.synchronize()


def coming_in(theirs, route):
    """Pairs of what was read and what had been written."""
    ours = Dynacuda()
    seen, x = ours.new(), theirs.new()
    dc.Device(0).synchronize()
    x = theirs.increment_slowly(x)
    view = route(x)
    add(view, seen, 0, stream=ours.stream)
    yield ours.read(seen), 1
    if not isinstance(theirs, Jax):
        ours.increment_slowly(view)
        yield theirs.read(x), 2


def going_out(theirs, route):
    ours = Dynacuda()
    seen, x = ours.new(), ours.new()
    dc.Device(0).synchronize()
    view = getattr(theirs, route)(ours.increment_slowly(x))
    yield theirs.read(view), 1
    if not isinstance(theirs, Jax):
        theirs.increment_slowly(view)
        yield ours.read(x), 2
    dc.Device(0).synchronize()
    store(x, 10, stream=ours.stream)
    ours.increment_slowly(x)
    add(view, seen, 0, stream=dc.Device(0).create_stream())  # The view, passed back.
    yield ours.read(seen), 11
    if not isinstance(theirs, Jax):
        add(view, view, pause=SLOW)
        yield ours.read(x), 12


WAYS_IN = {"itself": lambda x: x, "asarray": dc.asarray, "dlpack": only_dlpack, "interface": only_interface}
# DLPack cannot say on which stream its producer reads again, and PyTorch's interface names none.
IN = [
    *itertools.product(["dynacuda", "torch", "cupy"], WAYS_IN),
    *itertools.product(["torch, side", "cupy, side", "bare", "jax"], ["itself", "asarray"]),
    ("cupy, side", "interface"),
    ("jax", "dlpack"),
]
OUT = [
    *itertools.product(
        ["torch", "torch, side", "cupy", "cupy, side", "dynacuda"], ["from_dlpack", "from_interface"]
    ),
    ("bare", "from_interface"),
    ("jax", "from_dlpack"),
    ("jax", "from_interface"),
]
CROSSINGS = [
    *(pytest.param(name, coming_in, WAYS_IN[way], id=f"from {name} as {way}") for name, way in IN),
    *(pytest.param(name, going_out, way, id=f"to {name} by {way}") for name, way in OUT),
]


@pytest.mark.parametrize(("name", "cross", "route"), CROSSINGS)
def test_each_side_sees_what_the_other_wrote_and_only_thanks_to_the_waits(
    library, monkeypatch, name, cross, route
):
    theirs = library(name)
    for _ in range(3):  # The first round loads kernels, which waits, and later ones take fast paths.
        read, written = zip(*cross(theirs, route), strict=True)
        assert read == written
    for wait in ("lead", "follow"):
        monkeypatch.setattr(Queue, wait, lambda *_: None)
    # Two streams may happen to share a hardware queue, so there are several tries.
    assert any(read != written for _ in range(8) for read, written in cross(theirs, route))


WRITERS = ["dynacuda", "torch", "torch, side", "cupy", "cupy, side", "bare"]


@pytest.mark.parametrize(("source", "target"), [*itertools.product([*WRITERS, "jax"], WRITERS)])
def test_a_kernel_carries_a_value_from_any_library_to_any_other(library, source, target):
    producer, consumer = library(source), library(target)
    x, y = producer.new(), consumer.new()
    for value in (1, 2, 3):
        x = producer.increment_slowly(x)
        add(x, y, 0, pause=SLOW // 4)
        assert consumer.read(y) == value


@pytest.mark.parametrize("name", ["torch, side", "cupy, side"])
@pytest.mark.parametrize("what", ["stream", "event"])
def test_a_stream_waits_for_another_librarys_stream_or_event(library, stream, name, what):
    theirs = library(name)
    cuda = (theirs.torch if isinstance(theirs, Torch) else theirs.cupy).cuda
    current = cuda.current_stream() if isinstance(theirs, Torch) else cuda.get_current_stream()
    x = theirs.new()
    untracked = dc.Array.unsafe_from_pointer(dc.asarray(x).ptr, 64, "int32", stream=stream, keep=x)
    stream.wait(event := cuda.Event())  # It has not been recorded.
    for value in (1, 2):
        theirs.increment_slowly(x)
        event.record(current)
        stream.wait(current if what == "stream" else event)
        assert untracked.to_numpy()[0] == value
