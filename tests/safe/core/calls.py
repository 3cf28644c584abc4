"""One example of each kind of public call, for the tests that try them all.

`KINDS[name](scene)` prepares a call and returns it. A call may be repeated, and keeps nothing that it makes.
"""

import functools
import gc
import os
import threading
import types
from concurrent.futures import Future

import numpy as np

import dynacuda as dc
from dynacuda.safe import blas, memory, solver, sparse
from dynacuda.sys import OUT, driver
from tests import libraries
from tests.safe import kernels

LENGTH = 16
MEDIUM = 1 << 18
ONE_BLOCK = {"grid": 1, "block": LENGTH}
KINDS = {}
# Set it to try what the tests otherwise only sample.
EVERY_COMBINATION = bool(os.environ.get("EVERY_COMBINATION"))


class Scene:
    """Two new streams, and arrays on the first. No call touches `spare`. `host` receives downloads."""

    def __init__(self):
        self.device = dc.Device(0)
        self.stream, self.other = self.device.create_stream(), self.device.create_stream()
        self.store, self.add = kernels.program()["store"], kernels.program()["slow_add"]
        self.x = self.stream.to_device(np.arange(LENGTH, dtype="int32"))
        self.y, self.spare = self.stream.zeros(LENGTH, "int32"), self.stream.zeros(LENGTH, "int32")
        self.host = np.zeros(LENGTH, "int32")


def kind(prepare):
    KINDS[prepare.__name__] = prepare
    return prepare


def warm(call, times=3):
    for _ in range(times):
        call()
    return call


def in_thread(call):
    """Starts `call` on a thread that cannot keep the process alive if it hangs, and returns its Future."""
    future = Future()

    def run():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@functools.cache
def foreign_array():
    """Memory and a stream that dynacuda did not make. They last as long as the process."""
    with dc.Device(0).default_stream.enqueue():
        pointer = driver.checked.cuMemAlloc(OUT, 4 * LENGTH)
        stream = driver.checked.cuStreamCreate(OUT, driver.CU_STREAM_NON_BLOCKING)
    interface = {"shape": (LENGTH,), "typestr": "<i4", "data": (pointer, False), "version": 3}
    return types.SimpleNamespace(__cuda_array_interface__=interface | {"stream": stream})


@kind
def launch_warm(s):
    return warm(lambda: s.store(s.y, 7, LENGTH, grid=1, block=LENGTH))


@kind
def launch_cold(s):
    return lambda: s.add(s.x, s.y, 7, LENGTH, 0, total_threads=LENGTH)


@kind
def launch_changing_streams(s):
    warm(lambda: s.store(s.y, 1, LENGTH, **ONE_BLOCK))
    return lambda: s.add(s.x, s.y, 7, LENGTH, 0, **ONE_BLOCK, stream=s.other)


@kind
def launch_foreign(s):
    foreign = foreign_array()
    return lambda: s.add(foreign, s.y, 7, LENGTH, 0, **ONE_BLOCK, stream=s.stream)


@functools.cache
def store_in_struct():
    return dc.compile("struct S { int *y; int n; }; __global__ void store(S s) { s.y[threadIdx.x] = s.n; }")[
        "store"
    ]


@kind
def launch_with_a_struct(s):
    return warm(lambda: store_in_struct()({"y": s.y, "n": 7}, **ONE_BLOCK))


@functools.cache
def checked_store():
    return dc.compile("__global__ void store(int *y) { y[threadIdx.x] = 7; }", debug=True)["store"]


@kind
def launch_in_debug_mode(s):
    return warm(lambda: checked_store()(s.y, **ONE_BLOCK), 1)


@kind
def bind(s):
    return lambda: s.store.bind(s.y, 7, LENGTH, **ONE_BLOCK)


@kind
def bound_cold(s):
    return s.store.bind(s.y, 7, LENGTH, **ONE_BLOCK, stream=s.other)


@kind
def bound_warm(s):
    return warm(s.store.bind(s.y, 7, LENGTH, **ONE_BLOCK))


@kind
def bound_turning_hot(s):
    return warm(s.store.bind(s.y, 7, LENGTH, **ONE_BLOCK), 255)


@kind
def empty_cold(s):
    return lambda: s.other.empty(1000, "int32")


@kind
def empty_new_shape(s):
    s.stream.empty(1000, "int32")
    return lambda: s.stream.empty(999, "int32")


@kind
def empty_warm(s):
    return warm(lambda: s.stream.empty(1000, "int32"))


@kind
def zeros(s):
    return warm(lambda: s.stream.zeros(1000, "int32"))


def shared_array(s):
    array = s.stream.empty(LENGTH, "int32")
    array.fill(1, stream=s.other)
    return array


@kind
def drop_shared_array(s):
    return [shared_array(s)].clear


@kind
def close_shared_array(s):
    return shared_array(s).close


@kind
def collect_cycle(s):
    held = [[shared_array(s), s.stream.record()]]
    held[0].append(held[0])
    return lambda: (held.clear(), gc.collect(0))


@kind
def fill(s):
    return warm(lambda: s.y.fill(7))


@kind
def fill_by_kernel(s):
    return warm(functools.partial(s.y.view("int64").fill, 7))


@kind
def copy_at_home(s):
    return warm(lambda: s.y.copy_from(s.x))


@kind
def fill_strided(s):
    return lambda: s.y[::2].fill(7, stream=s.other)


@kind
def copy(s):
    return lambda: s.y.copy_from(s.x, stream=s.other)


@kind
def copy_strided(s):
    return lambda: s.x.reshape(4, 4).T.copy()


@kind
def upload_small(s):
    source = np.full(LENGTH, 7, "int32")
    return lambda: s.y.copy_from(source)


@kind
def upload_medium(s):
    source = np.ones(MEDIUM, "uint8")
    return lambda: s.stream.to_device(source)


@kind
def download_small(s):
    return lambda: s.x.to_numpy(out=s.host)


@kind
def download_warm(s):
    warm(s.y.to_numpy, 130)
    return lambda: s.x.to_numpy(out=s.host)


@kind
def download_medium(s):
    return s.stream.zeros(MEDIUM, "uint8").to_numpy


@kind
def record(s):
    return warm(s.stream.record)


@kind
def wait_for_stream(s):
    return lambda: s.other.wait(s.stream)


@kind
def wait_for_stream_warm(s):
    return warm(lambda: s.other.wait(s.stream))


@kind
def wait_for_event(s):
    event = s.stream.record()
    return lambda: s.other.wait(event)


@kind
def fork(s):
    return s.stream.fork


@kind
def synchronize(s):
    return s.stream.synchronize


@kind
def is_done(s):
    event = s.stream.record()
    return lambda: (s.stream.is_done, event.is_done)


@kind
def event_waits(s):
    start, end = s.stream.record(timing=True), s.stream.record(timing=True)
    return lambda: (start.synchronize(), end.elapsed_ms(start))


@kind
def create_stream(s):
    return s.device.create_stream


@kind
def close_stream(s):
    stream = s.device.create_stream()
    stream.zeros(LENGTH, "int32")
    s.y.fill(7, stream=stream)
    return stream.close


@kind
def enqueue(s):
    pointer = s.y.ptr

    def call():
        with s.other.enqueue(reads=[s.x], writes=[s.y]) as handle:
            driver.checked.cuMemsetD8Async(pointer, 7, 4, handle)

    return call


@kind
def callback(s):
    return lambda: s.stream.add_callback(int)


@kind
def capture(s):
    def call():
        with s.stream.capture():
            branch = s.stream.fork()
            s.y.copy_from(branch.zeros(LENGTH, "int32"), stream=branch)
            s.stream.wait(branch)

    return call


@kind
def conditionals(s):
    flag = s.spare[:1]

    def call():
        with s.stream.capture(), s.stream.capture_if(flag), s.stream.capture_while(flag):
            s.y.fill(7)

    return call


def captured(s):
    bound = s.store.bind(s.y, 7, LENGTH, **ONE_BLOCK)
    with s.stream.capture() as graph:
        bound()
    return graph, bound


@kind
def graph_warm(s):
    return warm(captured(s)[0].launch)


@kind
def graph_cold(s):
    graph, _ = captured(s)
    return lambda: graph.launch(stream=s.other)


@kind
def graph_update(s):
    graph, bound = captured(s)
    return lambda: (graph.update(bound, s.x, 8, LENGTH), graph.launch())


@kind
def export_interface(s):
    s.y.fill(7, stream=s.other)
    return lambda: s.y.__cuda_array_interface__


@kind
def export_dlpack(s):
    stream = foreign_array().__cuda_array_interface__["stream"]
    return lambda: s.y.__dlpack__(stream=stream, max_version=(1, 0))


@kind
def export_to_the_legacy_stream(s):
    def call():
        s.y.fill(1)
        s.y.__dlpack__(stream=1, max_version=(1, 0))

    return warm(call, 1)


@kind
def launch_on_a_view_that_came_back(s):
    view = types.SimpleNamespace(__cuda_array_interface__=s.y.__cuda_array_interface__ | {"stream": None})
    return lambda: s.store(view, 7, LENGTH, **ONE_BLOCK, stream=s.stream)


@kind
def device_synchronize(s):
    return s.device.synchronize


@kind
def device_trim(s):
    s.stream.empty(1000, "int32")
    return s.device.trim


@kind
def handle(s):
    def call():
        made = dc.Handle(1, abs, device=s.device)
        with s.stream.enqueue(writes=[made]):
            pass
        made.close()

    return call


@kind
def pinned(s):
    return lambda: memory.pinned(LENGTH, "int32").copy_from(s.x)


@kind
def load_and_launch(s):
    image = kernels.program().cubin
    program = dc.load_program(image)
    return lambda: program["nothing"](grid=1, block=1, stream=s.stream)


@kind
def pool(s):
    return lambda: memory.Pool().empty(LENGTH, "int32", stream=s.stream)


@kind
def convert(s):
    return lambda: s.x.astype("float16", stream=s.other)


def square(s, *names):
    libraries.install(*names)
    return s.stream.to_device(np.eye(4, dtype="float32"))


@kind
def matmul_cold(s):
    a = square(s, "cublaslt")
    return lambda: blas.matmul(a, a, bias=a[0], stream=s.other)


@kind
def matmul_warm(s):
    a = square(s, "cublaslt")
    return warm(lambda: blas.matmul(a, a))


@kind
def vector_cold(s):
    a = square(s, "cublas")
    return lambda: blas.nrm2(a)


@kind
def factorize_cold(s):
    a = square(s, "cusolver")
    return lambda: solver.lu(a)


@kind
def sparse_cold(s):
    x, a = (
        square(s, "cusparse")[0],
        sparse.Matrix.from_coo(np.ones(1, "f4"), [0], [0], (4, 4), stream=s.stream),
    )
    return lambda: sparse.matmul(a, x)
