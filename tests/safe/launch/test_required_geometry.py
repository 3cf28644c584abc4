"""Kernels that were compiled for one block or cluster size."""

import pytest

import dynacuda as dc

BODY = "(int *x) { if (!threadIdx.x && !blockIdx.x) { x[0] = gridDim.x; x[1] = blockDim.x; } }"


@pytest.fixture
def geometry(stream, is_real, request):
    def launch(kernel, **options):
        x, seen = stream.zeros(2, "int32"), set()
        for _ in range(2):
            kernel(x, **options)
            last = None if is_real else request.getfixturevalue("fake").launches()[-1]
            seen.add(tuple(x.to_numpy().tolist()) if is_real else (last.grid[0], last.block[0]))
        (found,) = seen
        return found

    return launch


@pytest.mark.any_driver
def test_a_required_block_is_the_default_and_no_other_is_taken(geometry):
    ptx = dc.compile(f"__global__ void __launch_bounds__(96) k{BODY}", arch="compute_75").ptx
    kernel = dc.load_program(ptx.replace(".maxntid", ".reqntid"))["k"]
    assert (geometry(kernel, total_threads=200), kernel.best_block_size()) == ((3, 96), 96)
    with pytest.raises(ValueError, match=r"blocks of \(96, 1, 1\)"):
        kernel.bind(None, grid=1, block=32)


@pytest.mark.any_driver
def test_total_threads_is_rounded_up_to_the_launchs_clusters(geometry):
    kernel = dc.compile(f"__global__ void k{BODY}")["k"]
    assert geometry(kernel, total_threads=640, block=128, cluster=4) == (8, 128)


@pytest.mark.gpu
def test_total_threads_is_rounded_up_to_the_kernels_clusters(geometry):
    kernel = dc.compile(f"__global__ void __cluster_dims__(4) k{BODY}")["k"]
    assert geometry(kernel, total_threads=640, block=128) == (8, 128)
    for options in ({"grid": 5}, {"grid": 8, "cluster": 2}):
        with pytest.raises(ValueError, match="clusters"):
            geometry(kernel, block=128, **options)
