"""Events and waits on a stream that another library is capturing."""

import asyncio
import contextlib

import pytest

import dynacuda as dc
from dynacuda.sys import OUT, driver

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
