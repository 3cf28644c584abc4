"""The algebra wrappers' ordering, caching and cleanup, on the test driver with stand-in libraries."""

import contextlib
import gc
import sys
import types

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import blas, solver, sparse
from dynacuda.safe._wrapping import _operation
from dynacuda.sys import OUT, cublas, cublaslt, cusolver, driver
from tests import libraries
from tests.project.test_loops import stray_jumps
from tests.safe.strided import in_threads, require_library

pytestmark = pytest.mark.stand_in

# Each gets the arrays of `operands`, and `stream=`. Beside it stands the C function that does the work.
OPERATIONS = {
    "matmul": (lambda o, **on: blas.matmul(o.a, o.a, **on), "cublasLtMatmul"),
    "long matmul": (lambda o, **on: blas.matmul(o.long, o.long, out=o.y[0], **on), "cublasLtMatmul"),
    "fused": (
        lambda o, **on: blas.matmul(o.a[::-1], o.a, bias=o.x, activation="relu", **on),
        "cublasLtMatmul",
    ),
    "fp8": (
        lambda o, **on: blas.matmul(
            o.fp8, o.fp8.T, scale_a=o.x[0], scale_out=o.x[1], dtype=o.fp8.dtype, **on
        ),
        "cublasLtMatmul",
    ),
    "plan": (lambda o, **on: o.plan(o.a, o.a, **on), "cublasLtMatmul"),
    "dot": (lambda o, **on: blas.dot(o.x, o.x, **on), "cublasSdot"),
    "axpy": (lambda o, **on: blas.axpy(o.x, o.y, alpha=2.5, **on), "cublasSaxpy"),
    "trsm": (lambda o, **on: blas.trsm(o.a, o.y, out=o.y, **on), "cublasStrsm"),
    "trsm batch": (lambda o, **on: blas.trsm(o.batch, o.x, **on), "cublasStrsmBatched"),
    "solve": (lambda o, **on: solver.solve(o.a, o.x, check=False, out=o.y, **on), "cusolverDnXgetrs"),
    "inv batch": (lambda o, **on: solver.inv(o.batch, check=False, **on), "cublasSgetrsBatched"),
    "lu": (lambda o, **on: o.lu.solve(o.x, **on), "cusolverDnXgetrs"),
    "cholesky": (lambda o, **on: solver.cholesky(o.batch, check=False, **on), "cusolverDnSpotrfBatched"),
    "cholesky_solve": (lambda o, **on: solver.cholesky_solve(o.a, o.x, **on), "cublasStrsm"),
    "qr": (lambda o, **on: solver.qr(o.batch, **on), "cusolverDnSorgqr"),
    "spmv": (lambda o, **on: sparse.matmul(o.matrix, o.x, beta=1, out=o.y, **on), "cusparseSpMV"),
    "spmm": (lambda o, **on: sparse.matmul(o.matrix, o.a, transpose=True, **on), "cusparseSpMM"),
    "svd": (lambda o, **on: solver.svd(o.batch, **on), "cusolverDnSgesvdjBatched"),
    "eigh": (lambda o, **on: solver.eigh(o.a, **on), "cusolverDnXsyevd"),
    "lstsq": (lambda o, **on: solver.lstsq(o.a, o.x, **on), "cublasSgemmStridedBatched"),
    "sorted": (
        lambda o, **on: sparse.matmul(o.matrix, o.x, transpose=True, deterministic=True, **on),
        "cusparseSpMV",
    ),
    "grouped": (
        lambda o, **on: blas.grouped_matmul([o.a] * 2, [o.a] * 2, **on),
        "cublasGemmGroupedBatchedEx",
    ),
}
NOT_CAPTURED = ("svd", "eigh", "lstsq", "sorted", "grouped")
each_operation = pytest.mark.parametrize("name", OPERATIONS)


@pytest.fixture(autouse=True)
def _stand_ins(fake):
    libraries.install("cublas", "cublaslt", "cusolver", "cusparse")


def operands(stream):
    shapes = {"a": (4, 4), "batch": (3, 4, 4), "x": 4, "y": 4, "long": 1000}
    o = types.SimpleNamespace(**{name: stream.zeros(shape, "float32") for name, shape in shapes.items()})
    o.fp8, o.lu = stream.zeros((16, 16), "float8_e4m3fn"), solver.lu(o.a)
    o.matrix = sparse.Matrix.from_csr(np.ones(2, "float32"), [1, 3], [0, 1, 1, 2, 2], (4, 4), stream=stream)
    o.plan = blas.MatmulPlan(o.a, o.a)
    return o


def overwrite(o):
    for array in (o.a, o.batch, o.x, o.y, o.long, o.fp8, o.lu.factors, o.matrix.values):
        array.fill(0)


@each_operation
def test_work_on_another_stream_is_ordered_both_ways(fake, device, stream, name):
    o, other, (call, function) = operands(stream), device.create_stream(), OPERATIONS[name]
    for _ in range(3):
        overwrite(o)
        libraries.clear_calls()
        results = call(o, stream=other)
        assert function in libraries.called()
        for result in results if isinstance(results, tuple | list) else [results]:
            result.copy(stream=stream)
    assert not fake.violations()
    assert (fake.context_depth(), fake.capture_mode()) == (0, 0)


def test_the_stand_ins_show_a_missing_wait(fake, device, stream, monkeypatch):
    x, other = stream.zeros(4, "float32"), device.create_stream()
    ordered = _operation.Work
    monkeypatch.setattr(_operation, "Work", lambda queue, reads, writes, keep: ordered(queue, (), writes))
    blas.nrm2(x, stream=other)
    device.synchronize()
    assert "foreign work is not ordered" in fake.violations(clear=True)[0]


@each_operation
def test_a_repeated_call_makes_nothing_and_queues_the_same_work(fake, stream, name):
    o, runs = operands(stream), []
    for _ in range(3):
        libraries.clear_calls()
        fake.clear_launches()
        OPERATIONS[name][0](o)
        runs.append((libraries.called(), [(each.name, each.grid, each.block) for each in fake.launches()]))
    (cold, cold_kernels), (warm, warm_kernels), _ = runs
    assert runs[1] == runs[2] and warm_kernels == cold_kernels
    assert not [
        call for call in warm if any(word in call for word in ("Create", "Size", "Heuristic", "Stream"))
    ]
    assert [call for call in cold if call in warm][-len(warm) :] == warm


def test_a_repeated_product_is_one_library_call_on_the_given_arrays(fake, stream):
    first, second = ([stream.empty((32, 32), "float32") for _ in range(3)] for _ in range(2))
    blas.matmul(*first[:2], out=first[2])
    libraries.clear_calls()
    fake.clear_calls()
    a, b, out = second
    assert blas.matmul(a, b, out=out) is out
    ((name, arguments),) = libraries.calls()
    assert set(fake.calls()) <= {"cuCtxPushCurrent", "cuCtxPopCurrent", "cuCtxGetCurrent"}
    assert [name, *(arguments[i] for i in (3, 5, 10, 15))] == [
        "cublasLtMatmul",
        b.ptr,
        a.ptr,
        out.ptr,
        stream.handle,
    ]


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize(
    ("start", "is_copied"), [(0, False), (1, True), (64, True), (127, True), (128, False)]
)
def test_an_input_is_copied_exactly_when_out_overlaps_it(stream, is_warm, start, is_copied):
    flat, other = stream.empty(192, "float32"), stream.empty(192, "float32")
    x, y = flat[64:128], flat[start : start + 64]
    if is_warm:
        blas.axpy(other[64:128], y)
    blas.axpy(x, y)
    _, arguments = libraries.calls()[-1]
    assert (arguments[3] != x.ptr, arguments[5]) == (is_copied, y.ptr)


def test_an_input_behind_a_descriptor_is_copied_if_out_overlaps_it(stream):
    o = operands(stream)
    sparse.matmul(o.matrix, o.x, out=o.x)
    source, target = (arguments[1] for name, arguments in libraries.calls()[-3:-1])
    assert source != target == o.x.ptr


def test_a_warm_call_checks_what_a_cold_one_does(stream):
    x, y, elsewhere = stream.zeros(4, "float32"), stream.zeros(4, "float32"), dc.Device(1).default_stream
    for _ in range(2):
        blas.axpy(x, y, alpha=2)
        with pytest.raises(TypeError, match="alpha must be a real number"):
            blas.axpy(x, y, alpha=2j)
        with pytest.raises(ValueError, match="y is read-only"):
            blas.axpy(x, y.broadcast_to(4), alpha=2)
        with pytest.raises(ValueError, match="y is on device 1"):
            blas.axpy(x, elsewhere.empty(4, "float32"), alpha=2)
    solver.eigh(a := x.reshape(2, 2))
    with stream.capture(), pytest.raises(dc.UnsupportedError, match="outside the capture"):
        solver.eigh(a)


@pytest.fixture
def theirs(device):
    """A stream of another library's."""
    with device.default_stream.enqueue():
        handle = driver.checked.cuStreamCreate(OUT, driver.CU_STREAM_NON_BLOCKING)
    with dc.Stream.unsafe_from_handle(handle, device) as stream:
        yield stream
    driver.checked.cuStreamDestroy(handle)


@pytest.mark.parametrize("ordinal", [0, 1])
def test_a_warm_call_pushes_its_context_only_over_another(fake, theirs, ordinal):
    x, context = theirs.zeros(4, "float32"), dc.Device(ordinal).primary_context.handle
    blas.asum(x), blas.asum(x)
    driver.checked.cuCtxPushCurrent(context)
    fake.clear_calls()
    blas.asum(x)
    assert ("cuCtxPushCurrent" in fake.calls()) == (ordinal != 0)
    assert (driver.checked.cuCtxPopCurrent(OUT), fake.context_depth()) == (context, 0)


def test_a_warm_call_allocates_nothing_in_another_librarys_capture(device, theirs):
    x = theirs.zeros(4, "float32")
    for _ in range(3):
        blas.asum(x)
    driver.checked.cuStreamBeginCapture(theirs.handle, driver.CU_STREAM_CAPTURE_MODE_GLOBAL)
    with pytest.raises(dc.CaptureError, match="allocating memory"):
        blas.asum(x)
    with device.default_stream.enqueue():
        driver.checked.cuGraphDestroy(driver.checked.cuStreamEndCapture(theirs.handle, OUT))
    assert blas.asum(x).shape == ()


def test_a_capture_that_begins_during_a_warm_call_leaves_the_context_as_it_was(
    fake, device, stream, monkeypatch
):
    x, reuse, begins = stream.zeros(4, "float32"), _operation.reuse, []
    monkeypatch.setitem(
        _operation._SHARED, "reuse", lambda *given: (reuse(*given), [begin() for begin in begins])[0]
    )
    for _ in range(3):
        blas.asum(x)
    with contextlib.ExitStack() as stack:
        driver.checked.cuCtxPushCurrent(device.primary_context.handle)
        stack.callback(driver.checked.cuCtxPopCurrent, OUT)
        begins.append(lambda: stack.enter_context(stream.capture()))
        blas.asum(x)
        assert (stream.is_capturing, fake.context_depth()) == (True, 1)
    assert not fake.violations()


@pytest.mark.skipif(sys.version_info < (3, 13), reason="this Python runs handlers after the jump")
def test_a_loop_over_a_batch_goes_round_inside_the_block_that_unlocks(stream, monkeypatch):
    sources, compiled = [], _operation._compiled
    monkeypatch.setattr(_operation, "_compiled", lambda *given: sources.append(given[0]) or compiled(*given))
    solver.qr(stream.zeros((3, 4, 4), "float32"))
    (source,) = sources
    assert "for i0 in" in source and not list(stray_jumps(source))


def test_each_call_has_its_pointer_mode_whatever_came_before(stream):
    o, host, device = operands(stream), cublas.CUBLAS_POINTER_MODE_HOST, cublas.CUBLAS_POINTER_MODE_DEVICE
    libraries.clear_calls()
    for name in ("dot", "dot", "axpy", "axpy", "dot", "grouped", "dot"):
        OPERATIONS[name][0](o)
    modes = [arguments[1] % 2**32 for name, arguments in libraries.calls() if name == "cublasSetPointerMode"]
    assert modes == [device, host, device, host, device]


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_graph_keeps_what_its_calls_use(fake, census, device, is_warm):
    with device.create_stream() as stream:
        o = operands(stream)
        calls = [call for name, (call, _) in OPERATIONS.items() if name not in NOT_CAPTURED]
        for call in calls * is_warm:
            call(o)
        libraries.clear_calls()
        with stream.capture() as graph:
            for call in calls:
                call(o)
        streams = {arguments[1] for name, arguments in libraries.calls() if name == "cublasSetStream"}
        assert streams <= {stream.handle}
    del o
    census()
    assert libraries.live()["cusparseCreateCsr"]
    graph.launch()
    assert not fake.violations()


@pytest.mark.parametrize("is_closed", [False, True], ids=["dropped", "closed"])
def test_everything_is_released_with_the_stream(census, device, is_closed):
    def use():
        stream = device.create_stream()
        o = operands(stream)
        for call, _ in OPERATIONS.values():
            call(o)
        assert libraries.live()["cublasCreate"]
        if is_closed:
            stream.close()

    use()  # The built-in kernels stay.
    before, objects = census(), libraries.live()
    use()
    assert (census(), libraries.live()) == (before, objects)


def test_a_sparse_matrix_takes_its_plans_along_at_once(fake, stream):
    o = operands(stream)
    sparse.matmul(o.matrix, o.x)
    before = libraries.live()["cusparseCreateCsr"]
    gc.disable()
    try:
        o.matrix.close()
        for _ in range(2):
            stream.synchronize()
    finally:
        gc.enable()
    assert libraries.live()["cusparseCreateCsr"] == before - 1


def test_ever_new_shapes_keep_few_descriptors(census, stream, monkeypatch):
    monkeypatch.setattr(_operation, "CACHED_ROUTINES", 4)
    x, before = stream.zeros(64, "float32"), libraries.live()["cublasLtMatmulDescCreate"]
    for length in range(1, 31):
        blas.matmul(x[:length], x[:length])
    census()
    assert libraries.live()["cublasLtMatmulDescCreate"] - before <= 4


@pytest.mark.parametrize("is_warm", [False, True])
def test_only_the_step_that_lacked_memory_is_repeated(stream, is_warm):
    o = operands(stream)
    for _ in range(is_warm):
        solver.solve(o.batch, o.x)
    libraries.clear_calls()
    libraries.fail(cublas, "cublasSgetrsBatched", "CUBLAS_STATUS_ALLOC_FAILED", times=2)
    solver.solve(o.batch, o.x)
    assert [libraries.called().count(f"cublasSgetr{end}Batched") for end in "fs"] == [1, 3]


@pytest.mark.parametrize("function", ["Create", "MatrixLayoutCreate", "MatmulAlgoGetHeuristic", "Matmul"])
def test_a_failure_is_raised_and_leaks_nothing(census, device, function):
    before = census(), libraries.live()
    with device.create_stream() as stream, stream.zeros((4, 4), "float32") as a:
        libraries.fail(cublaslt, f"cublasLt{function}", "CUBLAS_STATUS_INVALID_VALUE")
        with pytest.raises(dc.CudaError, match=f"cublasLt{function} failed with CUBLAS_STATUS_INVALID_VALUE"):
            blas.matmul(a, a)
        assert blas.matmul(a, a).shape == (4, 4)
    assert (census(), libraries.live()) == before


def test_threads_share_arrays_plans_and_a_stream(fake, device, stream):
    o = operands(stream)

    def work(index):
        on = stream if index < 2 else device.create_stream()
        for call, _ in [*OPERATIONS.values()] * 2:
            call(o, stream=on)

    in_threads(work)
    assert not fake.violations()


def test_a_size_that_cusolver_refuses_is_a_value_error(stream):
    libraries.fail(cusolver, "cusolverDnXsyevd_bufferSize", "CUSOLVER_STATUS_INVALID_VALUE")
    with pytest.raises(ValueError, match="too large for the Xsyevd"):
        solver.eigh(stream.zeros((4, 4), "float32"))


def test_old_releases_are_refused_with_the_cause(stream, monkeypatch):
    libraries.install("cublas", "cublaslt", "cusolver", release="12.9")
    with pytest.raises(dc.UnsupportedError, match=r"before CUDA 13.*at most 32,768 rows"):
        solver.eigvalsh(stream.empty((), "float32").broadcast_to((32769, 32769)))
    a, context = stream.zeros((4, 4), "float32"), stream._live().queue.context
    monkeypatch.setattr(context, "green", 1)  # The test driver makes no green context.
    monkeypatch.setattr(context, "sm_count", 16)
    with pytest.raises(dc.UnsupportedError, match="can hang in a green context"):
        solver.solve(a, a)
    for call in (blas.matmul, blas.trsm):
        with pytest.warns(RuntimeWarning, match=r"green context only from CUDA 13\.3"):
            call(a, a)
    assert [arguments[1] % 2**32 for name, arguments in libraries.calls() if "SmCount" in name][-1] == 16


@pytest.mark.parametrize("release", ["11.4", "11.8", "12.0"])
def test_the_oldest_releases_have_the_calls_that_are_made(stream, release):
    libraries.install("cublas", "cublaslt", "cusolver", "cusparse", release=release)
    o = operands(stream)
    for name, (call, function) in OPERATIONS.items():
        if name != "grouped" and (name, release) != ("fp8", "11.4"):
            libraries.clear_calls()
            call(o)
            assert function in libraries.called()


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_kernels_around_the_calls_assemble(stream, dtype):
    require_library("nvjitlink")
    builtins = stream._live().queue.context.builtins
    builtins.clear()
    a = stream.zeros((2, 4, 4), dtype)
    half, matrix = (
        stream.zeros((4, 4), "float16"),
        sparse.Matrix.from_coo(np.ones(1, dtype), [0], [0], (4, 4)),
    )
    (
        blas.nrm2(a),
        solver.inv(a),
        solver.cholesky(a),
        solver.qr(a),
        solver.lstsq(a, a),
        blas.axpy(a, a, alpha=0),
    )
    sparse.matmul(matrix, a[0])
    sparse.matmul(matrix, a[0], transpose=True, deterministic=True)
    for activation in ("relu", "gelu"):
        blas.matmul(half, half, bias=stream.zeros(4, "float32"), activation=activation, dtype="float32")
    for real in (half, stream.zeros((4, 4), "float64")):
        blas.matmul(real, real, activation="relu")
    assert len(builtins) > 10
    for name, ptx in builtins:
        assert dc.link([ptx], arch="sm_80", cache=False).kernel_names == [name]


@pytest.mark.parametrize("shape", [(5, 3), (1, 3), (5, 1)])
def test_a_deterministic_sparse_product_takes_each_column_as_an_aligned_vector(stream, shape):
    a = sparse.Matrix.from_csr(np.ones(1, "float32"), [0], [0, *[1] * shape[0]], shape, stream=stream)
    b = stream.zeros((shape[1], 3), "float32")
    sparse.matmul(a, b, deterministic=True)
    calls = libraries.calls()[-9:]
    assert [name for name, _ in calls] == [*["cusparseDnVecSetValues"] * 2, "cusparseSpMV"] * 3
    for start, length in enumerate(shape[::-1]):
        addresses = np.array([arguments[1] for _, arguments in calls[start::3]])
        assert not (addresses % 16).any() and (np.diff(addresses) >= 4 * length).all()


def test_a_new_length_or_cutoff_loads_no_kernel(stream):
    def solve(height, rcond):
        solver.lstsq(stream.zeros((height, 3), "float64"), stream.zeros(height, "float64"), rcond=rcond)
        return len(stream._live().queue.context.builtins)

    assert solve(40, None) == solve(41, None) == solve(40, 1e-3) == solve(40, 1e-310)
