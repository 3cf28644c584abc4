"""cuda.core."""

import numpy as np
from cuda import core
from cuda.core import Buffer, Device, LaunchConfig, Program, ProgramOptions

from benchmarks import jobs
from benchmarks.jobs import BLOCK, GRID, N
from benchmarks.trial import Trial

device = Device(0)
device.set_current()
stream = device.create_stream()
pool = device.memory_resource
code = Program(jobs.SAXPY + jobs.WIDE, "c++", ProgramOptions(arch=f"sm_{device.arch}")).compile("cubin")
saxpy, wide = code.get_kernel("saxpy"), code.get_kernel("wide")
f32, i32 = np.float32, np.int32


def _view(host):
    return Buffer.from_handle(host.ctypes.data, host.nbytes, owner=host)


def to_device(host):
    buffer = pool.allocate(host.nbytes, stream=stream)
    buffer.copy_from(_view(host), stream=stream)
    stream.sync()
    return buffer


def _read(buffer):
    out = np.empty(N, f32)
    buffer.copy_to(_view(out), stream=stream)
    stream.sync()
    return out


def launch(host):
    x, y = to_device(host), to_device(np.zeros(N, f32))
    config = LaunchConfig(grid=GRID, block=BLOCK)

    def run(calls):
        for _ in calls:
            core.launch(stream, config, saxpy, f32(2.0), x, y, i32(N))

    return Trial(run, lambda: _read(y))


def launch_wide(hosts):
    p, q, r, s, t, u, v = map(to_device, hosts)
    y = to_device(np.zeros(N, f32))
    config = LaunchConfig(grid=GRID, block=BLOCK)

    def run(calls):
        for _ in calls:
            core.launch(
                stream, config, wide, f32(1.0), f32(2.0), f32(3.0), f32(4.0),
                p, q, r, s, t, u, v, y, i32(5), i32(6), i32(7), i32(N),
            )  # fmt: skip

    return Trial(run, lambda: _read(y))


def _prepare(host):
    return (
        LaunchConfig(grid=GRID, block=BLOCK),
        f32(2.0),
        to_device(host),
        to_device(np.zeros(N, f32)),
        i32(N),
    )


def launch_bound(host):
    config, a, x, y, n = _prepare(host)

    def run(calls):
        for _ in calls:
            core.launch(stream, config, saxpy, a, x, y, n)

    return Trial(run, lambda: _read(y))


def launch_graph(host):
    config, a, x, y, n = _prepare(host)
    builder = device.create_graph_builder().begin_building()
    for _ in range(jobs.GRAPH_KERNELS):
        core.launch(builder, config, saxpy, a, x, y, n)
    graph = builder.end_building().complete()
    graph.upload(stream)

    def run(calls):
        for _ in calls:
            graph.launch(stream)

    # The graph does not keep `x` alive.
    return Trial(run, lambda x=x: _read(y))


def allocate():
    nbytes = jobs.ALLOCATION

    def run(calls):
        for _ in calls:
            pool.allocate(nbytes, stream=stream)

    return Trial(run, lambda: (buffer := pool.allocate(nbytes, stream=stream), int(buffer.handle)))


def round_trip(source, out):
    x = to_device(np.zeros_like(source))

    def run(calls):
        for _ in calls:
            x.copy_from(_view(source), stream=stream)
            x.copy_to(_view(out), stream=stream)

    return Trial(run, lambda: out)
