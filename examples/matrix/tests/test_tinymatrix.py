"""tinymatrix under `dynacuda.testing`. Only the test marked `gpu` needs one."""

import pytest

import dynacuda as dc
from tinymatrix import Matrix, Network, reference


@pytest.fixture
def stream():
    with dc.Device(0).create_stream() as created:
        yield created


def test_scaling_is_one_launch_that_covers_the_matrix(stream, test_driver):
    a = Matrix(stream.empty((100, 100), "float32"))
    b = 2 * a
    (launch,) = test_driver.launches()
    assert launch.name.startswith("with_scalar<op::mul")
    assert (launch.grid, launch.block, launch.stream) == ((10, 1, 1), (256, 1, 1), stream.handle)
    assert launch.arguments == (a.array.ptr, 2.0, True, b.array.ptr, 10_000)


def test_matrices_of_two_streams_mix_without_a_race(stream, test_driver):
    a = Matrix(stream.zeros((8, 8), "float32"))
    with dc.Device(0).create_stream() as other:
        b = Matrix(other.zeros((8, 8), "float32"))
        test_driver.clear()
        b += a  # The plugin fails any test in which two streams race.
        a += b
        assert [launch.stream for launch in test_driver.launches()] == [other.handle, stream.handle]
        assert not [name for name in test_driver.calls() if "Synchronize" in name]


def test_training_leaks_nothing(stream, test_driver):
    x, targets = (Matrix.from_numpy(values, stream=stream) for values in reference.spirals(16))
    network = Network([2, 8, 3], method="tiled", stream=stream)
    with test_driver.no_leaks():
        for _ in range(3):
            network.step(x, targets, rate=0.1)


def test_running_out_of_memory_leaves_a_matrix_usable(stream, test_driver):
    a = Matrix.from_numpy([[1, 2]], stream=stream)
    with test_driver.failing("cuMemAlloc*", "CUDA_ERROR_OUT_OF_MEMORY"), pytest.raises(MemoryError):
        a.repeat(10_000, axis=0)
    assert a.to_numpy().tolist() == [[1, 2]]


@pytest.mark.gpu
def test_the_values_are_right(stream):
    a = Matrix.from_numpy([[1, 2], [3, 4]], stream=stream)
    assert (2 * a.matmul(a.T, method="tiled") - 1).to_numpy().tolist() == [[9, 21], [21, 49]]
