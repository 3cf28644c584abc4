"""Copies of host arrays: the staged path for large ones, and the fast path for small ones."""

import _thread
import ctypes
import math
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dynacuda as dc
from dynacuda.safe._copy import _cpus, _crew, _staging
from dynacuda.sys import OUT, driver
from tests.safe import kernels

pytestmark = pytest.mark.any_driver
KIB, MIB = 1 << 10, 1 << 20
LANES = 4


def noise(nbytes, seed=0):
    return np.frombuffer(np.random.default_rng(seed).bytes(nbytes), np.uint8).copy()


@pytest.fixture
def moves(monkeypatch, device):
    """Scales staging down to kilobytes, and lists the thread of each piece that it moves."""
    sizes = {
        "MIN_BYTES": 128,
        "_MIN_BYTES_FOR_LANES": 128,
        "_CHUNK": 16,
        "_BYTES_A_LANE": 16,
        "_BYTES_TO_EARN_A_LANE": 16,
    }
    for name, size in sizes.items():
        monkeypatch.setattr(_staging, name, size * KIB)
    monkeypatch.setattr(_staging, "_buffers", buffers := _staging._Buffers())
    monkeypatch.setattr(_staging, "cpu_allowance", lambda: LANES)
    threads, memmove = [], ctypes.memmove

    def slowly(*arguments):
        threads.append(threading.get_ident())
        time.sleep(0.001)  # So that every lane gets a turn.
        memmove(*arguments)

    monkeypatch.setattr(_staging.ctypes, "memmove", slowly)
    yield threads
    with device._context.current():
        for address in buffers._addresses:
            driver.checked.cuMemFreeHost(address)


@pytest.fixture
def crew(moves, monkeypatch):
    """The same for the copies that are too short for lanes."""
    monkeypatch.setattr(_staging, "_MIN_BYTES_FOR_LANES", math.inf)
    monkeypatch.setattr(_staging, "_BYTES_A_FETCHER", 4 * KIB)
    monkeypatch.setattr(_staging, "_BYTES_A_SENDER", 4 * KIB)
    monkeypatch.setattr(_staging, "_MAX_CREW", LANES)
    monkeypatch.setattr(_staging, "_CHUNK", 8 * KIB)  # So that each copy takes several turns.
    return moves


@pytest.fixture(params=["moves", "crew"])
def either(request):
    return request.getfixturevalue(request.param)


@given(st.integers(128 * KIB, 400 * KIB), st.integers(0, 9))
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_a_staged_copy_moves_its_own_bytes_and_no_others(stream, either, nbytes, offset):
    source, whole = noise(nbytes + offset)[offset:], stream.zeros(nbytes + 20, "uint8")
    either.clear()
    whole[offset : offset + nbytes].copy_from(source)
    assert len(either) >= 8
    expected = np.pad(source, (offset, 20 - offset))
    out = np.full(nbytes + 40, 7, np.uint8)
    whole.to_numpy(out=out[offset : offset + nbytes + 20])
    np.testing.assert_array_equal(out, np.pad(expected, (offset, 20 - offset), constant_values=7))


def test_strided_host_arrays_are_staged_too(stream, moves):
    source, out = noise(512 * KIB).reshape(512, -1).T, np.empty((512, 1024), np.uint8).T
    np.testing.assert_array_equal(stream.to_device(source).to_numpy(out=out), source)
    assert moves


def test_staged_copies_keep_their_place_among_kernels(device, stream, either, is_real):
    first, second = (noise(256 * KIB, seed).view("i4") >> 1 for seed in (1, 2))
    x, y, z = stream.to_device(first), stream.zeros(first.shape, "i4"), stream.zeros(first.shape, "i4")
    with device.create_stream() as other:
        kernels.add(x, y, pause=kernels.SLOW, stream=other)
        x.copy_from(second)
        kernels.add(x, z, pause=kernels.SLOW, stream=other)
        results = z.to_numpy(), y.to_numpy()
    assert either
    if is_real:
        np.testing.assert_array_equal(results, (second + 1, first + 1))


@pytest.mark.parametrize("kind", ["legacy_stream", "per_thread_stream", "another context"])
def test_staging_works_on_every_kind_of_stream(device, either, kind):
    stream = device.create_context().create_stream() if " " in kind else getattr(device, kind)
    source = noise(256 * KIB)
    np.testing.assert_array_equal(stream.to_device(source).to_numpy(), source)
    assert either


def test_a_staged_upload_in_a_capture_keeps_the_values_of_that_moment(stream, either):
    source, x = noise(256 * KIB), stream.zeros(256 * KIB, "uint8")
    with stream.capture() as graph:
        x.copy_from(source)
    assert either
    source[:] = 0
    graph.launch()
    np.testing.assert_array_equal(x.to_numpy(), noise(256 * KIB))


def test_copies_on_several_threads_do_not_mix(device, either):
    def is_intact(seed):
        source = noise(256 * KIB, seed)
        with device.create_stream() as stream:
            return np.array_equal(stream.to_device(source).to_numpy(), source)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_intact, range(16)))
    assert either


@pytest.mark.parametrize(("cpus", "lanes"), [(1, 0), (2, 2), (3, 3), (100, 12)])
def test_no_more_threads_work_than_there_are_cpus(stream, moves, monkeypatch, cpus, lanes):
    monkeypatch.setattr(_staging, "cpu_allowance", lambda: cpus)
    stream.to_device(noise(2 * MIB))
    assert len(_staging._buffers._addresses) == lanes
    assert min(lanes, 2) <= len(set(moves)) <= lanes


def test_pinned_host_memory_is_not_staged(device, stream, either):
    source = noise(256 * KIB)
    with device._context.current():
        address = driver.checked.cuMemHostAlloc(OUT, source.nbytes, 0)
        pinned = np.frombuffer((ctypes.c_char * source.nbytes).from_address(address), np.uint8)
        pinned[:] = source
        x = stream.to_device(pinned)
        pinned[:] = 0
        is_intact = np.array_equal(x.to_numpy(out=pinned), source)
        driver.checked.cuMemFreeHost(address)
    assert is_intact and not either


@pytest.mark.parametrize("allowed", [0, 1, 2])
def test_a_copy_goes_ahead_when_threads_cannot_start(stream, moves, monkeypatch, allowed):
    start, started = _thread.start_new_thread, []
    while _crew._members:
        time.sleep(0.05)

    def ration(*arguments):
        if len(started) == allowed:
            raise RuntimeError("can't start new thread")
        started.append(arguments)
        start(*arguments)

    source = noise(256 * KIB)
    with monkeypatch.context() as patch:
        patch.setattr(_thread, "start_new_thread", ration)
        x = stream.to_device(source)
    assert min(allowed, 1) <= len(set(moves)) <= allowed
    np.testing.assert_array_equal(x.to_numpy(), source)


def test_the_crew_is_kept_between_copies_and_is_not_needed(stream, crew, monkeypatch):
    source = noise(256 * KIB)
    x = stream.to_device(source)
    assert len(set(crew)) > 1

    def refuse(*arguments):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(_thread, "start_new_thread", refuse)
    crew.clear()
    np.testing.assert_array_equal(x.to_numpy(), source)
    assert len(set(crew)) > 1
    time.sleep(_crew._IDLE_SECONDS + 0.3)
    crew.clear()
    np.testing.assert_array_equal(x.to_numpy(), source)
    assert set(crew) == {threading.get_ident()}


@pytest.mark.parametrize("nth", [1, 3, 9])
@pytest.mark.parametrize("is_upload", [True, False])
def test_a_failure_in_the_crew_is_raised(stream, crew, fake, nth, is_upload):
    source = noise(256 * KIB)
    x = stream.to_device(source)
    fake.fail("cuMemcpy*", nth=nth)
    with pytest.raises(dc.CudaError, match="cuMemcpy"):
        x.copy_from(source) if is_upload else x.to_numpy()
    crew.clear()
    np.testing.assert_array_equal(x.to_numpy(), source)
    assert crew


def test_a_copy_goes_ahead_when_no_memory_can_be_pinned(stream, either, fake):
    source = noise(256 * KIB)
    fake.fail("cuMemHostAlloc", "OUT_OF_MEMORY", times=100)
    np.testing.assert_array_equal(stream.to_device(source).to_numpy(), source)
    assert fake.stop_failing() and not either


@pytest.mark.parametrize("call", ["cuMemcpy*", "cuEventCreate", "cuEventRecord", "cuEventSynchronize"])
@pytest.mark.parametrize("nth", [1, 4])
@pytest.mark.parametrize("is_upload", [True, False])
def test_a_failure_in_any_lane_is_raised_and_leaks_nothing(stream, moves, fake, call, nth, is_upload):
    source = noise(512 * KIB)
    x = stream.to_device(source)
    before = fake.live()
    fake.fail(call, nth=nth)
    with pytest.raises(dc.CudaError, match=call.rstrip("*")):
        x.copy_from(source) if is_upload else x.to_numpy()
    assert fake.live()["events"] <= before["events"]
    np.testing.assert_array_equal(x.to_numpy(), source)


@pytest.mark.parametrize("presses", [1, 3])
@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="Windows cannot signal a thread")
def test_ctrl_c_stops_every_lane_before_it_is_raised(stream, either, monkeypatch, presses):
    source = noise(4 * MIB)
    x, out = stream.to_device(source), np.zeros_like(source)
    move, first, main = ctypes.memmove, threading.Lock(), threading.main_thread().ident
    handled, deadline = [], time.monotonic() + 60

    def interrupt(*_):
        if len(handled) < presses:
            handled.append(True)
            raise KeyboardInterrupt

    def press_and_dawdle(*arguments):
        if threading.get_ident() != main and first.acquire(blocking=False):
            # Python sleeps through a signal that comes just before it blocks on a lock, so press until seen.
            while len(handled) < presses and time.monotonic() < deadline:
                signal.pthread_kill(main, signal.SIGINT)
                time.sleep(0.1)
        while not handled and time.monotonic() < deadline:  # Else the others could finish the copy first.
            time.sleep(0.01)
        move(*arguments)

    monkeypatch.setattr(_staging.ctypes, "memmove", press_and_dawdle)
    previous = signal.signal(signal.SIGINT, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            x.to_numpy(out=out)
    finally:
        signal.signal(signal.SIGINT, previous)
    when_raised = out.copy()
    time.sleep(0.15)
    np.testing.assert_array_equal(out, when_raised)
    assert len(handled) == presses and not np.array_equal(out, source)
    np.testing.assert_array_equal(x.to_numpy(out=out), source)


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_an_interrupt_at_any_point_of_staging_arrives_and_leaves_nothing(stream, either, fake, error):
    source = noise(128 * KIB)
    x = stream.to_device(source)
    before, files = fake.live()["events"], (_staging.__file__, _crew.__file__)

    def interrupt(frame, event, argument):
        nonlocal remaining
        if sys.version_info >= (3, 15) and event == "c_return" and argument.__name__ == "__enter__":
            return  # The hook is called there, but a signal handler is not.
        if event in ("call", "return", "c_return") and frame.f_code.co_filename in files:
            remaining -= 1
            if remaining < 0:
                raise error

    for point in range(1000):
        remaining = point
        try:
            sys.setprofile(interrupt)
            x.copy_from(source)
        except error:
            pass
        else:
            break
        finally:
            sys.setprofile(None)
        moved = len(either)
        assert not _staging._buffers.lock.locked() and fake.live()["events"] == before
        time.sleep(0.003)
        assert len(either) == moved
    assert remaining >= 0 and point > 15, "an interrupt was lost, or none was raised"
    np.testing.assert_array_equal(x.to_numpy(), source)


def test_staging_runs_no_callback_that_could_swallow_an_interrupt(stream, either):
    source, files = noise(256 * KIB), set()
    x = stream.to_device(source)
    sys.setprofile(lambda frame, *_: files.add(os.path.basename(frame.f_code.co_filename)))
    try:
        x.copy_from(source)
    finally:
        sys.setprofile(None)
    assert "_staging.py" in files and not files & {"threading.py", "_weakrefset.py", "weakref.py"}


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="Windows cannot signal a thread")
def test_a_signal_handler_may_make_a_large_copy_during_another(device, stream, either, monkeypatch):
    source, other, results = noise(512 * KIB), device.create_stream(), []
    move, first = ctypes.memmove, threading.Lock()

    def press(*arguments):
        if first.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        move(*arguments)

    monkeypatch.setattr(_staging.ctypes, "memmove", press)
    previous = signal.signal(signal.SIGINT, lambda *_: results.append(other.to_device(source).to_numpy()))
    try:
        results.append(stream.to_device(source).to_numpy())
    finally:
        signal.signal(signal.SIGINT, previous)
    np.testing.assert_array_equal(results, [source, source])


def test_a_finalizer_on_a_copys_thread_is_refused_the_copys_stream(stream, either, monkeypatch):
    flag, move, refusals = stream.zeros(1, "int32"), ctypes.memmove, []

    def move_and_use_the_stream(*arguments):
        move(*arguments)
        with pytest.raises(dc.StateError):
            flag.fill(1)
        refusals.append(threading.get_ident())

    monkeypatch.setattr(_staging.ctypes, "memmove", move_and_use_the_stream)
    stream.to_device(noise(256 * KIB))
    assert set(refusals) - {threading.get_ident()}


LARGE = """
    import _thread, atexit, os, threading, time
    import numpy as np
    import dynacuda as dc
    from dynacuda.safe._copy import _crew, _staging

    _staging.cpu_allowance = lambda: 64
    stream = dc.Device(0).create_stream()
    source = np.arange(17 << 20, dtype="i4")
    def round_trip():
        return np.array_equal(stream.to_device(source).to_numpy(), source)
"""


def test_threads_and_pinned_memory_come_only_with_much_copying_and_are_bounded(python):
    result = python(
        LARGE
        + """
    starts, start = [], _thread.start_new_thread
    _thread.start_new_thread = lambda *arguments: starts.append(start(*arguments))
    stream.to_device(source[: 4 << 20]).to_numpy()
    assert not starts and not _staging._buffers._addresses
    x = stream.empty(source.shape, "i4")
    for _ in range(20):
        x.copy_from(source)
    assert round_trip()
    stream.to_device(source[: 4 << 20])
    assert _crew._mailboxes
    assert 0 < len(_staging._buffers._addresses) * 2 * _staging._CHUNK <= 128 << 20
    deadline = time.monotonic() + 10
    while _thread._count() and time.monotonic() < deadline:
        time.sleep(0.01)
    print(bool(starts), _thread._count())
    """
    )
    assert (result.stdout, result.stderr) == ("True 0\n", "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has no fork")
@pytest.mark.parametrize("length", [4 << 20, 17 << 20], ids=["crew", "lanes"])
def test_a_process_forks_and_exits_in_the_middle_of_staged_copies(python, length):
    result = python(
        LARGE
        + f"""
    source = source[:{length}]
    import warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    _staging._buffers._copied = 1 << 40
    other = dc.Device(0).create_stream().empty(source.shape, "i4")
    def forever():
        while True:
            other.copy_from(source)
    threading.Thread(target=forever, daemon=True).start()
    while not _staging._buffers.lock.locked():
        pass
    if not os.fork():
        try:
            other.copy_from(source)
        except dc.Error as error:
            os._exit("spawn" not in str(error))
        os._exit(2)
    atexit.register(lambda: print(round_trip()))
    print(os.wait()[1])
    """
    )
    assert (result.stdout, result.stderr, result.returncode) == ("0\nTrue\n", "", 0)


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        ("0::/\n", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 2.5),
        ("0::/a/b\n", {"a/cpu.max": "200000 100000\n", "a/b/cpu.max": "400000 100000\n"}, 2),
        ("0::/a/b\n", {"a/cpu.max": "max 100000\n", "a/b/cpu.max": "50000 100000\n"}, 0.5),
        (
            "5:cpuset:/\n4:cpu,cpuacct:/docker/unseen\n",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"},
            3,
        ),
        ("1:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
        (None, {}, math.inf),
    ],
)
def test_the_quota_is_the_tightest_of_a_control_group_and_its_ancestors(tmp_path, membership, files, cpus):
    for name, text in (files | ({"cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert _cpus.quota(str(tmp_path / "cgroup"), str(tmp_path)) == cpus


@pytest.mark.parametrize(("affinity", "quota", "cpus"), [(8, 2.5, 2), (3, math.inf, 3), (8, 0.5, 1)])
def test_the_allowance_is_the_lesser_of_affinity_and_quota(monkeypatch, affinity, quota, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(affinity), raising=False)
    monkeypatch.setattr(_cpus, "_own_quota", lambda: quota)
    assert _cpus.cpu_allowance() == cpus


def test_a_small_round_trip_makes_two_copies_and_one_wait(stream, fake):
    source = noise(4 * KIB)
    x = stream.to_device(source)
    x.to_numpy()
    fake.clear_calls()
    x.copy_from(source[::-1])
    np.testing.assert_array_equal(x.to_numpy(), source[::-1])
    mode = "cuThreadExchangeStreamCaptureMode"  # Keeps the wait from spoiling another library's capture.
    assert fake.call_log()[:5] == [
        "cuMemcpyHtoDAsync",
        mode,
        "cuMemcpyDtoHAsync",
        "cuStreamSynchronize",
        mode,
    ]


@pytest.mark.parametrize("dtype", ["f4", "bfloat16", "i2,f8", "?"])
@pytest.mark.parametrize("order", "CF")
def test_small_copies_take_any_dtype_and_order(stream, dtype, order):
    dtype = stream.empty(1, dtype).dtype
    source = np.array(np.arange(12).reshape(3, 4).astype(dtype), order=order)
    out = stream.to_device(source).to_numpy(out=np.zeros_like(source))
    assert out.tobytes() == source.tobytes()


@pytest.mark.parametrize("is_foreign", [False, True])
def test_small_copies_need_no_current_context_and_leave_a_foreign_one(device, stream, is_foreign):
    source, x = noise(4 * KIB), stream.zeros(4 * KIB, "uint8")
    context = device.create_context()

    def round_trip():
        current = context.handle if is_foreign else 0
        driver.checked.cuCtxSetCurrent(current)
        x.copy_from(source)
        return np.array_equal(x.to_numpy(), source) and driver.checked.cuCtxGetCurrent(OUT) == current

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(round_trip).result()


def test_many_small_downloads_on_shared_stream_do_not_mix(stream):
    def is_intact(seed):
        source = noise(1 + 9000 * seed, seed)
        x = stream.to_device(source)
        return all(np.array_equal(x.to_numpy(), source) for _ in range(100))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_intact, range(8)))


def test_a_stream_pins_memory_only_after_many_downloads_and_gives_it_back(device, census):
    before = census()
    with device.create_stream() as stream, stream.zeros(4, "i4") as x:
        pinned = []
        for count in (10, 300):
            for _ in range(count):
                x.to_numpy()
            pinned.append(census()["pinned"] - before["pinned"])
    assert pinned == [0, 1] and census() == before
