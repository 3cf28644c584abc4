"""The test driver finds each kind of race and bad lifetime, and accepts the correct version."""

import ctypes
import threading

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.driver.raw import OUT

pytestmark = pytest.mark.stand_in
HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@pytest.mark.parametrize(("first", "second"), [("write", "write"), ("write", "read"), ("read", "write")])
def test_unordered_accesses_race(cu, caught, first, second):
    x = cu.alloc()
    getattr(cu, first)(x, cu.stream())
    getattr(cu, second)(x, cu.stream())
    caught("race", f"the {second} by", f"after the {first} by", hex(x))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from(["read", "write", "wait", "sync"]), *[st.integers(0, 2)] * 3)))
def test_races_are_those_of_a_model_that_remembers_everything(cu, fake, program):
    x, streams = cu.alloc(), [cu.stream() for _ in range(3)]
    before, finished, accesses = [set(), set(), set()], set(), []
    for verb, s, a, b in program:
        races = False
        if verb == "wait":
            cu.wait(streams[s], streams[a])
            before[s] |= before[a]
        elif verb == "sync":
            cu.StreamSynchronize(streams[s])
            finished |= before[s]
        else:
            getattr(cu, verb)(x + a, streams[s], b + 1)
            span = set(range(a, a + b + 1))
            races = any(
                span & other and "write" in (verb, other_verb) and i not in before[s] | finished
                for i, (other_verb, other) in enumerate(accesses)
            )
            before[s].add(len(accesses))
            accesses.append((verb, span))
        assert bool(fake.violations(clear=True)) == races
    fake.finish()


def test_work_is_pending_until_the_host_waits(cu, fake):
    x, stream = cu.alloc(), cu.stream()
    cu.write(x, stream)
    early = cu.record(stream)
    cu.write(x, stream)
    assert cu.status("EventQuery", early) == "NOT_READY"
    cu.EventSynchronize(early)
    assert (cu.status("EventQuery", early), cu.status("StreamQuery", stream)) == ("SUCCESS", "NOT_READY")
    fake.finish()
    cu.StreamQuery(stream)


def test_the_legacy_stream_orders_only_blocking_streams(cu, caught):
    x = cu.alloc()
    for stream in (cu.stream(0), 0, 2, 1, cu.stream(0)):
        cu.write(x, stream)
    cu.write(x, 0)
    cu.write(x, cu.stream())
    caught("race")


def test_each_thread_has_its_own_per_thread_stream(cu, caught, other_thread):
    x = cu.alloc()
    cu.write(x, 2)
    other_thread(cu.CtxSetCurrent, cu.context)
    other_thread(cu.write, x, 2)
    caught("race")


def test_interleaved_columns_do_not_race(cu, caught):
    x = cu.alloc(64)
    cu.MemsetD2D8Async(x, 16, 0, 8, 4, cu.stream())
    cu.MemsetD2D8Async(x + 8, 16, 0, 4, 4, cu.stream())
    cu.MemsetD2D8Async(x + 12, 16, 0, 5, 3, cu.stream())
    caught("race", "bytes 12 to")


def test_use_before_a_stream_ordered_allocation(cu, caught):
    cu.write(cu.MemAllocAsync(OUT, 64, cu.stream()), cu.stream())
    caught("use before allocation")


def test_a_free_must_follow_every_read(cu, caught):
    x, slow, fast, freeing = cu.alloc(), cu.stream(), cu.stream(), cu.stream()
    cu.read(x, slow)
    cu.read(x, fast)
    cu.wait(freeing, fast)
    cu.MemFreeAsync(x, freeing)
    caught("released while in use", hex(slow))


def test_a_free_is_checked_after_very_many_uses(cu, caught):
    x, early, busy = cu.alloc(4096), cu.stream(), cu.stream()
    cu.write(x, early, 1)
    for offset in range(1, 1000):
        cu.write(x + offset, busy, 1)
    cu.MemFreeAsync(x, busy)
    caught("released while in use", hex(early))


def test_a_destroyed_streams_work_stays_pending(cu, caught):
    x, stream = cu.alloc(), cu.stream()
    cu.write(x, stream)
    cu.StreamDestroy_v2(stream)
    cu.write(x, cu.stream())
    caught("race")


def test_use_after_free_and_double_free(cu, caught):
    x, stream = cu.alloc(), cu.stream()
    cu.MemFree_v2(x)
    assert cu.status("MemsetD8Async", x + 8, 0, 1, stream) == "INVALID_VALUE"
    caught("use after free", "released by cuMemFree")
    cu.launch(cu.function(), stream, x + 8, 0)
    caught("use after free", "copy")
    assert cu.status("MemFreeAsync", x, stream) == "INVALID_VALUE"
    caught("double free")


def test_releasing_host_memory_with_a_pending_copy(cu, caught):
    x, stream, pinned = cu.alloc(), cu.stream(), cu.MemHostAlloc(OUT, 64, 0)
    own = ctypes.create_string_buffer(64)
    cu.MemHostRegister_v2(own, 64, 0)
    for host, release in [(pinned, cu.MemFreeHost), (own, cu.MemHostUnregister)]:
        cu.MemcpyHtoDAsync_v2(x, host, 64, stream)
        release(host)
        caught("released while in use", "read by cuMemcpyHtoDAsync")


def test_stale_handles_are_caught_after_their_slots_are_reused(cu, caught):
    stream, event = cu.stream(), cu.EventCreate(OUT, 0)
    cu.StreamDestroy_v2(stream)
    cu.EventDestroy_v2(event)
    cu.record(cu.stream())
    for name, handle in [("StreamDestroy_v2", stream), ("StreamQuery", stream), ("EventQuery", event)]:
        assert cu.status(name, handle) == "INVALID_HANDLE"
        caught("destroyed", hex(handle))


def test_recording_an_event_of_another_context(cu, caught):
    event = cu.EventCreate(OUT, 0)
    other = cu.CtxCreate_v2(OUT, 0, 1)
    assert cu.status("EventRecord", event, cu.stream()) == "INVALID_HANDLE"
    cu.CtxDestroy_v2(other)
    caught("different contexts")


def test_the_hosts_and_other_libraries_accesses_can_be_declared(cu, fake, caught):
    x, stream = cu.MemAllocManaged(OUT, 64, 1), cu.stream()
    fake.access(x, 64, write=True, stream=stream)
    fake.access(x, 64, write=False)
    caught("race", "the host", "foreign work")
    cu.StreamSynchronize(stream)
    fake.access(x, 64, write=False)


def test_host_functions_run_in_order_on_another_thread_before_the_wait_ends(cu):
    stream, seen, gate = cu.stream(), [], threading.Event()
    note = HostFunction(lambda number: gate.wait(30) and seen.append((number, threading.get_ident())))
    for number in (1, 2, 3):
        cu.LaunchHostFunc(stream, note, number)
    cu.StreamSynchronize(cu.stream())
    assert not seen
    gate.set()
    cu.StreamSynchronize(stream)
    assert [number for number, thread in seen if thread != threading.get_ident()] == [1, 2, 3]


def test_a_host_function_may_not_call_the_driver(cu, caught):
    stream, statuses = cu.stream(), []
    callback = HostFunction(lambda _: statuses.append(cu.status("StreamQuery", stream)))
    cu.LaunchHostFunc(stream, callback, None)
    cu.StreamSynchronize(stream)
    assert statuses == ["NOT_PERMITTED"]
    caught("cuStreamQuery", "host callback")
