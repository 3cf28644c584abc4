"""dynacuda, with every check in force."""

import dynacuda as dc
from benchmarks import jobs
from benchmarks.jobs import BLOCK, GRID, N
from benchmarks.trial import Trial, repeat
from dynacuda.safe import blas, dnn, random, solver, sparse  # noqa: F401 (statements use `random`)
from dynacuda.safe import fft as transforms
from dynacuda.sys import driver

device = dc.Device(0)
stream = device.create_stream()
program = dc.compile(jobs.SAXPY + jobs.WIDE)
saxpy, wide = program["saxpy"], program["wide"]
to_device = stream.to_device


def launch(host):
    x, y = stream.to_device(host), stream.zeros(N, "float32")

    def run(calls):
        for _ in calls:
            saxpy(2.0, x, y, N, grid=GRID, block=BLOCK, stream=stream)

    return Trial(run, y.to_numpy)


def launch_struct(host):
    kernel = dc.compile(jobs.SAXPY_STRUCT)["saxpy"]
    x, y = stream.to_device(host), stream.zeros(N, "float32")

    def run(calls):
        for _ in calls:
            kernel({"a": 2.0, "x": x, "y": y, "n": N}, grid=GRID, block=BLOCK, stream=stream)

    return Trial(run, y.to_numpy)


def launch_wide(hosts):
    p, q, r, s, t, u, v = map(stream.to_device, hosts)
    y = stream.zeros(N, "float32")

    def run(calls):
        for _ in calls:
            wide(
                1.0, 2.0, 3.0, 4.0, p, q, r, s, t, u, v, y, 5, 6, 7, N, grid=GRID, block=BLOCK, stream=stream
            )

    return Trial(run, y.to_numpy)


def launch_tensors(host):
    from benchmarks.contestants.with_torch import operands

    x, y = operands(host)

    def run(calls):
        for _ in calls:
            saxpy(2.0, x, y, N, grid=GRID, block=BLOCK)

    return Trial(run, lambda: y.cpu().numpy())


def _bind(host):
    x, y = stream.to_device(host), stream.zeros(N, "float32")
    return saxpy.bind(2.0, x, y, N, grid=GRID, block=BLOCK, stream=stream), y


def launch_bound(host):
    step, y = _bind(host)

    def run(calls):
        for _ in calls:
            step()

    return Trial(run, y.to_numpy)


def launch_graph(host):
    step, y = _bind(host)
    with stream.capture() as graph:
        for _ in range(jobs.GRAPH_KERNELS):
            step()

    def run(calls):
        for _ in calls:
            graph.launch()

    return Trial(run, y.to_numpy)


def raw_call():
    ordinal = driver.new("CUdevice", -1)

    def run(calls):
        for _ in calls:
            driver.cuCtxGetDevice(ordinal)

    return Trial(run, lambda: ordinal[0])


def allocate():
    length = jobs.ALLOCATION // 4

    def run(calls):
        for _ in calls:
            stream.empty(length, "float32")

    return Trial(run, lambda: (array := stream.empty(length, "float32"), array.ptr))


def memory_held(steps):
    live = {}

    def run(calls):
        device.trim()
        before = device.memory_info().free
        for slot, nbytes in steps:
            live[slot] = stream.empty(nbytes, "uint8")
        return before - device.memory_info().free

    return Trial(run, lambda: {slot: array.nbytes for slot, array in live.items()})


def round_trip(source, out):
    x = stream.zeros(source.shape, source.dtype)

    def run(calls):
        for _ in calls:
            x.copy_from(source)
            x.to_numpy(out=out)

    return Trial(run, lambda: out)


def upload(source, out):
    x = stream.zeros(source.shape, source.dtype)

    def run(calls):
        for _ in calls:
            x.copy_from(source)

    return Trial(run, lambda: x.to_numpy(out=out))


def download(source, out):
    x = stream.to_device(source)

    def run(calls):
        for _ in calls:
            x.to_numpy(out=out)

    return Trial(run, lambda: out)


def small_matmul(*hosts):
    a, b = map(stream.to_device, hosts)

    def run(calls):
        for _ in calls:
            blas.matmul(a, b)

    return Trial(run, lambda: blas.matmul(a, b).to_numpy())


def large_matmul(*hosts):
    a, b = (stream.to_device(host).view("bfloat16") for host in hosts)
    return repeat(lambda: blas.matmul(a, b), lambda c: c.view("int16").to_numpy())


def scaled_matmul(*hosts):
    a, b, scale_a, scale_b = map(stream.to_device, hosts)
    a, b = a.view("float8_e4m3fn"), b.view("float8_e4m3fn").T
    return repeat(
        lambda: blas.matmul(a, b, scale_a=scale_a, scale_b=scale_b), lambda c: c.view("int16").to_numpy()
    )


def small_solves(*hosts):
    a, b = map(stream.to_device, hosts)
    return repeat(lambda: solver.solve(a, b), dc.Array.to_numpy)


def fft(host):
    x = stream.to_device(host)
    return repeat(lambda: transforms.fft(x), dc.Array.to_numpy)


def spmv(matrix, host):
    a, x = sparse.Matrix.from_scipy(matrix, stream=stream), stream.to_device(host)
    return repeat(lambda: sparse.matmul(a, x), dc.Array.to_numpy)


def convolution(*hosts):
    x, w = map(stream.to_device, hosts)
    return repeat(
        lambda: dnn.convolution(x, w, padding=1, channels_last=True, autotune=True), dc.Array.to_numpy
    )


def first_compile():
    programs = []

    def run(calls):
        for _ in calls:
            programs.append(dc.compile(jobs.unseen_source()))
            assert len(programs[-1]["saxpy"].signature.parameters) == 4

    return Trial(run, lambda: programs[-1].cubin)
