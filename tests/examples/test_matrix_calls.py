"""What tinymatrix accepts, refuses and launches. The test driver is enough for these."""

import operator

import numpy as np
import pytest

import dynacuda as dc
from tinymatrix import Matrix, Network, reference


@pytest.fixture
def a(stream):
    return Matrix(stream.zeros((2, 3), "float32"))


@pytest.mark.any_driver
def test_values_come_back_as_they_went_in(stream):
    values = np.arange(6).reshape(2, 3).T
    matrix = Matrix.from_numpy(values, "float16", stream=stream)
    assert matrix.stream is stream
    np.testing.assert_array_equal(matrix.to_numpy(), values.astype("float16"), strict=True)


@pytest.mark.stand_in
@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda a: Matrix.from_numpy([1, 2]), ValueError, "two axes"),
        (lambda a: Matrix.from_numpy([[1]], "float64"), TypeError, "not float64"),
        (lambda a: Matrix.from_numpy([[1j]]), TypeError, "complex"),
        (lambda a: Matrix(np.zeros((2, 2), "float32")), TypeError, "not a GPU array"),
        (lambda a: Matrix(a.array.T), ValueError, "contiguous"),
        (lambda a: a.astype("int32"), TypeError, "not int32"),
        (lambda a: a + np.zeros((2, 3)), TypeError, "from_numpy"),
        (lambda a: np.zeros((2, 3)) + a, TypeError, "from_numpy"),
        (lambda a: a * Matrix.from_numpy([[1]], "float16"), TypeError, "astype"),
        (lambda a: a - Matrix(a.array.reshape(3, 2)), ValueError, "broadcast"),
        (lambda a: operator.iadd(Matrix(a.array[:1]), a), ValueError, "in place"),
        (lambda a: a @ a, ValueError, "inner lengths"),
        (lambda a: a.matmul(a, method="fast"), ValueError, "cublas, tiled, mma"),
        (lambda a: a.matmul(Matrix(a.array.reshape(3, 2)), method="mma"), TypeError, "float16"),
        (lambda a: a.softmax(axis=2), ValueError, "axes 0 and 1"),
        (lambda a: a.repeat(-1, axis=0), ValueError, "-1 times"),
        (lambda a: Network([3]), ValueError, "two sizes"),
        (lambda a: Network([3, 4]).step(a, a, rate=1), ValueError, r"shape \(2, 4\)"),
    ],
)
def test_a_mistake_names_its_cause_and_launches_nothing(call, error, cause, a, fake):
    fake.clear_launches()
    with pytest.raises(error, match=cause):
        call(a)
    assert not fake.launches()


def test_a_matrix_on_another_device_is_refused(a, fake):
    with pytest.raises(ValueError, match="device 1"):
        a + Matrix(dc.Device(1).default_stream.zeros((2, 3), "float32"))


@pytest.mark.parametrize(("method", "dtype"), [("tiled", "float32"), ("mma", "float16")])
def test_a_captured_step_is_one_driver_call(method, dtype, stream, fake):
    network = Network([2, 8, 3], dtype=dtype, method=method, stream=stream)
    x, targets = (Matrix.from_numpy(values, dtype) for values in reference.spirals(16))
    with stream.capture() as graph:
        network.step(x, targets, rate=0.1)
    graph.launch()
    fake.clear_calls()
    graph.launch()
    assert fake.call_log() == ["cuGraphLaunch"]


def test_the_reference_step_follows_the_numerical_gradient():
    random = np.random.default_rng(0)
    parameters = [random.normal(size=shape) for shape in [(2, 4), (4, 3), (1, 4), (1, 3)]]
    data = reference.spirals(10)

    def step(values, rate):
        return reference.step(values[:2], values[2:], *data, rate)

    stepped = [values.copy() for values in parameters]
    loss = step(stepped, 1)
    for before, after in zip(parameters, stepped, strict=True):
        for index in np.ndindex(before.shape):
            before[index] += 1e-7
            slope = (step(parameters, 0) - loss) / 1e-7
            before[index] -= 1e-7
            assert slope == pytest.approx(before[index] - after[index], abs=1e-5)
