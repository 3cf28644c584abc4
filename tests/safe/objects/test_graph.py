import gc
import threading

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.sys import driver
from tests.safe import kernels
from tests.safe.kernels import SLOW, add, store
from tests.safe.objects.test_device import current
from tests.safe.objects.test_stream import destroy, raw_stream

pytestmark = pytest.mark.any_driver


def bound_add(x, y, step, **options):
    return kernels.program()["slow_add"].bind(x, y, step, len(y), 0, total_threads=len(y), **options)


def test_captured_work_runs_only_when_launched(stream):
    x, y = stream.to_device(np.ones(4, "int32")), stream.zeros(4, "int32")
    with stream.capture() as graph:
        assert stream.is_capturing
        y.copy_from(x)
        with pytest.raises(dc.Error, match="still being captured"):
            graph.launch()
    assert not stream.is_capturing and not y.to_numpy().any()
    for value in (2, 3):
        x.copy_from(np.full(4, value, "int32"))
        graph.launch()
        assert y.to_numpy().tolist() == [value] * 4


def test_a_launch_orders_itself_against_other_streams(device, stream, is_real):
    x, y = stream.zeros(64, "int32"), stream.zeros(64, "int32")
    with stream.capture() as graph:
        add(x, y, 10, pause=SLOW // 4)
    with device.create_stream() as other:
        for target in (stream, stream, other, device.legacy_stream):
            add(y, x, pause=SLOW // 4, stream=other)
            graph.launch(stream=target)
            graph.launch(stream=target)
    assert (y.to_numpy() == 44 * is_real).all()


def test_a_repeated_launch_is_one_driver_call(fake, stream):
    arrays = [stream.zeros(64, "int32") for _ in range(100)]
    with stream.capture() as graph:
        for x in arrays:
            add(x, x)
    graph.launch()
    add(arrays[0], arrays[1])
    fake.clear_calls()
    graph.launch()
    assert fake.call_log() == ["cuGraphLaunch"]


def test_a_capture_spans_streams_and_orders_their_arrays(device, stream, is_real):
    x = stream.zeros(64, "int32")
    left, right, other = stream.zeros(64, "int32"), stream.zeros(64, "int32"), device.create_stream()
    with stream.capture() as graph:
        branch = stream.fork()
        other.wait(stream.record())
        add(x, x, pause=SLOW // 4)
        add(x, left, 10, pause=SLOW // 4, stream=branch)
        add(x, right, 20, stream=other)
        add(left, x, 0)
    assert not other.is_capturing
    graph.launch()
    graph.launch()
    assert [array.to_numpy()[0] for array in (x, left, right)] == [22 * is_real, 22 * is_real, 32 * is_real]
    assert graph.to_dot().count("slow_add") == 4


def test_a_stream_outside_the_capture_cannot_read_what_it_will_write(device, stream):
    with device.create_stream() as other:
        x, y = other.zeros(64, "int32"), other.zeros(64, "int32")
        add(x, y)
        with stream.capture():
            store(x, 1, stream=stream)
            with pytest.raises(dc.Error, match=r"other\.wait\(stream\)"):
                add(x, y, stream=other)
            y.fill(5)
            assert y.to_numpy()[0] == 5


def test_waiting_on_the_host_raises_and_the_capture_goes_on(device, stream):
    x = stream.zeros(4, "int32")
    with stream.capture() as first:
        x.fill(1)
    with stream.capture() as graph:
        event = stream.record()
        for misuse in (
            x.to_numpy,
            stream.synchronize,
            device.synchronize,
            event.synchronize,
            first.launch,
            lambda: stream.is_done,
            lambda: stream.record(timing=True),
            lambda: stream.capture().__enter__(),
        ):
            with pytest.raises(dc.Error, match="capture"):
                misuse()
        x.fill(3)
    graph.launch()
    assert x.to_numpy().tolist() == [3] * 4
    with pytest.raises(dc.Error, match="capture that has ended"):
        stream.wait(event)
    with pytest.raises(dc.UnsupportedError, match="legacy"):
        device.legacy_stream.capture().__enter__()


def test_host_data_is_captured_by_value(stream):
    host = np.arange(100_000, dtype="int32")
    with stream.capture() as graph:
        x = stream.to_device(host)
    host[:] = 0
    for _ in range(2):
        x.fill(9)
        graph.launch()
        np.testing.assert_array_equal(x.to_numpy(), np.arange(100_000))


def test_the_first_allocation_of_a_process_may_be_inside_a_capture(python, is_real):
    result = python("""
        import dynacuda as dc
        from tests.safe.kernels import add
        stream = dc.Device(0).create_stream()
        with stream.capture() as graph:
            x = stream.zeros(64, "int32")
            add(x, x, 5)
        graph.launch()
        graph.launch()
        print(x.to_numpy()[0])
    """)
    assert (result.stdout, result.stderr) == (f"{5 * is_real}\n", "")


def test_garbage_dropped_during_a_capture_on_any_thread_does_no_harm(device, stream):
    def garbage():
        with device.create_stream() as other, other.capture() as graph:
            store(other.zeros(64, "int32"), 1)
        shared = stream.zeros(64, "int32")
        dc.compile(kernels.SOURCE)["store"](shared, 1, 64, total_threads=64, stream=device.default_stream)
        return [graph, shared, stream.record(), device.create_stream()]

    piles, x = [garbage(), garbage()], stream.zeros(4, "int32")
    with stream.capture() as graph:
        x.fill(1)
        thread = threading.Thread(target=lambda: (piles.pop(), gc.collect()))
        thread.start()
        thread.join()
        piles.pop()
        gc.collect()
    graph.launch()
    assert x.to_numpy().tolist() == [1] * 4


def test_releases_do_not_disturb_another_librarys_capture(device, stream):
    doomed = [stream.zeros(64, "int32"), stream.record(), device.create_stream()]
    store(doomed[0], 1, stream=doomed[2])
    with device.create_stream() as theirs, current(device.primary_context.handle):
        driver.checked.cuStreamBeginCapture(theirs.handle, driver.CU_STREAM_CAPTURE_MODE_GLOBAL)
        doomed.clear()
        gc.collect()
        driver.checked.cuGraphDestroy(driver.checked.cuStreamEndCapture(theirs.handle, dc.sys.OUT))


def test_inputs_that_are_deleted_stay_with_the_graph(stream):
    x, y = stream.to_device(np.arange(64, dtype="int32")), stream.zeros(64, "int32")
    with stream.capture() as graph:
        y.copy_from(x.copy())
    del x
    others = [stream.zeros(64, "int32") for _ in range(8)]
    graph.launch()
    np.testing.assert_array_equal(y.to_numpy(), np.arange(64))
    assert not any(other.to_numpy().any() for other in others)


def test_capturing_again_after_dropping_everything(stream):
    for value in range(1, 4):
        x = stream.zeros(64, "int32")
        with stream.capture() as graph:
            x.fill(value)
        graph.launch()
        del graph
        assert x.to_numpy()[0] == value
        del x


def test_an_exception_leaves_the_streams_usable(stream):
    x = stream.zeros(4, "int32")
    with pytest.raises(ZeroDivisionError), stream.capture() as graph:
        branch = stream.fork()
        x.fill(1, stream=branch)
        raise ZeroDivisionError
    assert graph.closed and not branch.is_capturing
    assert not x.to_numpy(stream=branch).any()


def test_an_exception_leaks_nothing(device, census):
    before = census()
    with pytest.raises(ZeroDivisionError), device.create_stream() as stream, stream.capture():
        store(stream.fork().zeros(64, "int32"), 1)
        raise ZeroDivisionError
    assert census() == before


def test_update_changes_arguments_without_capturing_again(stream, is_real, request):
    x, y, z = (stream.zeros(64, "int32") for _ in range(3))
    step = bound_add(x, y, 1)
    with stream.capture() as graph:
        step()
    graph.launch()
    add(x, x, 100, pause=SLOW // 4, stream=stream.fork())
    graph.update(step, x, z, 5, 32, 0, grid=1, block=32)
    graph.launch()
    if is_real:
        assert (y.to_numpy().tolist(), z.to_numpy().tolist()) == ([1] * 64, [105] * 32 + [0] * 32)
    else:
        last = request.getfixturevalue("fake").launches()[-1]
        assert (last.unpack("PPiii"), last.block) == ((x.ptr, z.ptr, 5, 32, 0), (32, 1, 1))
    with pytest.raises(TypeError, match="argument 2"):
        graph.update(step, x, stream.zeros(64, "f4"), 5, 32, 0)
    with pytest.raises(ValueError, match="not called while"):
        graph.update(bound_add(x, y, 1), x, y, 5, 32, 0)
    with pytest.raises(TypeError, match="cannot change 'cluster'"):
        graph.update(step, x, y, 5, 32, 0, cluster=1)


def test_update_refuses_to_make_branches_race(stream):
    x, y, spare = (stream.zeros(64, "int32") for _ in range(3))
    step = bound_add(x, x, 1)
    with stream.capture() as graph:
        store(y, 1, stream=stream.fork())
        step()
    for arguments in [(y, x), (x, y)]:
        with pytest.raises(ValueError, match="spans several streams"):
            graph.update(step, *arguments, 1, 64, 0)
    graph.update(step, x, spare, 1, 64, 0)
    graph.launch()


def test_a_captured_callback_runs_at_each_launch(stream):
    log = []
    with stream.capture() as graph:
        stream.add_callback(lambda: log.append(1))
    gc.collect()
    graph.launch()
    graph.launch()
    del graph
    stream.synchronize()
    assert log == [1, 1]


@pytest.mark.gpu
def test_conditional_nodes_skip_and_repeat(stream):
    remaining, flag = stream.zeros(1, "int32"), stream.zeros(1, "bool")
    total, extra = stream.zeros(64, "int32"), stream.zeros(64, "int32")
    with stream.capture() as graph:
        store(total, 100, stream=stream.fork())
        with stream.capture_while(remaining):
            add(total, total, 10)
            with stream.capture_if(flag):
                add(extra, extra)
            add(remaining, remaining, -1)
        add(total, total)
    for count, is_set, expected in [(0, True, (101, 0)), (3, False, (131, 0)), (5, True, (151, 5))]:
        remaining.fill(count)
        flag.fill(is_set)
        graph.launch()
        assert (total.to_numpy()[0], extra.to_numpy()[0]) == expected


@pytest.mark.any_driver
def test_a_callback_in_a_conditional_block_is_refused_and_the_capture_goes_on(stream):
    flag, log = stream.to_device(np.ones(1, "int32")), []
    with stream.capture() as graph:
        with stream.capture_if(flag):
            with pytest.raises(dc.CaptureError, match="a host callback is not possible inside capture_if"):
                stream.add_callback(lambda: log.append("inside"))
            flag.fill(2)
        stream.add_callback(lambda: log.append("after"))
    graph.launch()
    assert (flag.item(), log) == (2, ["after"])


@pytest.mark.gpu
def test_an_exception_in_a_conditional_block_leaves_the_stream_usable(stream):
    flag = stream.zeros(1, "int32")
    with pytest.raises(dc.Error, match="inside capture_if"), stream.capture(), stream.capture_if(flag):
        flag.fill(1)
        stream.fork()
    assert flag.to_numpy()[0] == 0


@pytest.mark.gpu
@pytest.mark.parametrize("forbidden", ["cuStreamSynchronize(handle)", "cuCtxSynchronize()"])
def test_a_spoilt_conditional_block_fails_the_capture_and_does_not_crash(python, forbidden):
    result = python(
        f"""
        import contextlib, pytest
        import dynacuda as dc
        from dynacuda.sys import driver

        stream = dc.Device(0).create_stream()
        flag = stream.zeros(1, "int32")
        for step in range(3):
            with pytest.raises(dc.CudaError, match="INVALIDATED"), stream.capture():
                with contextlib.suppress(dc.CudaError), stream.capture_if(flag):
                    flag.fill(0)
                    with stream.enqueue() as handle:
                        assert driver.{forbidden}
            with stream.capture() as graph, stream.capture_if(flag):
                flag.fill(step)
            flag.fill(1)
            graph.launch()
            stream.device.synchronize()
            assert flag.to_numpy() == step
        """,
        env={"MALLOC_PERTURB_": 165},  # Freed memory is overwritten, so that using it crashes.
    )
    assert result.returncode == 0, result.stderr


def test_a_condition_is_one_integer_inside_a_capture(stream):
    with pytest.raises(TypeError, match="one integer or bool"):
        stream.capture_if(stream.zeros(2, "int32")).__enter__()
    with pytest.raises(dc.Error, match="only inside"):
        stream.capture_if(stream.zeros(1, "int32")).__enter__()


def test_update_keeps_the_declared_arrays_that_it_is_not_given_anew(fake, device, stream):
    x, read, written, spare = (stream.zeros(64, "int32") for _ in range(4))
    step = kernels.program()["store"].bind(x, 1, 64, grid=1, block=64, reads=[read], writes=[written])
    with stream.capture() as graph:
        step()

    def is_ordered_behind(array):
        array.fill(1, stream=device.default_stream)
        fake.clear_calls()
        graph.launch()
        return "cuStreamWaitEvent" in fake.call_log()

    graph.update(step, x, 2, 64)
    assert [is_ordered_behind(array) for array in (read, written, spare)] == [True, True, False]
    graph.update(step, x, 3, 64, writes=[spare])
    assert [is_ordered_behind(array) for array in (read, written, spare)] == [True, False, True]


def test_a_stream_outside_the_capture_cannot_upload_to_what_it_will_write(device, stream):
    with device.create_stream() as other:
        x = other.zeros(64, "int32")
        with stream.capture():
            store(x, 1, stream=stream)
            with pytest.raises(dc.Error, match=r"other\.wait\(stream\)"):
                x.copy_from(np.ones(64, "int32"))


def test_another_librarys_capture_never_records_a_temporary(device):
    handle = raw_stream(device)
    with dc.Stream.unsafe_from_handle(handle, device) as theirs:
        x = theirs.zeros(64, "int32")
        uses = [
            lambda: x.copy_from(np.ones(64, "int32")),
            lambda: x.view("u1")[:70].view("V35").fill(np.void(bytes(range(35)))),  # Too long for the kernel.
            lambda: x[1:].copy_from(x[:-1]),
        ]
        for use in uses:
            use()  # Leaves its temporary in a free list.
        with current(device.primary_context.handle):
            driver.checked.cuStreamBeginCapture(handle, driver.CU_STREAM_CAPTURE_MODE_GLOBAL)
            try:
                for use in uses:
                    with pytest.raises(dc.Error, match="another library is capturing"):
                        use()
                x.fill(1)
                x[::2].fill(1)
            finally:
                driver.checked.cuGraphDestroy(driver.checked.cuStreamEndCapture(handle, dc.sys.OUT))
    destroy(device, handle)


def test_joining_a_capture_inside_its_enqueue_block_is_an_error_and_no_hang(device, stream):
    with device.create_stream() as other, stream.capture():
        event = stream.record()
        with stream.enqueue(), pytest.raises(dc.Error, match="`enqueue` block"):
            other.wait(event)
