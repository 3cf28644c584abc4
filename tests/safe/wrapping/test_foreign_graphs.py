"""Library calls on a stream that another library is capturing."""

import contextlib
import gc

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import blas, dnn, fft, random, solver, sparse
from dynacuda.safe._core import _foreign_graphs
from dynacuda.safe._wrapping import _operation
from dynacuda.sys import OUT, driver
from tests import libraries
from tests.safe.test_library_streams import _stand_ins  # noqa: F401

pytestmark = pytest.mark.stand_in
only_exposed = pytest.mark.parametrize("theirs", ["exposed"], indirect=True)
only_borrowed = pytest.mark.parametrize("theirs", ["borrowed"], indirect=True)


@pytest.fixture(params=["borrowed", "exposed"])
def theirs(request, device):
    """A stream that another library can capture."""
    libraries.install("cublas", "cublaslt", "cusolver", "cusparse")
    if request.param == "exposed":
        with device.create_stream() as stream:
            yield stream
    else:
        with device.default_stream.enqueue():
            handle = driver.checked.cuStreamCreate(OUT, driver.CU_STREAM_NON_BLOCKING)
        with dc.Stream.unsafe_from_handle(handle, device) as stream:
            yield stream
        driver.checked.cuStreamDestroy(handle)
    _foreign_graphs._kept.clear()


@contextlib.contextmanager
def captured(stream):
    """Raises at the end if the capture was spoilt."""
    calls, handle = driver.checked, stream.handle
    libraries.clear_calls()
    calls.cuStreamBeginCapture(handle, driver.CU_STREAM_CAPTURE_MODE_GLOBAL)
    try:
        yield
    finally:
        graph = calls.cuStreamEndCapture(handle, OUT)
        with stream.enqueue():
            calls.cuGraphDestroy(graph)


def warm_and_capture(stream, call):
    for _ in range(3):
        call()
    with captured(stream):
        call()


def arguments_of(function):
    return [arguments for name, arguments in libraries.calls() if name == function][-1]


def is_given_out(stream, address, nbytes):
    arrays = [stream.empty(nbytes, "uint8") for _ in range(8)]
    return address in [array.ptr for array in arrays]


def test_a_convolutions_workspace_outlives_a_larger_one(theirs, monkeypatch):
    x, w, y = (theirs.zeros(shape, "float32") for shape in [(1, 2, 4, 4), (2, 2, 3, 3), (1, 2, 2, 2)])
    warm_and_capture(theirs, lambda: dnn.convolution(x, w, out=y))
    address = dnn._engines.cache_of(theirs)[dnn._convolution._workspace].ptr
    monkeypatch.setattr(dnn._backend, "read", lambda _, name, *rest: () if "NOTE" in name else (1 << 20,))
    dnn.convolution(x.broadcast_to((64, 2, 4, 4)), w)
    gc.collect()
    assert not is_given_out(theirs, address, 512)


def test_an_fft_plan_outlives_its_place_in_the_cache(theirs, census, monkeypatch):
    monkeypatch.setattr(fft._engine.Engine, "workspace_size", property(lambda _: 0, lambda *_: None))
    x, y = theirs.zeros(64, "complex64"), theirs.zeros(64, "complex64")
    warm_and_capture(theirs, lambda: fft.fft(x, out=y))
    plan = arguments_of("cufftXtExec")[0]
    for n in range(1, 35):
        fft.fft(x, n=n)
    census()
    destroyed = [arguments[0] for name, arguments in libraries.calls() if name == "cufftDestroy"]
    assert destroyed and plan not in destroyed


def test_a_sparse_buffer_outlives_its_routine(theirs, monkeypatch):
    a = sparse.Matrix.from_coo(np.ones(1, "float32"), [0], [0], (4, 4), stream=theirs)
    x, y = theirs.zeros(4, "float32"), theirs.zeros(4, "float32")
    warm_and_capture(theirs, lambda: sparse.matmul(a, x, out=y))
    address = arguments_of("cusparseSpMV")[-1]
    monkeypatch.setattr(_operation, "CACHED_ROUTINES", 1)
    sparse.matmul(a, x, out=y, beta=1)
    gc.collect()
    assert not is_given_out(theirs, address, 256)


def test_a_handle_and_its_workspace_outlive_the_stream(theirs, census):
    x, y = theirs.zeros(4, "float32"), theirs.zeros(4, "float32")
    census()
    warm_and_capture(theirs, lambda: blas.axpy(x, y))
    before = libraries.live()["cublasCreate"]
    theirs.close()
    census()
    assert libraries.live()["cublasCreate"] == before


@only_exposed
@pytest.mark.parametrize("source", [np.s_[:4], np.s_[2:6]], ids=["staged", "overlapping"])
def test_a_temporary_is_not_given_to_another_array(theirs, source):
    flat = theirs.zeros(8, "float32")
    x, y = (
        (flat[source], flat[:4])
        if source.start
        else (flat[source].reshape(2, 2).T, theirs.zeros((2, 2), "f4"))
    )
    warm_and_capture(theirs, lambda: blas.axpy(x, y))
    address = arguments_of("cublasSaxpy")[3]
    assert not flat.ptr <= address < flat.ptr + flat.nbytes
    assert not is_given_out(theirs, address, 16)


def test_nothing_is_kept_without_a_capture(theirs):
    x = theirs.zeros(4, "float32")
    assert theirs.handle
    for _ in range(3):
        blas.axpy(x[::-1], x)
    assert not _foreign_graphs._kept


def test_a_warm_call_asks_nothing_on_a_stream_that_nobody_can_capture(fake, device, stream, theirs):
    for on in (stream, dc.Stream.unsafe_from_handle(0, device)):
        x, y = on.zeros(4, "float32"), on.zeros(4, "float32")
        for _ in range(3):
            fake.clear_calls()
            blas.axpy(x, y)
        assert "cuStreamIsCapturing" not in fake.calls()


@only_exposed
@pytest.mark.parametrize("warmth", [0, 2])
def test_what_waits_is_refused_before_it_is_captured(theirs, warmth):
    a = theirs.zeros((4, 4), "float32")
    for function in (solver.eigh, solver.inv):
        for _ in range(warmth):
            function(a)
        with captured(theirs), pytest.raises(dc.UnsupportedError, match="outside the capture"):
            function(a)


def test_grouped_products_are_captured_one_by_one(theirs):
    a, *out = (theirs.zeros((4, 4), "float32") for _ in range(3))
    blas.matmul(a, a, alpha=1.0, beta=0.0, out=out[0])
    with captured(theirs):
        blas.grouped_matmul([a, a], [a, a], out=out)
    assert libraries.called().count("cublasLtMatmul") == 2


def test_nothing_is_timed(theirs):
    x, y = theirs.zeros((1, 1, 4, 4), "float32"), theirs.zeros((1, 1, 1, 1), "float32")
    dnn.convolution(x, x, out=y)
    with captured(theirs):
        dnn.convolution(x, x, out=y, autotune=True)
        with pytest.raises(dc.CaptureError, match="autotuning"):
            blas.MatmulPlan(x, x)
    assert libraries.called().count("cudnnBackendExecute") == 1


@pytest.mark.parametrize("warmth", [0, 2])
@pytest.mark.parametrize(
    ("kind", "method", "dtype", "words"),
    [
        ("sobol32", "uniform", "float32", "same sobol32 numbers"),
        ("mt19937", "uniform", "float32", "same mt19937 numbers"),
        ("xorwow", "poisson", "uint32", "poisson"),
        ("philox", "poisson", "uint32", "poisson"),
    ],
)
def test_a_draw_that_would_repeat_is_refused(theirs, warmth, kind, method, dtype, words):
    draw, out = getattr(random.Generator(kind=kind, stream=theirs), method), theirs.zeros(8, dtype)
    for _ in range(warmth):
        draw(8, out=out)
    with captured(theirs), pytest.raises(dc.UnsupportedError, match=words):
        draw(8, out=out)
    assert not [name for name in libraries.called() if "Generate" in name]
    draw(8, out=out)


@pytest.mark.parametrize(
    ("kind", "before", "is_spare"),
    [("philox", 8, False), ("philox", 3, True), ("mtgp32", 8, True), ("xorwow", 3, False)],
)
def test_the_spare_draws_where_the_generator_would_repeat(theirs, kind, before, is_spare):
    generator, out = random.Generator(kind=kind), theirs.zeros(8, "float32")
    assert theirs.handle
    generator.uniform(before, out=out[:before])
    warm_and_capture(theirs, lambda: generator.uniform(8, out=out))
    assert (arguments_of("curandGenerateUniform")[0] != generator.handle) == is_spare


def test_a_philox_in_a_graph_rounds_its_later_draws_up(theirs):
    generator, out = random.Generator(stream=theirs), theirs.zeros(8, "float32")
    warm_and_capture(theirs, lambda: generator.uniform(8, out=out))
    generator.uniform(3)
    assert arguments_of("curandGenerateUniform")[2] == 4


@only_exposed
@pytest.mark.parametrize("kind", ["philox", "mtgp32"])
def test_a_ragged_draw_is_rounded_up(theirs, kind):
    generator = random.Generator(kind=kind, stream=theirs)
    warm_and_capture(theirs, lambda: generator.uniform(3))
    assert arguments_of("curandGenerateUniform")[2] == 4


@only_borrowed
@pytest.mark.parametrize("kind", ["philox", "mtgp32"])
def test_a_ragged_draw_is_refused_where_nothing_can_be_allocated(theirs, kind):
    generator, out = random.Generator(kind=kind, stream=theirs), theirs.zeros(3, "float32")
    with pytest.raises(dc.CaptureError, match="draw a multiple of 4"):
        warm_and_capture(theirs, lambda: generator.uniform(3, out=out))


@only_exposed
def test_the_temporary_of_an_overlapping_copy_is_not_given_out(theirs):
    x = theirs.zeros(1024, "int32")
    address = theirs.empty(1023, "int32").ptr  # The next array of that size gets it again.
    warm_and_capture(theirs, lambda: x[1:].copy_from(x[:-1]))
    gc.collect()
    assert not is_given_out(theirs, address, 4092)
