"""Which calls need a current context. Run on a GPU, these tests hold the test driver to the real one."""

import ctypes

import pytest

from tests.driver.raw import OUT, PTX, DriverError, pointers_to

pytestmark = pytest.mark.any_driver


def test_contexts_form_a_stack_on_each_thread(cu, other_thread):
    primary = cu.DevicePrimaryCtxRetain(OUT, 0)
    cu.CtxPushCurrent_v2(primary)
    assert (cu.CtxGetCurrent(OUT), other_thread(cu.CtxGetCurrent, OUT)) == (primary, 0)
    assert cu.StreamGetCtx(1, OUT) == primary
    assert (cu.CtxPopCurrent_v2(OUT), cu.CtxGetCurrent(OUT)) == (primary, cu.context)
    assert other_thread(cu.status, "CtxPopCurrent_v2", OUT) == "INVALID_CONTEXT"
    cu.DevicePrimaryCtxRelease_v2(0)


def test_work_on_an_explicit_stream_needs_no_context(cu, other_thread):
    stream, event, library = cu.stream(), cu.EventCreate(OUT, 0), cu.load_library()
    kernel = cu.LibraryGetKernel(OUT, library, b"copy")
    cu.StreamBeginCapture_v2(stream, 0)
    cu.launch(kernel, stream, 0, 0)
    graph = cu.instantiate(stream)

    def work():
        x = cu.MemAllocAsync(OUT, 64, stream)
        cu.write(x, stream, value=3)
        cu.launch(kernel, stream, x, x)
        cu.GraphLaunch(graph, stream)
        cu.EventRecord(event, stream)
        cu.StreamWaitEvent(stream, event, 0)
        cu.EventSynchronize(event)
        cu.EventQuery(event)
        data = cu.fetch(x, stream)
        cu.MemFreeAsync(x, stream)
        cu.StreamSynchronize(stream)
        cu.StreamQuery(stream)
        return data

    assert other_thread(work) == b"\3" * 64
    cu.LibraryUnload(library)


@pytest.mark.parametrize(
    "call",
    [
        ("MemAlloc_v2", OUT, 64),
        ("MemHostAlloc", OUT, 64, 0),
        ("MemGetInfo_v2", OUT, OUT),
        ("MemAllocAsync", OUT, 64, 0),
        ("EventCreate", OUT, 0),
        ("StreamCreate", OUT, 0),
        ("StreamSynchronize", 1),
        ("StreamSynchronize", 2),
        ("ModuleLoadData", OUT, PTX),
        ("CtxSynchronize",),
    ],
    ids=lambda call: call[0],
)
def test_other_calls_need_one(cu, other_thread, call):
    assert other_thread(cu.status, *call) == "INVALID_CONTEXT"


def test_a_function_launches_only_in_its_own_context(cu):
    function = cu.function()
    other = cu.CtxCreate_v2(OUT, 0, 0)
    status = cu.status("LaunchKernel", function, *[1] * 6, 0, cu.stream(), pointers_to(0, 0), None)
    cu.CtxDestroy_v2(other)
    assert status == "INVALID_HANDLE"


def test_timing_needs_two_recorded_timing_events(cu):
    stream, untimed, milliseconds = cu.stream(), cu.EventCreate(OUT, 2), ctypes.c_float(-1)
    cu.EventRecord(untimed, stream)
    start, end = cu.record(stream), cu.record(stream)
    cu.StreamSynchronize(stream)
    cu.EventElapsedTime(ctypes.byref(milliseconds), start, end)
    assert milliseconds.value >= 0
    for bad in (untimed, cu.EventCreate(OUT, 0)):
        with pytest.raises(DriverError, match="INVALID_HANDLE"):
            cu.EventElapsedTime(OUT, start, bad)


@pytest.mark.parametrize(("before", "expected"), [("cu.Init(0)", "NOT_INITIALIZED"), ("", "SUCCESS")])
def test_a_forked_child_works_only_if_the_driver_had_not_started(python, before, expected):
    result = python(f"""
        import os
        from tests.driver.raw import Raw

        cu = Raw(os.environ.get("DYNACUDA_DRIVER_PATH", "libcuda.so.1"))
        {before}
        if os.fork():
            os.wait()
        else:
            print(cu.status("Init", 0), flush=True)
            os._exit(0)
    """)
    assert result.stdout.strip() == expected, result.stderr


def test_capturing_and_most_releases_need_no_context(cu, other_thread):
    x, pinned, stream, copy = cu.alloc(), cu.MemHostAlloc(OUT, 64, 0), cu.stream(), cu.function()
    event = cu.record(stream)

    def capture():
        cu.StreamBeginCapture_v2(stream, 0)
        cu.launch(copy, stream, 0, 0)
        return cu.StreamIsCapturing(stream, OUT), cu.StreamEndCapture(stream, OUT)

    status, graph = other_thread(capture)
    assert (status, cu.GraphGetNodes(graph, None, OUT)) == (1, 1)
    other_thread(cu.GraphExecDestroy, cu.GraphInstantiateWithFlags(OUT, graph, 0))
    cu.GraphDestroy(graph)
    other_thread(cu.EventDestroy_v2, event)
    other_thread(cu.MemFree_v2, x)
    other_thread(cu.MemFreeHost, pinned)
    other_thread(cu.StreamDestroy_v2, stream)
