"""tinymatrix on a GPU, against NumPy in float64."""

import operator
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dynacuda as dc
from tinymatrix import Matrix, Network, reference

pytestmark = pytest.mark.gpu
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float16"])
each_product = pytest.mark.parametrize(
    ("method", "dtype"),
    [(method, dtype) for method in ("cublas", "tiled") for dtype in ("float32", "float16")]
    + [("mma", "float16")],
)
TOLERANCE = {"float32": 1e-5, "float16": 2e-3}
SHAPES = [(1, 1), (37, 53), (64, 256), (3, 2051), (1500, 3), (0, 5), (5, 0)]
UNARY = {
    "__neg__": np.negative,
    "__abs__": np.abs,
    **{name: getattr(np, name) for name in ("sqrt", "exp", "log", "sin", "cos", "tanh")},
    "sigmoid": reference.sigmoid,
    "swish": reference.swish,
}
ARITHMETIC = ["add", "sub", "mul", "truediv", "pow"]


def sample(shape, dtype, *, low=-2, high=2, seed=0, offset=0):
    """A matrix and its exact values. It lies between NaNs, `offset` elements off a 16-byte boundary."""
    values = np.random.default_rng(seed).uniform(low, high, shape).astype(dtype)
    padded = np.pad(values.ravel(), (64 + offset, 64), constant_values=np.nan)
    array = dc.Device(0).default_stream.to_device(padded)[64 + offset : -64].reshape(shape)
    return Matrix(array), values.astype("float64")


def check(matrix, expected, *, terms=1):
    tolerance = TOLERANCE[matrix.dtype.name]
    assert matrix.shape == expected.shape
    np.testing.assert_allclose(matrix.to_numpy(), expected, rtol=tolerance, atol=2e-6 * terms)


def require(method):
    if method == "mma" and dc.Device(0).compute_capability < (8, 0):
        pytest.skip("needs compute capability 8.0")


@each_dtype
@pytest.mark.parametrize("name", UNARY)
def test_math_functions_match(name, dtype):
    for offset, shape in enumerate(SHAPES):
        a, x = sample(shape, dtype, low=0.01 if name in ("sqrt", "log") else -8, high=8, offset=offset % 2)
        check(getattr(a, name)(), UNARY[name](x))


@each_dtype
@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic_matches_with_matrices_numbers_and_in_place(name, dtype):
    apply, in_place = getattr(operator, name), getattr(operator, f"i{name}")
    for rows, columns in SHAPES:
        for seed, shape in enumerate([(rows, columns), (1, columns), (rows, 1), (1, 1)], 1):
            a, x = sample((rows, columns), dtype, low=0.5)
            b, y = sample(shape, dtype, low=0.5, seed=seed, offset=rows % 2)
            check(apply(a, b), apply(x, y))
            check(apply(b, a), apply(y, x))
            check(apply(b, 3), apply(y, 3))
            check(apply(np.float32(1.5), b), apply(1.5, y))
            assert in_place(a, b) is a
            check(a, apply(x, y))
            check(in_place(b, 2), apply(y, 2))


def test_a_row_and_a_column_broadcast_against_each_other():
    (a, x), (b, y) = sample((7, 1), "float32"), sample((1, 9), "float32", seed=1)
    check(a - b, x - y)


def test_in_place_arithmetic_may_read_its_own_row():
    a, x = sample((4096, 512), "float32")
    a -= Matrix(a.array[:1])
    check(a, x - x[:1])


@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_maximum_and_minimum_keep_nan(name):
    x, y = np.array([[1, np.nan, 3, -4]]), np.array([[2, 0, np.nan, -5]])
    a, b = Matrix.from_numpy(x), Matrix.from_numpy(y)
    check(getattr(a, name)(b), getattr(np, name)(x, y))
    check(getattr(a, name)(0), getattr(np, name)(x, 0))


@each_dtype
def test_large_inputs_do_not_overflow(dtype):
    x = np.array([[-60000.0, -200, 0, 200, 60000]])
    a = Matrix.from_numpy(x, dtype)
    for name in ("sigmoid", "swish", "softmax"):
        check(getattr(a, name)(), getattr(reference, name)(x))
    check(Matrix.from_numpy([[60000, 60000], [-60000, -59008]], dtype).sum(), np.array([[992]]))


@each_dtype
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_softmax_sums_and_repeats_match_along_an_axis(axis, dtype):
    for offset, shape in enumerate(SHAPES):
        a, x = sample(shape, dtype, offset=offset % 2)
        check(a.softmax(axis=axis), reference.softmax(x, axis))
        check(a.log_softmax(axis=axis), reference.log_softmax(x, axis))
        check(a.sum(axis=axis), x.sum(axis, keepdims=True), terms=1 + shape[axis])
        for times in (0, 1, 3):
            np.testing.assert_array_equal(a.repeat(times, axis=axis).to_numpy(), x.repeat(times, axis))


@each_dtype
def test_transpose_total_and_conversion_match(dtype):
    for shape in SHAPES:
        a, x = sample(shape, dtype)
        np.testing.assert_array_equal(a.T.to_numpy(), x.T)
        check(a.sum(), x.sum(keepdims=True), terms=1 + x.size**0.5)
        for other in TOLERANCE:
            np.testing.assert_array_equal(a.astype(other).to_numpy(), x.astype(other), strict=True)


def check_product(method, dtype, m, n, k, offset=0):
    (a, x), (b, y) = sample((m, k), dtype, offset=offset), sample((k, n), dtype, seed=1)
    check(a.matmul(b, method=method), x @ y, terms=1 + k)


@each_product
def test_products_match_at_the_edges_of_tiles(method, dtype):
    require(method)
    for m, n, k in [
        (128, 128, 32),
        (200, 136, 520),
        (2049, 2056, 72),
        (2049, 2051, 19),
        (0, 4, 4),
        (4, 4, 0),
    ]:
        check_product(method, dtype, m, n, k)
    check_product(method, dtype, 64, 64, 64, offset=1)


LENGTHS = st.integers(1, 300) | st.integers(1, 40).map(lambda n: 8 * n)


@each_product
@settings(max_examples=25)
@given(m=LENGTHS, n=LENGTHS, k=LENGTHS)
def test_products_of_any_shape_match(method, dtype, m, n, k):
    require(method)
    check_product(method, dtype, m, n, k)


def test_training_steps_match_the_reference(stream):
    x, targets = reference.spirals(100)
    network = Network([2, 20, 12, 3], stream=stream)
    weights = [w.to_numpy().astype("float64") for w in network.weights]
    biases = [b.to_numpy().astype("float64") for b in network.biases]
    for _ in range(3):
        loss = network.step(Matrix.from_numpy(x), Matrix.from_numpy(targets), rate=0.3)
        assert loss.to_numpy().item() == pytest.approx(reference.step(weights, biases, x, targets, 0.3), 1e-5)
    for matrix, expected in zip(network.weights + network.biases, weights + biases, strict=True):
        check(matrix, expected)


@each_product
def test_the_network_learns_from_one_replayed_graph(method, dtype, stream):
    require(method)
    network = Network([2, 64, 64, 3], dtype=dtype, method=method, stream=stream)
    x, targets = (Matrix.from_numpy(values, dtype, stream=stream) for values in reference.spirals(256))
    unseen, classes = reference.spirals(1000, seed=1)

    def accuracy():
        guesses = network.predict(Matrix.from_numpy(unseen, dtype)).to_numpy()
        return np.mean(guesses.argmax(1) == classes.argmax(1))

    with stream.capture() as graph:
        loss = network.step(x, targets, rate=0.3)
    assert accuracy() < 0.7
    for _ in range(400):
        graph.launch()
    assert loss.to_numpy().item() < 0.05
    assert accuracy() > 0.97


def test_a_replay_with_new_batches_equals_plain_steps(stream):
    plain, replayed = (Network([2, 16, 3], method="tiled", stream=stream) for _ in range(2))
    x, targets = map(Matrix.from_numpy, reference.spirals(50))  # On another stream than the capture's.
    with stream.capture() as graph:
        loss = replayed.step(x, targets, rate=0.3)
    for seed in range(1, 6):
        for matrix, values in zip((x, targets), reference.spirals(50, seed=seed), strict=True):
            matrix.array.copy_from(values.astype("float32"))
        graph.launch()
        assert loss.to_numpy() == plain.step(x, targets, rate=0.3).to_numpy()
    np.testing.assert_array_equal(replayed.weights[0].to_numpy(), plain.weights[0].to_numpy())


def test_the_readme_example_runs():
    readme = (Path(__file__).parents[2] / "examples/matrix/README.md").read_text("utf-8")
    exec(readme.split('```python title="GPU"')[1].split("```")[0], {})
