"""Work that takes no fast path: launches that need new ordering, and updates of graphs of different sizes."""

import itertools

from benchmarks.contestants.with_dynacuda import device, saxpy, stream
from benchmarks.jobs import BLOCK, GRID, N
from benchmarks.trial import Trial


def launch_changing_streams(host):
    """Every call takes `y` from the other stream."""
    x, y = stream.to_device(host), stream.zeros(N, "float32")
    streams = itertools.cycle([device.create_stream(), stream])

    def run(calls):
        for _, each in zip(calls, streams, strict=False):
            saxpy(2.0, x, y, N, grid=GRID, block=BLOCK, stream=each)

    return Trial(run, y.to_numpy)


def launch_with_reads(host):
    x, y, table = stream.to_device(host), stream.zeros(N, "float32"), stream.to_device(host)

    def run(calls):
        for _ in calls:
            saxpy(2.0, x, y, N, grid=GRID, block=BLOCK, stream=stream, reads=[table])

    return Trial(run, y.to_numpy)


def _graph(nodes, x):
    """A graph over two streams, each node with an array of its own. Until updated, none adds anything."""
    outputs = [stream.zeros(N, "float32") for _ in range(nodes)]
    steps = [saxpy.bind(0.0, x, y, N, grid=GRID, block=BLOCK, stream=stream) for y in outputs]
    with stream.capture() as graph:
        stream.fork()
        for step in steps:
            step()
    return graph, steps[nodes // 2], outputs[nodes // 2]


def update(nodes, host):
    inputs = [stream.to_device(host), stream.to_device(host)]
    graph, step, y = _graph(nodes, inputs[0])
    numbers = itertools.count(1)

    def run(calls):
        for _, number in zip(calls, numbers, strict=False):
            graph.update(step, float(number), inputs[number % 2], y, N)

    def launched():
        graph.launch()
        return y.to_numpy()

    return Trial(run, launched)


def update_and_launch(nodes, host):
    inputs = itertools.cycle([stream.to_device(host), stream.to_device(host)])
    graph, step, y = _graph(nodes, next(inputs))

    def run(calls):
        for _, x in zip(calls, inputs, strict=False):
            graph.update(step, 2.0, x, y, N)
            graph.launch()

    return Trial(run, y.to_numpy)
