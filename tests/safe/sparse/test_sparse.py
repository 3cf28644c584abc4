"""dynacuda.safe.sparse's products against SciPy in double precision."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from dynacuda.safe import sparse
from tests.safe.room import require_free
from tests.safe.strided import values as normal
from tests.safe.views import (
    LAYOUTS,
    OUTS,
    SEEDS,
    assert_close,
    check,
    examples,
    module_stream,
    on_threads,
    place,
    reading,
    wide,
)

pytestmark = pytest.mark.gpu

TOLERANCE = {"float32": 1e-5, "complex64": 1e-5, "float64": 1e-13, "complex128": 1e-13}
LENGTHS = st.sampled_from([7, 1, 2, 33, 64, 301, 0])
each_format = pytest.mark.parametrize("format", ["csr", "coo"])


gpu = module_stream("cusparse")


def random_matrix(rng, shape, format, dtype="float32", density=0.1):
    dense = normal(rng, shape, dtype) * (rng.random(shape) < density)
    return scipy.sparse.coo_array(dense).asformat(format)


@each_format
@pytest.mark.parametrize("dtype", TOLERANCE)
@examples(40)
@given(
    shape=st.tuples(LENGTHS, LENGTHS),
    width=st.just(()) | st.tuples(LENGTHS),
    density=st.sampled_from([0.3, 1, 0.02, 0]),
    layouts=st.tuples(LAYOUTS, OUTS),
    scales=st.sampled_from([(1, 0), (-2.5, 0), (0.5, 3), (0, 1)]),
    seed=SEEDS,
)
def test_products_match_scipy(gpu, format, dtype, shape, width, density, layouts, scales, seed):
    rng = np.random.default_rng(seed)
    host = random_matrix(rng, shape, format, dtype, density)
    a = sparse.Matrix.from_scipy(host, stream=gpu)
    alpha, beta = (scale * (1 + 0.5j if "complex" in dtype else 1) for scale in scales)
    beta = beta if layouts[1] else 0
    for _ in range(2):  # The second call reuses the plan, with other arrays.
        b, c = normal(rng, (shape[1], *width), dtype), normal(rng, (shape[0], *width), dtype)
        expected, initial = alpha * (host @ wide(b)) + beta * wide(c), c if beta else np.nan
        with reading(gpu, [b], layouts[:1]) as (gb,):
            check(
                sparse.matmul,
                (a, gb),
                expected,
                TOLERANCE[dtype],
                layouts[1],
                initial=initial,
                alpha=alpha,
                beta=beta,
            )
    assert_close(a.values, host.data, 0)


@each_format
def test_changed_values_are_used_and_out_may_be_the_input(gpu, format):
    rng = np.random.default_rng(0)
    host, x = random_matrix(rng, (900, 900), format), normal(rng, 900, "float32")
    a, gx = sparse.Matrix.from_scipy(host, stream=gpu), place(gpu, x)
    sparse.matmul(a, gx)
    a.values.copy_from(2 * host.data)
    assert_close(sparse.matmul(a, gx, out=gx), 2 * host @ wide(x), 1e-5)


@each_format
@pytest.mark.parametrize("layout", ["dense", "columns"])
def test_the_dense_matrix_may_have_millions_of_columns(gpu, format, layout):
    host, b = (
        scipy.sparse.coo_array(np.float32([[1, 2], [0, 3]])),
        np.arange(2 * (2**21 + 1), dtype="float32").reshape(2, -1),
    )
    a = sparse.Matrix.from_scipy(host.asformat(format), stream=gpu)
    assert_close(sparse.matmul(a, place(gpu, b, layout)), host @ wide(b), 1e-5)


@each_format
@pytest.mark.parametrize("layout", ["dense", "columns"])
def test_the_sparse_matrix_may_have_millions_of_rows(gpu, format, layout):
    host = scipy.sparse.eye_array(9_000_001, 2, k=-8_999_999, dtype="float32", format=format)
    b = np.float32([[1, 2], [3, 4]])
    c = sparse.matmul(sparse.Matrix.from_scipy(host, stream=gpu), place(gpu, b, layout)).to_numpy()
    assert np.array_equal(c[-2:], b) and not c[:-2].any()


@each_format
def test_columns_past_32_bits_are_reached(gpu, format):
    width = 2**31 + 5
    require_free(gpu.device, 11)
    host = scipy.sparse.coo_array((np.float32([2, 3]), ([0, 1], [width - 1, 4])), shape=(2, width))
    x = gpu.zeros(width, "float32")
    x[-1], x[4] = 5, 7
    assert_close(sparse.matmul(sparse.Matrix.from_scipy(host.asformat(format), stream=gpu), x), [10, 21], 0)


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_a_pytorch_csr_tensor_and_vector_work():
    torch = pytest.importorskip("torch")
    dense, x = torch.randn(40, 30).relu(), torch.randn(30)
    csr = dense.to_sparse_csr().cuda()
    a = sparse.Matrix.from_csr(csr.values(), csr.col_indices(), csr.crow_indices(), csr.shape)
    y = torch.empty(40, device="cuda")
    sparse.matmul(a, x.cuda(), out=y)
    assert_close(y.cpu().numpy(), dense.double() @ x.double(), 1e-5)


@each_format
def test_a_cupy_matrix_works(format):
    cupy, cupy_sparse = pytest.importorskip("cupy"), pytest.importorskip("cupyx.scipy.sparse")
    rng = np.random.default_rng(0)
    host, b = random_matrix(rng, (40, 30), format), normal(rng, (30, 3), "float32")
    a = sparse.Matrix.from_scipy(getattr(cupy_sparse, format + "_matrix")(host))
    assert_close(sparse.matmul(a, cupy.asarray(b)), host @ wide(b), 1e-5)


@each_format
@pytest.mark.parametrize("width", [(), (5,)])
@pytest.mark.parametrize("is_warm", [False, True])
def test_a_captured_product_outlives_its_matrix(stream, format, width, is_warm):
    rng = np.random.default_rng(0)
    host, b = random_matrix(rng, (700, 600), format), normal(rng, (600, *width), "float32")
    a, gb = sparse.Matrix.from_scipy(host, stream=stream), place(stream, b)
    if is_warm:
        sparse.matmul(a, gb)
    with stream.capture() as graph:
        c = sparse.matmul(a, gb)
    assert_close(sparse.matmul(a, gb), host @ wide(b), 1e-5)
    a.close()
    stream.synchronize()
    for scale in (2, -1):
        gb.copy_from(scale * b)
        graph.launch()
        assert_close(c, scale * host @ wide(b), 1e-5)


@each_format
def test_threads_share_a_matrix(stream, format):
    host = random_matrix(np.random.default_rng(0), (500, 400), format)
    a = sparse.Matrix.from_scipy(host, stream=stream)

    def work(stream, index):
        x = normal(np.random.default_rng(index), 400, "float32")
        gx = place(stream, x)
        for result in [sparse.matmul(a, gx) for _ in range(100)]:
            assert_close(result, host @ wide(x), 1e-5)

    on_threads(stream, work)
