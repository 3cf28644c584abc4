"""`await`, reprs and disassembly."""

import asyncio

import pytest

import dynacuda as dc
from dynacuda.safe import memory
from dynacuda.safe._objects import _awaiting
from tests.safe import kernels
from tests.safe.kernels import SLOW, add


@pytest.mark.any_driver
@pytest.mark.parametrize("what", [lambda stream: stream, dc.Stream.record], ids=["stream", "event"])
def test_awaiting_lets_the_loop_go_on_and_ends_after_the_work(stream, is_real, what):
    x, ticks = stream.zeros(64, "int32"), []

    async def tick():
        while True:
            ticks.append(stream.is_done)
            await asyncio.sleep(0.001)

    async def main():
        ticker = asyncio.create_task(tick())
        add(x, x, pause=10 * SLOW)
        await what(stream)
        assert stream.is_done
        await what(stream)
        ticker.cancel()

    asyncio.run(main())
    assert ticks.count(False) > 2 or not is_real  # The test driver's work ends once it is waited for.


@pytest.mark.gpu
def test_a_cancelled_wait_leaves_the_work_running(stream):
    x = stream.zeros(64, "int32")

    async def main():
        add(x, x, pause=25 * SLOW)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(stream, 0.01)

    asyncio.run(main())
    assert x[0].item() == 1


async def wait_for(what):
    await what


def test_waits_only_ask_the_driver_however_many_they_are(fake, stream, monkeypatch):
    monkeypatch.setattr(_awaiting, "_ends_only_when_waited_for", lambda: False, raising=False)
    x = stream.zeros(64, "int32")
    add(x, x)
    event = stream.record()

    async def main():
        fake.clear_calls()
        waits = [asyncio.create_task(wait_for(event)) for _ in range(100)]
        await asyncio.sleep(0.01)
        assert not any(each.done() for each in waits)
        assert {name for name in fake.calls() if "Ctx" not in name and "Mode" not in name} == {"cuEventQuery"}
        fake.finish()
        await asyncio.gather(*waits)

    asyncio.run(main())


@pytest.mark.stand_in
def test_a_wait_runs_the_releases_that_are_due(device, stream):
    released = []
    device.synchronize()
    event = stream.record()
    dc.Handle(1, released.append, device=device)
    asyncio.run(wait_for(event))
    assert released == [1]


@pytest.mark.gpu
def test_the_loop_goes_on_after_many_cancelled_waits(stream):
    """The kernel runs until the loop ends it, so a wait that blocked the loop would make it give up."""
    source = """__global__ void hold(volatile int *flags) {
        for (long long start = clock64(); !flags[0];)
            if (clock64() - start > 60000000000) { flags[1] = 1; return; }
    }"""
    flags = memory.pinned(2, "int32")
    host = flags.as_numpy()
    host[:] = 0
    dc.compile(source, debug=False)["hold"](flags, grid=1, block=1, stream=stream)

    async def main():
        for _ in range(200):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(stream, 0.001)
        host[0] = 1
        await stream

    asyncio.run(main())
    assert host.tolist() == [1, 0]


@pytest.mark.gpu
def test_a_fault_ends_the_wait_on_purpose(python):
    result = python("""
        import asyncio, dynacuda as dc
        from tests.safe import kernels
        stream = dc.Device(0).create_stream()
        kernels.program()["slow_add"](None, None, 1, 1, 100_000, grid=1, block=1, stream=stream)
        async def main():
            await stream
        asyncio.run(main())
    """)
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in result.stderr


@pytest.mark.any_driver
def test_a_captured_stream_cannot_be_awaited(stream):
    async def main():
        await stream

    with stream.capture(), pytest.raises(dc.CaptureError):
        asyncio.run(main())


@pytest.mark.any_driver
def test_reprs_say_what_a_handle_is(device, stream):
    bound = kernels.program()["nothing"].bind(grid=2, block=32, stream=stream)
    with stream.capture() as graph:
        bound()
        assert repr(graph) == "<Graph, being captured>"
    assert repr(graph) == "<Graph of 1 steps on Device(0)>"
    assert repr(bound) == "<BoundLaunch nothing, grid (2, 1, 1), block (32, 1, 1)>"
    assert repr(stream.record(timing=True)).endswith("of Device(0), with timing>")
    assert repr(device.primary_context) == "<Context of Device(0), primary>"


def test_sass_is_one_kernels_machine_code():
    program = dc.compile(kernels.SOURCE, arch="sm_90")
    with pytest.raises(ValueError, match="no cubin"):
        _ = dc.compile(kernels.SOURCE, arch="compute_90")["saxpy"].sass
    try:
        saxpy, store = program["saxpy"].sass, program["store"].sass
    except dc.LibraryNotFoundError as error:
        assert "pip install nvidia-cuda-nvdisasm" in str(error)
        pytest.skip("needs nvdisasm")
    assert "FFMA" in saxpy and "FFMA" not in store and "STG" in store and "saxpy" not in store
