"""Events and waits on a stream that another library is capturing."""

import asyncio
import contextlib
import sys
import types

import pytest

import dynacuda as dc
from dynacuda.sys import OUT, driver
from tests.safe.kernels import SLOW, add

pytestmark = pytest.mark.any_driver


@pytest.fixture(params=[0, 6], ids=["cold", "warm"])
def streams(request, device):
    """The stream that will be captured, and one whose handle nobody has seen."""
    with device.create_stream() as theirs, device.create_stream() as ours:
        for _ in range(request.param):
            for stream, other in ((theirs, ours), (ours, theirs)):
                stream.record(), stream.record(timing=True), stream.wait(other), stream.synchronize()
        yield theirs, ours


@contextlib.contextmanager
def captured(stream):
    """Raises at the end if the capture was spoilt."""
    calls, handle = driver.checked, stream.handle
    calls.cuStreamBeginCapture(handle, driver.CU_STREAM_CAPTURE_MODE_GLOBAL)
    try:
        yield
    finally:
        graph = calls.cuStreamEndCapture(handle, OUT)
        with stream.enqueue():
            calls.cuGraphDestroy(graph)


async def finish(awaitable):
    await awaitable


REFUSED = {
    "synchronize": lambda theirs, ours: theirs.record().synchronize(),
    "is_done": lambda theirs, ours: theirs.record().is_done,
    "elapsed_ms": lambda theirs, ours: theirs.record(timing=True).elapsed_ms(ours.record(timing=True)),
    "await": lambda theirs, ours: asyncio.run(finish(theirs)),
    "wait for a stream": lambda theirs, ours: theirs.wait(ours),
    "wait for an event": lambda theirs, ours: theirs.wait(ours.record()),
}


@pytest.mark.parametrize("call", REFUSED)
def test_what_would_spoil_the_capture_is_refused_until_it_ends(streams, call):
    with captured(streams[0]), pytest.raises(dc.CaptureError):
        REFUSED[call](*streams)
    for _ in range(6):
        REFUSED[call](*streams)


@pytest.mark.parametrize("leader", [lambda stream: stream, dc.Stream.record], ids=["stream", "event"])
def test_a_stream_that_joins_the_capture_is_not_waited_for(streams, leader):
    theirs, ours = streams
    with captured(theirs):
        ours.wait(leader(theirs))
        with pytest.raises(dc.CaptureError):
            ours.synchronize()
        with pytest.raises(dc.CaptureError):
            ours.record().synchronize()
        theirs.wait(ours)
    ours.synchronize()


@pytest.fixture
def their_event(device, monkeypatch):
    """Records an event on a `CUstream`, as CuPy does."""
    calls, made = driver.checked, []

    class Event:
        def __init__(self, stream):
            with device._context.current():
                self.ptr = calls.cuEventCreate(OUT, driver.CU_EVENT_DISABLE_TIMING)
                made.append(self.ptr)
                calls.cuEventRecord(self.ptr, stream)

    cuda = types.SimpleNamespace(Event=Event, get_current_stream=lambda device: types.SimpleNamespace(ptr=0))
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(cuda=cuda, ndarray=Event))
    yield Event
    for event in made:
        calls.cuEventDestroy(event)


def test_another_librarys_event_from_outside_its_capture_is_refused_until_done(streams, their_event):
    theirs, ours = streams
    x = ours.zeros(64, "int32")
    for _ in range(2):
        done = their_event(ours.handle)
        ours.synchronize()
        add(x, x, pause=5 * SLOW)
        event = their_event(ours.handle)
        with captured(theirs):
            theirs.wait(done)
            with pytest.raises(dc.CaptureError, match="cannot wait for other work"):
                theirs.wait(event)
            theirs.wait(their_event(theirs.handle))
    theirs.wait(event)


def test_our_capture_does_not_merge_with_another_librarys(streams, their_event):
    theirs, ours = streams
    x = ours.zeros(1, "int32")
    with ours.capture() as graph:
        with captured(theirs):
            for leader in (their_event(theirs.handle), theirs):
                with pytest.raises(dc.CaptureError, match="another library's capture"):
                    ours.wait(leader)
        x.fill(2)
    graph.launch()
    assert x.item() == 2


@pytest.mark.parametrize("by", ["event", "stream"])
@pytest.mark.parametrize("waiter", ["origin", "newcomer"])
def test_our_capture_waits_for_another_librarys_branch_of_it(device, streams, their_event, by, waiter):
    (theirs, ours), calls = streams, driver.checked
    x, outside = ours.zeros(1, "int32"), their_event(theirs.handle)
    follower = ours if waiter == "origin" else device.create_stream()
    for _ in range(2):
        with ours.capture() as graph:
            x.fill(1)
            ours.wait(outside)
            calls.cuStreamWaitEvent(theirs.handle, their_event(ours.handle).ptr, 0)
            calls.cuMemsetD32Async(x.ptr, 5, 1, theirs.handle)
            follower.wait(their_event(theirs.handle) if by == "event" else theirs)
        graph.launch()
        assert x.item() == 5


@pytest.mark.gpu
def test_a_stream_waits_for_pytorchs_event_of_any_accelerator(stream):
    torch = pytest.importorskip("torch")
    event = torch.Event("cuda")
    stream.wait(event)
    torch.cuda._sleep(400_000_000)
    event.record()
    stream.wait(event)
    stream.synchronize()
    assert event.query()


@pytest.mark.gpu
def test_a_stream_that_joins_by_an_event_of_pytorch_is_not_waited_for(stream):
    torch = pytest.importorskip("torch")
    tensor, graph = torch.zeros(4, device="cuda") + 1, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tensor += 1
        stream.wait(torch.cuda.current_stream().record_event())
        with pytest.raises(dc.CaptureError):
            stream.synchronize()
        dc.stream_for(tensor).wait(stream)
    graph.replay()
    assert tensor.tolist() == [2] * 4
