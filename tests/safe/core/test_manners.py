"""dynacuda's objects behave as Python's own do in classes, `with` blocks, `repr` and warnings."""

import contextlib
import gc
import warnings

import pytest

import dynacuda as dc
from dynacuda.safe import blas, fft, memory
from tests.safe import kernels
from tests.safe.core.calls import LENGTH, ONE_BLOCK, Scene, captured, in_thread

pytestmark = pytest.mark.any_driver


@pytest.mark.parametrize("how", ["close", "drop", "drop after use"])
def test_a_release_that_fails_gives_one_warning(device, stream, how):
    released = []

    def release(handle):
        released.append(handle)
        raise NameError("a typo in the release function")

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        handle = dc.Handle(5, release, device=device)
        if how == "close":
            handle.close()
        elif how == "drop after use":
            with stream.enqueue(writes=[handle]):
                pass
        del handle
        for _ in range(4):
            device.trim()
    assert released == [5]
    assert [each.category for each in caught] == [RuntimeWarning]
    assert "a typo in the release function" in str(caught[0].message)


def test_a_release_that_the_driver_keeps_refusing_gives_one_warning(fake, python):
    result = python(
        f"""
        import warnings
        import dynacuda as dc
        from dynacuda.safe import memory
        from tests.driver.control import Fake

        array = memory.pinned(4, "int32")
        Fake({fake.path!r}).fail("cuMemFreeHost", times=100)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            array.close()
            for _ in range(8):
                dc.Device(0).trim()
        print([(each.category.__name__, "cuMemFreeHost" in str(each.message)) for each in caught])
        """
    )
    assert result.stdout == "[('RuntimeWarning', True)]\n", result.stderr


def test_releases_go_on_after_one_fails_with_warnings_as_errors(device, monkeypatch):
    released = []
    monkeypatch.setattr("sys.unraisablehook", lambda info: None)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with contextlib.suppress(RuntimeWarning):
            dc.Handle(0, (1).__truediv__, device=device).close()
            device.trim()
        dc.Handle(2, released.append, device=device).close()
        device.trim()
    assert released == [2]


@pytest.mark.filterwarnings("error")
def test_a_kernel_is_a_plain_class_attribute(stream):
    class Layer:
        store = kernels.program()["store"]

    assert Layer().store is Layer.store is vars(Layer)["store"]
    Layer().store(stream.empty(LENGTH, "int32"), 7, LENGTH, **ONE_BLOCK)


KEYS = ["cublas", "cublaslt", "cublas workspace", "matmul products", "matmul repeats", "cufft plans"]


def use_libraries(stream):
    a = stream.zeros((4, 4), "float32")
    for call in (lambda: blas.asum(a[0]), lambda: blas.matmul(a, a), lambda: fft.rfft(a)):
        for _ in range(2):
            with contextlib.suppress(dc.Error):  # The libraries cannot start on the test driver.
                call()


def test_the_users_cached_values_are_not_taken_for_dynacudas(stream):
    values = {key: stream.cached(key, object) for key in KEYS}
    use_libraries(stream)
    assert {key: stream.cached(key, object) for key in KEYS} == values


def test_dynacudas_cached_values_are_not_given_to_the_user(stream):
    use_libraries(stream)
    assert [stream.cached(key, lambda: "mine") for key in KEYS] == ["mine"] * len(KEYS)


def handles(s):
    return [
        *(s.stream, s.other, s.device.legacy_stream, s.device.per_thread_stream, s.x, s.x[::2]),
        *(s.stream.record(), *captured(s), s.store, kernels.program(), s.device, s.device.primary_context),
        *(dc.Handle(1, None, device=s.device), memory.Pool(), memory.pinned(4, "int32")),
        dc.load_program(kernels.program().cubin),
    ]


def test_repr_makes_no_driver_call(fake):
    s = Scene()
    repr(s.device)  # Its name is asked for once.
    everything = handles(s)
    for each in everything:
        fake.clear_calls()
        assert type(each).__name__ in repr(each)
        assert not fake.calls(), each


def test_repr_changes_no_later_call(fake):
    def calls(look):
        s = Scene()
        step = s.store.bind(s.y, 7, LENGTH, **ONE_BLOCK)
        for each in (s.stream, s.other, s.x, s.y, step):
            look(each)
        gc.collect()  # Else earlier tests' garbage could be released among the counted calls.
        s.device.trim()
        fake.clear_calls()
        for _ in range(300):
            step()
        s.y.copy_from(s.x, stream=s.other)
        s.x.close()
        s.stream.empty(LENGTH, "int32")
        s.y.to_numpy()
        return fake.calls()

    calls(id)
    assert calls(repr) == calls(id)


def test_repr_works_in_any_state(device):
    s = Scene()
    with s.stream.capture() as graph, s.stream.enqueue():
        assert "Graph" in repr(graph)
        assert "Stream" in repr(s.stream)
        assert "Array" in in_thread(lambda: repr(s.x)).result(10)
    for each in (graph, s.x, s.stream):
        each.close()
        assert "closed" in repr(each)


@pytest.mark.parametrize("fails", [False, True])
def test_blocks_work_through_an_exit_stack(device, fails):
    with contextlib.suppress(KeyError), contextlib.ExitStack() as outer:
        stream = outer.enter_context(device.create_stream())
        x = outer.enter_context(stream.zeros(1, "int32"))
        with contextlib.suppress(KeyError), contextlib.ExitStack() as inner:
            graph = inner.enter_context(stream.capture())
            x.fill(1)
            inner.enter_context(stream.capture_if(x))
            x.fill(2)
            assert inner.enter_context(stream.enqueue(writes=[x])) > 0
            if fails:
                raise KeyError
        assert (graph.closed, stream.is_capturing) == (fails, False)
        if not fails:
            graph.launch()
        assert in_thread(x.to_numpy).result(10) == (0 if fails else 2)
    assert stream.closed
    assert x.closed


def test_a_block_does_nothing_until_it_is_entered(stream):
    x = stream.zeros(1, "int32")
    blocks = [stream.capture(), stream.enqueue(writes=[x])]
    assert not stream.is_capturing
    assert in_thread(x.to_numpy).result(10) == 0
    for block in blocks:
        with block:
            pass


def test_an_enqueue_block_orders_its_arrays_each_time_it_is_entered(fake, device, stream):
    x, other = stream.zeros(4, "int32"), device.create_stream()
    block = stream.enqueue(writes=[x])
    for _ in range(3):
        x.fill(1, stream=other)
        with block as handle:
            fake.access(x.ptr, x.nbytes, write=True, stream=handle)
    assert fake.violations() == []


def test_a_block_never_swallows_an_exception(stream):
    x = stream.zeros(1, "int32")
    for exception in (ValueError, StopIteration, KeyboardInterrupt, GeneratorExit):
        with pytest.raises(exception), stream.capture(), stream.capture_if(x), stream.enqueue():
            raise exception
        assert x.to_numpy() == 0
