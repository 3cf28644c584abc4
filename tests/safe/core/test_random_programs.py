"""Random programs over several streams, threads and devices equal a sequential NumPy model.

The test driver finds races, uses after free, wrong contexts and leaks. It runs copies but no kernel, so
there the model leaves kernels out, and runs each conditional block once. On a GPU the kernels are slow, and
a missing wait gives a wrong value.
"""

import functools
import gc
import types

import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

import dynacuda as dc
from dynacuda.safe._core._queue import Queue
from tests.safe import kernels
from tests.safe.core.calls import in_thread

LENGTH = 32
picks = st.integers(0, 1000)
pauses = st.sampled_from([0, 0, 300, 1500])
# A block is a list of work, (source, sink), and of conditional blocks, (is_loop, turns, block).
blocks = st.lists(
    st.recursive(
        st.tuples(picks, picks),
        lambda inner: st.tuples(st.booleans(), st.integers(0, 2), st.lists(inner, min_size=1, max_size=2)),
        max_leaves=3,
    ),
    min_size=1,
    max_size=3,
)


def pick(items, number):
    return items[number % len(items)]


class Programs(RuleBasedStateMachine):
    """Arrays are (Array, NumPy model) pairs. Bound launches and graphs are (handle, model's steps) pairs."""

    def __init__(self, fake, census):
        super().__init__()
        self.fake, self.census = fake, census
        self.before = census and census()
        self.streams = [pick(dc.devices(), number).create_stream() for number in range(4)]
        self.arrays, self.replays = [], []

    def stream_near(self, number, array):
        return pick([stream for stream in self.streams if stream.device is array.device], number)

    def operands(self, source, sink):
        x, x_model = pick(self.arrays, source)
        y, y_model = pick([pair for pair in self.arrays if pair[0].device is x.device], sink)
        return x[:LENGTH], x_model[:LENGTH], y[:LENGTH], y_model[:LENGTH]

    def add_to_model(self, x, y, step):
        if not self.fake:
            y[:] = x + step

    @initialize()
    def begin(self):
        for number in range(3):
            self.allocate(number, 2, number)

    @rule(stream=picks, parts=st.integers(1, 3), value=picks)
    def allocate(self, stream, parts, value):
        model = np.arange(value, value + parts * LENGTH, dtype="int32")
        self.arrays.append((pick(self.streams, stream).to_device(model), model))

    @rule(array=picks, part=picks)
    def view(self, array, part):
        x, model = pick(self.arrays, array)
        start = part % (len(x) // LENGTH) * LENGTH
        self.arrays.append((x[start:], model[start:]))

    @rule(source=picks, sink=picks, stream=picks)
    def copy(self, source, sink, stream):
        (x, x_model), (y, y_model) = pick(self.arrays, source), pick(self.arrays, sink)
        y[-LENGTH:].copy_from(x[:LENGTH], stream=self.stream_near(stream // 2, x if stream % 2 else y))
        y_model[-LENGTH:] = x_model[:LENGTH]

    @rule(array=picks, stream=picks, value=picks)
    def fill(self, array, stream, value):
        x, model = pick(self.arrays, array)
        x.fill(value, stream=self.stream_near(stream, x))
        model[:] = value

    @rule(source=picks, sink=picks, stream=st.none() | picks, step=picks, pause=pauses)
    def launch(self, source, sink, stream, step, pause):
        x, x_model, y, y_model = self.operands(source, sink)
        kernels.add(x, y, step, pause=pause, stream=None if stream is None else self.stream_near(stream, x))
        self.add_to_model(x_model, y_model, step)

    @rule(source=picks, sink=picks, stream=picks, step=picks, pause=pauses)
    def bind(self, source, sink, stream, step, pause):
        x, x_model, y, y_model = self.operands(source, sink)
        options = {"total_threads": LENGTH, "stream": self.stream_near(stream, x)}
        bound = kernels.program()["slow_add"].bind(x, y, step, LENGTH, pause, **options)
        self.replays.append((bound, [functools.partial(self.add_to_model, x_model, y_model, step)]))

    @rule(origin=picks, work=st.lists(st.tuples(picks, picks, picks, pauses), min_size=1, max_size=3))
    def capture(self, origin, work):
        stream, steps = pick(self.streams, origin), []
        with stream.capture() as graph:
            for source, sink, other, pause in work:
                x, x_model, y, y_model = self.operands(source, sink)
                if x.device is stream.device:
                    branch = self.stream_near(other, x)
                    if not branch.is_capturing:
                        branch.wait(stream)
                    scratch = branch.empty(LENGTH, "int32")
                    kernels.add(x, scratch, 1, pause=pause, stream=branch)
                    kernels.add(scratch, y, 1, stream=stream)
                    steps.append(functools.partial(self.add_to_model, x_model, y_model, 2))
        self.replays.append((graph, steps))

    @rule(origin=picks, block=blocks)
    def capture_blocks(self, origin, block):
        stream = pick(self.streams, origin)
        with stream.capture() as graph:
            steps = self.record(stream, block)
        self.replays.append((graph, steps))

    def record(self, stream, block):
        steps = []
        for item in block:
            steps += self.record_chain(stream, *item) if len(item) == 2 else self.record_body(stream, *item)
        return steps

    def record_chain(self, stream, source, sink):
        """y = x + 1, through temporaries that the capture may use again."""
        x, x_model, y, y_model = self.operands(source, sink)
        if x.device is not stream.device:
            return []
        scratch = x.copy(stream=stream).copy()
        kernels.add(scratch, scratch)
        y.copy_from(scratch.copy(), stream=stream)
        return [lambda: np.copyto(y_model, x_model + (not self.fake))]

    def record_body(self, stream, is_loop, turns, block):
        counter = stream.empty(1, "int32")
        counter.fill(turns)
        with stream.capture_while(counter) if is_loop else stream.capture_if(counter):
            steps = self.record(stream, block)
            kernels.add(counter, counter, -1)
        return steps * (1 if self.fake else turns if is_loop else min(turns, 1))

    @rule(source=picks, streams=st.lists(picks, min_size=2, max_size=3), pause=pauses)
    def share_among_threads(self, source, streams, pause):
        """All at once, each thread reads one array into a new one. Another thread then overwrites it."""
        x, model = pick(self.arrays, source)

        def work(stream):
            y = x[:LENGTH].copy(stream=stream).copy()
            kernels.add(x[:LENGTH], y, 1, pause=pause, stream=stream)
            return y

        futures = [in_thread(functools.partial(work, self.stream_near(each, x))) for each in streams]
        self.arrays += [(future.result(30), model[:LENGTH] + (not self.fake)) for future in futures]
        in_thread(lambda: x.fill(source, stream=self.stream_near(source, x))).result(30)
        model[:] = source

    @rule(array=picks, stream=picks, protocol=st.sampled_from(["interface", "dlpack"]))
    def export(self, array, stream, protocol):
        x, model = pick(self.arrays, array)
        if protocol == "interface":
            foreign = types.SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)
        else:
            foreign = types.SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__)
        np.testing.assert_array_equal(dc.asarray(foreign).to_numpy(stream=self.stream_near(stream, x)), model)

    @rule(stream=picks, how=st.sampled_from(["synchronize", "trim"]), is_elsewhere=st.booleans())
    def wait_for_device(self, stream, how, is_elsewhere):
        wait = getattr(pick(self.streams, stream).device, how)
        in_thread(wait).result(30) if is_elsewhere else wait()

    @precondition(lambda self: self.replays)
    @rule(replay=picks, times=st.integers(1, 2))
    def replay(self, replay, times):
        handle, steps = pick(self.replays, replay)
        for _ in range(times):
            handle.launch() if isinstance(handle, dc.Graph) else handle()
            for step in steps:
                step()

    @rule(
        kind=st.sampled_from(["arrays", "replays"]),
        number=picks,
        how=st.sampled_from(["close", "drop", "cycle"]),
    )
    def let_go(self, kind, number, how):
        items = getattr(self, kind)
        if len(items) > 1:
            garbage = [items.pop(number % len(items))[0]]
            if how == "close":
                garbage[0].close()
            elif how == "cycle":
                garbage.append(garbage)

    @rule(number=picks, close=st.booleans())
    def replace_stream(self, number, close):
        old = self.streams[number % 4]
        self.streams[number % 4] = old.device.create_stream()
        if close:
            old.close()

    @rule()
    def collect(self):
        gc.collect(1)

    @rule(array=picks)
    def read(self, array):
        x, model = pick(self.arrays, array)
        np.testing.assert_array_equal(x.to_numpy(), model)

    def teardown(self):
        try:
            for number in range(len(self.arrays)):
                self.read(number)
        finally:
            self.arrays, self.replays, self.streams = [], [], []
            after = self.census and self.census()
            violations = self.fake.violations(clear=True) if self.fake else []
        assert violations == []
        assert after == self.before


def run(fake, census, examples):
    for device in dc.devices():  # The kernel that tests a condition is loaded once, and kept.
        with device.create_stream() as stream, stream.capture(), stream.capture_if(stream.zeros(1, "int32")):
            pass
    options = settings(
        settings.default,
        max_examples=examples,
        stateful_step_count=60,
        phases=[Phase.generate],
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(lambda: Programs(fake, census), settings=options)


@pytest.fixture
def no_waits(monkeypatch):
    """Takes one wait out of the product: that between streams which are not being captured."""
    for captured in Queue.__subclasses__():
        monkeypatch.setattr(captured, "follow", captured.follow)
    monkeypatch.setattr(Queue, "follow", lambda self, other: None)


def test_the_test_driver_finds_no_misuse_and_no_leak(fake, census):
    run(fake, census, 60)


def test_the_test_driver_notices_a_missing_wait(fake, census, no_waits):
    with pytest.raises(AssertionError, match=r"race|before|order"):
        run(fake, census, 60)


@pytest.mark.gpu
def test_a_gpu_equals_the_model(device):
    run(None, None, 100)


@pytest.mark.gpu
def test_a_gpu_differs_from_the_model_without_a_wait(device, no_waits):
    with pytest.raises(Exception, match=r"Arrays are not equal|[Ff]laky|Inconsistent"):
        run(None, None, 100)
