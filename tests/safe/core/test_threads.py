import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import dynacuda as dc
from dynacuda.safe._core import _locks
from dynacuda.sys import driver
from tests.safe.kernels import add, store

pytestmark = pytest.mark.any_driver


@pytest.fixture(autouse=True)
def _switch_often():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def in_threads(function, count=16):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(function, range(count)))


@pytest.mark.parametrize("is_shared", [True, False], ids=["one stream", "a stream each"])
def test_sixteen_threads_never_mix_their_arguments(device, stream, is_real, request, is_shared):
    def work(thread):
        x = (stream if is_shared else device.create_stream()).zeros(thread + 1, "int32")
        for _ in range(200):
            add(x, x, thread)
        return x

    arrays = in_threads(work)
    if is_real:
        assert [x.to_numpy().tolist() for x in arrays] == [[200 * n] * (n + 1) for n in range(16)]
    else:
        seen = [launch.unpack("PPiii") for launch in request.getfixturevalue("fake").launches()]
        assert sorted(seen) == sorted([(x.ptr, x.ptr, n, n + 1, 0) for n, x in enumerate(arrays)] * 200)


def test_threads_on_their_own_streams_take_turns_with_shared_arrays(device, stream, is_real):
    counters = [stream.zeros(64, "int32") for _ in range(2)]

    def work(thread):
        with device.create_stream() as own:
            for step in range(40):
                counter = counters[(thread + step) % 2]
                add(counter, own.empty(64, "int32"), stream=own)
                add(counter, counter, pause=20, stream=own)

    in_threads(work, 8)
    assert [counter.to_numpy()[0] for counter in counters] == [160 * is_real] * 2


def test_a_launch_in_progress_is_waited_for_by_another_stream(fake, device, stream):
    x = stream.zeros(64, "int32")
    store(x, 0)
    other = threading.Thread(target=lambda: x.fill(2, stream=device.default_stream))
    with fake.hold() as wait:
        thread = threading.Thread(target=store, args=(x, 1))
        thread.start()
        wait()
        other.start()
        other.join(0.1)
        assert other.is_alive()
    thread.join()
    other.join()


def test_closing_an_array_during_its_launch_does_not_recycle_it_early(fake, stream):
    x = stream.zeros(64, "int32")
    address = x.ptr
    store(x, 0)
    with fake.hold() as wait:
        thread = threading.Thread(target=store, args=(x, 1))
        thread.start()
        wait()
        x.close()
        assert address not in [block.address for block in stream._resource.queue.free_lists[512]]
    thread.join()
    assert stream.empty(64, "int32").ptr == address


def test_closing_a_stream_while_another_thread_waits_for_it(fake, device):
    stream = device.create_stream()
    with fake.hold("cuStreamSynchronize") as wait:
        thread = threading.Thread(target=stream.synchronize)
        thread.start()
        wait()
        fake.clear_calls()
        stream.close()
        assert not fake.calls()["cuStreamDestroy"]
    thread.join()


def test_made_on_one_thread_and_used_and_dropped_on_another(device, is_real):
    (things,) = in_threads(lambda _: [device.create_stream().zeros(64, "int32")], 1)

    def use(_):
        x = things.pop()
        add(x, x)
        return x.to_numpy()[0]

    assert in_threads(use, 1) == [is_real]


def test_a_stream_is_given_up_only_after_other_threads_waits_for_it(fake, device):
    stream = device.create_stream()
    x = stream.zeros(8, "int32")
    with ThreadPoolExecutor(2) as pool:
        with fake.hold("cuStreamSynchronize") as reached:
            waited = pool.submit(x.stream.synchronize)
            reached()
            detached = pool.submit(stream.unsafe_detach)
            assert not wait([detached], 0.3).done
        driver.checked.cuStreamDestroy(detached.result(10))
        waited.result(10)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="Windows cannot signal a thread")
@pytest.mark.parametrize("is_exposed", [False, True], ids=["fast path", "plain path"])
def test_a_handler_inside_a_wait_is_refused_while_a_capture_waits_for_that(fake, device, is_exposed):
    stream, refusals, is_armed = device.create_stream(), [], threading.Event()
    x = stream.zeros(8, "int32")
    if is_exposed:
        assert stream.handle

    def handler(*_):
        with pytest.raises(dc.StateError) as refusal:
            x.fill(1)
        refusals.append(refusal)

    def capture():
        with stream.capture():
            pass

    def direct():
        with fake.hold("cuStreamSynchronize") as reached:
            is_armed.set()
            reached()
            captured = pool.submit(capture)
            while not (_locks._awaited or captured.done()):
                time.sleep(0.01)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        return captured.result(10)

    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        with ThreadPoolExecutor(2) as pool:
            directed = pool.submit(direct)
            is_armed.wait()
            stream.synchronize()
            directed.result(10)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert len(refusals) == 1
