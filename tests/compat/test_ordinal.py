"""A call may return a `CUdevice` again once the program has let go of it. No program may notice."""

import ctypes
import itertools
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.compat.conftest import ok

pytestmark = pytest.mark.stand_in

# Each way to hold a handle, and to read the device back from what is held.
HOLDS = {
    "itself": (lambda handle: handle, int),
    "key": (lambda handle: {handle: 0}, lambda held: int(*held)),
    "method": (lambda handle: handle.getPtr, lambda held: ctypes.c_int.from_address(held()).value),
    "byref": (ctypes.byref, lambda held: int.from_bytes(ctypes.string_at(held, 4), "little")),
    "buffer": (lambda handle: np.frombuffer(handle, "i4"), lambda held: held[0]),
}


def test_a_loop_needs_only_two_handles(cu):
    seen, filler = set(), []
    for _ in range(50):
        _, device = cu.cuCtxGetDevice()
        seen.add(id(device))
        filler.append(cu.CUdevice())  # It would take the address of a handle that was freed.
    assert len(seen) == 2


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from([0, 1, 9]), st.sampled_from([None, *HOLDS]), st.integers(0, 3))))
def test_what_is_held_never_changes(cu, steps):
    kept = {}
    for ordinal, how, place in steps:
        if ordinal == 9:
            assert cu.cuDeviceGet(ordinal) == (cu.CUresult.CUDA_ERROR_INVALID_DEVICE, None)
        elif how is None:
            assert int(ok(cu.cuDeviceGet(ordinal))) == ordinal
        else:
            hold, read = HOLDS[how]
            kept[place] = read, hold(ok(cu.cuDeviceGet(ordinal))), ordinal
        assert all(read(held) == expected for read, held, expected in kept.values())


def test_a_weak_reference_never_sees_another_device(cu):
    weak = weakref.ref(ok(cu.cuDeviceGet(1)))
    for _ in range(4):
        ok(cu.cuDeviceGet(0))
        assert weak() in (None, cu.CUdevice(1))
    assert weak() is None


def test_nothing_that_was_written_to_a_handle_shows_in_a_later_one(cu):
    ok(cu.cuDeviceGet(0)).label = "mine"
    ctypes.c_int.from_address(ok(cu.cuDeviceGet(0)).getPtr()).value = 7
    for _ in range(4):
        assert not hasattr(ok(cu.cuDeviceGet(0)), "label")
        assert int(ok(cu.cuDeviceGet(0))) == 0
        ok(cu.cuDeviceGet(0))


def interrupted(function, argument, step, intruder):
    """Calls `intruder` before one instruction of `function`, as another thread or a signal handler might."""
    steps, before = itertools.count(), sys.gettrace()

    def trace(frame, event, _):
        if frame.f_code is not function.__code__:
            return None
        frame.f_trace_opcodes = True
        if event == "opcode" and next(steps) == step:
            intruder()
        return trace

    sys._getframe().f_trace_opcodes = True  # Python 3.12 must hear of this before the trace is set.
    sys.settrace(trace)
    try:
        return function(argument)
    finally:
        sys.settrace(before)


@pytest.mark.parametrize("calls", [1, 2, 3])
@pytest.mark.parametrize("hold", [int, lambda handle: handle], ids=["dropped", "kept"])
def test_calls_made_in_the_middle_of_a_call(cu, calls, hold):
    inner = []

    def intruder():
        inner.extend(hold(ok(cu.cuDeviceGet(0))) for _ in range(calls))

    for step in itertools.count():
        cu.cuDeviceGet(0), cu.cuDeviceGet(0)
        assert int(ok(interrupted(cu.cuDeviceGet, 1, step, intruder))) == 1
        if not inner:
            break
        assert [*map(int, inner)] == [0] * calls
        inner.clear()
    assert step > 20


def test_a_debugger_that_reads_variables_changes_nothing(python):
    result = python("""
        import sys
        from dynacuda.compat import driver
        def trace(frame, *_):
            frame.f_locals
            return trace
        driver.cuInit(0)
        for tracer in (trace, None):
            sys.settrace(tracer)
            print(*(int(each) for each in [driver.cuDeviceGet(i)[1] for i in (0, 0, 1, 1)]))
    """)
    assert result.stdout == "0 0 1 1\n" * 2, result.stderr


def test_numpy_takes_a_device_for_one_number(cu):
    device = ok(cu.cuDeviceGet(1))
    assert np.array([device, device], "i4").tolist() == [1, 1] and np.int32(device).shape == ()


def test_threads_that_drop_their_results_get_their_own(cu):
    def ask(ordinal):
        return {int(cu.cuDeviceGet(ordinal)[1]) for _ in range(2000)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, [0, 1, 0, 1])) == [{0}, {1}, {0}, {1}]
