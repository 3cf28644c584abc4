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


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["compiled", "cubin"])
def test_under_block_size_the_grid_counts_clusters(geometry, form):
    if dc.sys.nvrtc.version < (13, 0):
        pytest.skip("__block_size__ came with CUDA 13")
    program = dc.compile(f"__global__ void __block_size__((64, 1, 1), (2, 1, 1)) k{BODY}")
    kernel = (program if form == "compiled" else dc.load_program(program.cubin))["k"]
    assert geometry(kernel, grid=3, block=1) == geometry(kernel, grid=3, block=64) == (6, 64)
    for block in (None, 1, 64):
        assert geometry(kernel, total_threads=300, block=block) == (6, 64)


@pytest.mark.gpu
def test_clusters_of_no_size_need_one_at_launch(geometry):
    kernel = dc.compile(f"__global__ void __cluster_dims__() k{BODY}")["k"]
    assert geometry(kernel, total_threads=96, block=32, cluster=2) == (4, 32)
    with pytest.raises(ValueError, match="needs cluster="):
        geometry(kernel, grid=4, block=32)
