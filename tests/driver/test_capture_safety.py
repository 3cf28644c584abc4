"""Which calls on unrelated objects spoil a global capture, and that a relaxed thread may make them."""

import ctypes
from contextlib import contextmanager
from ctypes import byref, c_int, c_uint, c_uint64

import pytest

from tests.driver.raw import GLOBAL, OUT, PTX, RELAXED

pytestmark = pytest.mark.any_driver

POOL = (c_uint * 22)(1, 0, 1, 0)  # Pinned memory of device 0.
ARRAY = (c_uint64 * 5)(64, 64, 0, 1 << 32 | 0x20)  # 64 by 64, with one channel of floats.
SAMPLING = (c_uint * 26)()


def resource(cu):
    return (c_uint64 * 18)(0, cu.Array3DCreate_v2(OUT, ARRAY))


def finished_event(cu):
    event = cu.record(cu.stream())
    cu.EventSynchronize(event)
    return event


def executable(cu):
    stream = cu.stream()
    cu.StreamBeginCapture_v2(stream, RELAXED)
    return cu.instantiate(stream)


# Each gives its call's arguments.
UNSAFE = {
    "StreamSynchronize": lambda cu: [cu.stream()],
    "StreamQuery": lambda cu: [cu.stream()],
    "EventSynchronize": lambda cu: [finished_event(cu)],
    "EventQuery": lambda cu: [finished_event(cu)],
    "MemAlloc_v2": lambda cu: [OUT, 64],
    "MemFree_v2": lambda cu: [cu.alloc()],
    "MemAllocManaged": lambda cu: [OUT, 64, 1],
    "MemHostAlloc": lambda cu: [OUT, 64, 0],
    "MemFreeHost": lambda cu: [cu.MemHostAlloc(OUT, 64, 0)],
    "ModuleUnload": lambda cu: [cu.ModuleLoadData(OUT, PTX)],
    "GraphExecDestroy": lambda cu: [executable(cu)],
    "CtxSetLimit": lambda cu: ["CU_LIMIT_STACK_SIZE", 4096],
    "Array3DCreate_v2": lambda cu: [OUT, ARRAY],
    "ArrayDestroy": lambda cu: [cu.Array3DCreate_v2(OUT, ARRAY)],
    "TexObjectCreate": lambda cu: [OUT, resource(cu), SAMPLING, None],
    "TexObjectDestroy": lambda cu: [cu.TexObjectCreate(OUT, resource(cu), SAMPLING, None)],
}
HARMLESS = {
    "StreamCreate": lambda cu: [OUT, 1],
    "StreamDestroy_v2": lambda cu: [cu.stream()],
    "EventCreate": lambda cu: [OUT, 0],
    "EventDestroy_v2": lambda cu: [finished_event(cu)],
    "EventElapsedTime": lambda cu: [OUT, *[finished_event(cu)] * 2],
    "StreamWaitEvent": lambda cu: [cu.stream(), finished_event(cu), 0],
    "MemsetD32Async": lambda cu: [cu.alloc(), 0, 16, cu.stream()],
    "MemcpyDtoH_v2": lambda cu: [ctypes.create_string_buffer(64), cu.alloc(), 64],
    "MemGetInfo_v2": lambda cu: [OUT, OUT],
    "ModuleLoadData": lambda cu: [OUT, PTX],
    "GraphLaunch": lambda cu: [executable(cu), cu.stream()],
    "GraphDestroy": lambda cu: [cu.GraphCreate(OUT, 0)],
}
SPOILT = ("STREAM_CAPTURE_UNSUPPORTED", "STREAM_CAPTURE_INVALIDATED")
INTACT = ("SUCCESS", "SUCCESS")


@contextmanager
def thread_mode(cu, mode):
    swapped = byref(c_int(mode))
    cu.ThreadExchangeStreamCaptureMode(swapped)
    yield
    cu.ThreadExchangeStreamCaptureMode(swapped)


def outcome(cu, mode, name, *arguments):
    """The statuses of the call, and of the global capture that is open meanwhile."""
    stream, graph = cu.stream(), ctypes.c_void_p()
    cu.StreamBeginCapture_v2(stream, GLOBAL)
    with thread_mode(cu, mode):
        status = cu.status(name, *arguments)
    ended = cu.status("StreamEndCapture", stream, byref(graph))
    if graph:
        cu.GraphDestroy(graph)
    return status, ended


def check_unsafe(cu, name, *arguments):
    assert outcome(cu, GLOBAL, name, *arguments) == SPOILT
    assert outcome(cu, RELAXED, name, *arguments) == INTACT


@pytest.mark.parametrize("name", UNSAFE)
def test_an_unsafe_call_needs_a_relaxed_thread(cu, name):
    check_unsafe(cu, name, *UNSAFE[name](cu))


def test_so_does_everything_about_a_pool(cu):
    pool, pointer, stream = c_uint64(), c_uint64(), cu.stream()
    check_unsafe(cu, "MemPoolCreate", byref(pool), POOL)
    check_unsafe(cu, "MemAllocFromPoolAsync", byref(pointer), 64, pool, stream)
    check_unsafe(cu, "MemFreeAsync", pointer, stream)
    check_unsafe(cu, "MemPoolTrimTo", pool, 0)
    check_unsafe(cu, "MemPoolDestroy", pool)


def test_so_do_instantiating_and_unloading_a_library(cu):
    graph = cu.GraphCreate(OUT, 0)
    check_unsafe(cu, "GraphInstantiateWithFlags", OUT, graph, 0)
    cu.GraphDestroy(graph)
    check_unsafe(cu, "LibraryUnload", cu.load_library())


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_call_spoils_nothing(cu, name):
    assert outcome(cu, GLOBAL, name, *HARMLESS[name](cu)) == INTACT


def test_no_mode_allows_waiting_for_the_context(cu):
    assert outcome(cu, RELAXED, "CtxSynchronize") == SPOILT


def test_each_thread_shows_its_own_mode_and_context_depth(cu, fake, other_thread):
    def state():
        return fake.capture_mode(), fake.context_depth()

    depth = fake.context_depth()
    cu.CtxPushCurrent_v2(cu.context)
    with thread_mode(cu, RELAXED):
        assert (state(), other_thread(state)) == ((RELAXED, depth + 1), (GLOBAL, 0))
    cu.CtxPopCurrent_v2(OUT)
    assert state() == (GLOBAL, depth)
