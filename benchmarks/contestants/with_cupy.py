"""CuPy."""

from contextlib import contextmanager

import cupy
import numpy as np

from benchmarks import jobs
from benchmarks.jobs import BLOCK, GRID, N
from benchmarks.trial import Trial, repeat

stream = cupy.cuda.Stream(non_blocking=True)
stream.use()
module = cupy.RawModule(code=jobs.SAXPY + jobs.WIDE)
saxpy, wide = module.get_function("saxpy"), module.get_function("wide")
f32, i32 = np.float32, np.int32
to_device = cupy.asarray


def launch(host):
    x, y = cupy.asarray(host), cupy.zeros(N, f32)

    def run(calls):
        for _ in calls:
            saxpy((GRID,), (BLOCK,), (f32(2.0), x, y, i32(N)))

    return Trial(run, y.get)


def launch_wide(hosts):
    p, q, r, s, t, u, v = map(cupy.asarray, hosts)
    y = cupy.zeros(N, f32)

    def run(calls):
        for _ in calls:
            wide(
                (GRID,),
                (BLOCK,),
                (
                    f32(1.0),
                    f32(2.0),
                    f32(3.0),
                    f32(4.0),
                    p,
                    q,
                    r,
                    s,
                    t,
                    u,
                    v,
                    y,
                    i32(5),
                    i32(6),
                    i32(7),
                    i32(N),
                ),
            )

    return Trial(run, y.get)


@contextmanager
def _using(other):
    """`with other:` would end on the null stream."""
    other.use()
    try:
        yield
    finally:
        stream.use()


def launch_tensors(host):
    """Bare addresses, and PyTorch's stream looked up once: quicker than converting the tensors."""
    from benchmarks.contestants import with_torch

    x, y = with_torch.operands(host)
    borrowed = cupy.cuda.Stream.from_external(with_torch.stream)

    def run(calls):
        for _ in calls:
            saxpy((GRID,), (BLOCK,), (f32(2.0), x.data_ptr(), y.data_ptr(), i32(N)))

    return Trial(run, lambda: y.cpu().numpy(), lambda: _using(borrowed))


def launch_bound(host):
    y = cupy.zeros(N, f32)
    grid, block, arguments = (GRID,), (BLOCK,), (f32(2.0), cupy.asarray(host), y, i32(N))

    def run(calls):
        for _ in calls:
            saxpy(grid, block, arguments)

    return Trial(run, y.get)


def launch_graph(host, kernels=jobs.GRAPH_KERNELS):
    launches = launch_bound(host)
    stream.begin_capture()
    try:
        launches.run(range(kernels))
    finally:
        graph = stream.end_capture()

    def run(calls):
        for _ in calls:
            graph.launch(stream)

    # The graph does not keep its arrays alive, and `launches` does.
    return Trial(run, lambda: launches.result())


def allocate():
    length = jobs.ALLOCATION // 4

    def run(calls):
        for _ in calls:
            cupy.empty(length, f32)

    return Trial(run, lambda: (array := cupy.empty(length, f32), array.data.ptr))


def round_trip(source, out):
    x = cupy.zeros(source.shape, source.dtype)

    def run(calls):
        for _ in calls:
            x.set(source)
            x.get(out=out)

    return Trial(run, lambda: out)


def upload(source, out):
    x = cupy.zeros(source.shape, source.dtype)

    def run(calls):
        for _ in calls:
            x.set(source)

    return Trial(run, lambda: x.get(out=out))


def download(source, out):
    x = cupy.empty(source.shape, source.dtype)
    x.set(source)

    def run(calls):
        for _ in calls:
            x.get(out=out)

    return Trial(run, lambda: out)


def small_matmul(*hosts):
    a, b = map(cupy.asarray, hosts)

    def run(calls):
        for _ in calls:
            cupy.dot(a, b)

    return Trial(run, lambda: cupy.dot(a, b).get())


def large_matmul(*hosts):
    from ml_dtypes import bfloat16

    a, b = (cupy.asarray(host).view(bfloat16) for host in hosts)
    return repeat(lambda: a @ b, lambda c: c.view("int16").get())


def fft(host):
    x = cupy.asarray(host)
    return repeat(lambda: cupy.fft.fft(x), cupy.asnumpy)


def spmv(matrix, host):
    from cupyx.scipy.sparse import csr_matrix

    a, x = csr_matrix(matrix), cupy.asarray(host)
    return repeat(lambda: a @ x, cupy.asnumpy)
