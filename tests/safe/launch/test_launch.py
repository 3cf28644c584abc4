import functools

import numpy as np
import pytest

import dynacuda as dc
from tests.safe import kernels

pytestmark = pytest.mark.any_driver

SOURCE = r"""
#include <cooperative_groups.h>
namespace cg = cooperative_groups;
__global__ void shape(unsigned *out) {
    out[0] = gridDim.x; out[1] = gridDim.y; out[2] = gridDim.z;
    out[3] = blockDim.x; out[4] = blockDim.y; out[5] = blockDim.z;
}
__global__ void reverse(int *data, int n) {
    extern __shared__ int staged[];
    for (int i = threadIdx.x; i < n; i += blockDim.x) staged[i] = data[i];
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) data[i] = staged[n - 1 - i];
}
__global__ void count_all(int *counter, int *seen) {
    atomicAdd(counter, 1);
    cg::this_grid().sync();
    seen[blockIdx.x] = *(volatile int *)counter;
}
__global__ void neighbour(int *out) {
    __shared__ int mine;
    auto cluster = cg::this_cluster();
    mine = blockIdx.x;
    cluster.sync();
    out[blockIdx.x] = *cluster.map_shared_rank(&mine, (cluster.block_rank() + 1) % cluster.num_blocks());
    cluster.sync();
}
__global__ void successor(const int *x, int *y) {
    asm volatile("griddepcontrol.wait;" ::: "memory");
    y[threadIdx.x] = x[threadIdx.x] * 2;
}
"""
GLOBALS = """
__constant__ float scale[2];
__device__ int calls;
extern "C" __global__ void apply(float *y) { *y = scale[0] + scale[1]; atomicAdd(&calls, 1); }
"""


@functools.cache
def program():
    return dc.compile(SOURCE)


@pytest.fixture
def geometry(stream, is_real, request):
    """The grid and the block that some options give, the same from both paths and from bind."""

    def run(**options):
        kernel, out, seen = program()["shape"], stream.zeros(6, "uint32"), set()
        for launch in (kernel, kernel, lambda *arguments, **options: kernel.bind(*arguments, **options)()):
            launch(out, **options)
            last = None if is_real else request.getfixturevalue("fake").launches()[-1]
            seen.add(tuple(out.to_numpy().tolist()) if is_real else last.grid + last.block)
        (result,) = seen
        return result

    return run


@pytest.mark.gpu
def test_saxpy_equals_numpy(stream, saxpy):
    host_x, host_y = np.random.default_rng(0).standard_normal((2, 100_001), "float32")
    x, y = stream.to_device(host_x), stream.to_device(host_y)
    step = saxpy.bind(0.5, x, y, x.size, total_threads=x.size, stream=stream)
    for _ in range(3):
        saxpy(2.0, x, y, x.size, grid=391, block=256, stream=stream)
        step()
    np.testing.assert_allclose(y.to_numpy(), host_y + 7.5 * host_x, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"grid": 3, "block": 32}, (3, 1, 1, 32, 1, 1)),
        ({"grid": (2, 3, 4), "block": (8, 2)}, (2, 3, 4, 8, 2, 1)),
        ({"grid": [2, 3], "block": np.int64(5)}, (2, 3, 1, 5, 1, 1)),
        ({"total_threads": 65, "block": 32}, (3, 1, 1, 32, 1, 1)),
        ({"total_threads": (33, 9), "block": (16, 8)}, (3, 2, 1, 16, 8, 1)),
    ],
)
def test_the_grid_and_the_block_arrive(geometry, options, expected):
    assert geometry(**options) == expected


def test_occupancy_chooses_the_block(geometry):
    block = program()["shape"].best_block_size()
    assert geometry(total_threads=5000) == (-(-5000 // block), 1, 1, block, 1, 1)
    assert program()["shape"].max_active_blocks(block) >= 1


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({}, TypeError, "either grid= and block="),
        ({"grid": 1}, TypeError, "either grid= and block="),
        ({"grid": 1, "block": 1, "total_threads": 1}, TypeError, "either grid= and block="),
        ({"grid": 1.0, "block": 1}, TypeError, "grid is an integer"),
        ({"total_threads": 64.0, "block": 32}, TypeError, "total_threads is an integer"),
        ({"total_threads": (4, 4)}, TypeError, "needs block="),
        ({"grid": -1, "block": 1}, ValueError, "at least 0"),
        ({"total_threads": -1, "block": 32}, ValueError, "at least 0"),
        ({"grid": 1, "block": 0}, ValueError, "at least 1"),
        ({"grid": (1, 1, 1, 1), "block": 1}, ValueError, "1 to 3 lengths"),
        ({"grid": 1, "block": 2048}, ValueError, "2048 threads, but this kernel can have 1024"),
        ({"grid": (1, 70000), "block": 1}, ValueError, "y is 70000, but at most 65535"),
        ({"grid": 2**32 + 1, "block": 1}, ValueError, "at most 2147483647"),
        ({"grid": 1, "block": 1, "shared_memory": 1 << 20}, ValueError, "this kernel can have"),
        ({"grid": 1, "block": 1, "shared_memory": -1}, ValueError, "negative"),
        ({"grid": 1, "block": 1, "stream": 0}, TypeError, "a stream is a Stream"),
        ({"grid": 1, "blocks": 1}, TypeError, "no option 'blocks'"),
        ({"grid": 3, "block": 1, "cluster": 2}, ValueError, "whole number of clusters"),
        ({"grid": 10**6, "block": 1, "cooperative": True}, ValueError, "must fit on the GPU"),
    ],
)
def test_bad_options_are_explained(stream, geometry, options, error, words):
    geometry(total_threads=1)
    with pytest.raises(error, match=words):
        program()["shape"](stream.zeros(6, "uint32"), **options)


@pytest.mark.parametrize(
    "options", [{"total_threads": 0}, {"grid": 0, "block": 8}, {"grid": (2, 0), "block": 8}]
)
def test_zero_elements_launch_nothing(fake, stream, saxpy, options):
    x, empty = stream.zeros(1, "f4"), stream.zeros(0, "f4")
    saxpy(1, x, x, 1, total_threads=1)
    fake.clear_calls()
    saxpy(1, empty, empty, 0, **options)
    saxpy.bind(1, empty, empty, 0, **options)()
    assert not fake.calls()["cuLaunchKernelEx"]


def test_a_repeated_launch_is_one_driver_call(fake, stream, saxpy):
    x, y = stream.zeros(8, "f4"), stream.zeros(8, "f4")
    bound = saxpy.bind(1, x, y, 8, total_threads=8)
    launches = [
        bound,
        lambda: saxpy(1.0, x, y, 8, grid=1, block=8, stream=stream),
        lambda: saxpy(np.float32(1), x, y[4:], np.int64(4), grid=(1, 1), block=(4,)),
        lambda: saxpy(1, x, stream.empty(8, "f4"), 8, total_threads=8),
        lambda: saxpy(1, x, None, 0, total_threads=8),
        lambda: kernels.program()["nothing"](grid=1, block=1, stream=stream),
    ]
    for launch in launches:
        launch()
        fake.clear_calls()
        launch()
        assert fake.call_log() == ["cuLaunchKernelEx"]


def test_without_a_stream_work_runs_on_the_first_arrays_own(fake, device, stream, saxpy):
    with device.create_stream() as other:
        x, y = other.zeros(8, "f4"), stream.zeros(8, "f4")
        for _ in range(2):
            saxpy(1, x, y, 8, total_threads=8)
            kernels.program()["nothing"](grid=1, block=1)
        assert [each.stream for each in fake.launches()] == [other.handle, device.default_stream.handle] * 2
        assert dc.stream_for(None, x, y) is x.stream is other


@pytest.mark.gpu
def test_large_dynamic_shared_memory_is_opted_into(stream):
    for n in (100, 25_000, 25_000, 100):
        data = stream.to_device(np.arange(n, dtype="int32"))
        program()["reverse"](data, n, grid=1, block=256, shared_memory=4 * n)
        np.testing.assert_array_equal(data.to_numpy(), np.arange(n)[::-1])


def test_function_attributes_are_read_and_set(device):
    kernel = program()["reverse"]
    kernel.set_attribute("preferred_shared_memory_carveout", 50)
    attributes = kernel.attributes(device=device)
    assert (attributes["preferred_shared_memory_carveout"], attributes["max_threads_per_block"]) == (50, 1024)
    with pytest.raises(ValueError, match="num_regs"):
        kernel.set_attribute("registers", 1)


@pytest.mark.gpu
def test_a_cooperative_launch_synchronizes_the_grid(stream):
    seen = stream.zeros(64, "int32")
    program()["count_all"](stream.zeros(1, "int32"), seen, grid=64, block=32, cooperative=True)
    assert seen.to_numpy().tolist() == [64 * 32] * 64


@pytest.mark.gpu
@pytest.mark.parametrize("size", [4, 16])
def test_a_cluster_shares_memory(stream, size):
    out = stream.zeros(32, "int32")
    program()["neighbour"](out, grid=32, block=1, cluster=size)
    np.testing.assert_array_equal(out.to_numpy(), np.roll(np.arange(32).reshape(-1, size), -1, 1).ravel())


def test_a_dependent_launch_sees_its_predecessor(stream, is_real, request):
    x, y = stream.zeros(32, "int32"), stream.zeros(32, "int32")
    kernels.add(x, x, 4, pause=kernels.SLOW)
    program()["successor"](x, y, grid=1, block=32, unsafe_overlap=True)
    if is_real:
        assert y.to_numpy().tolist() == [8] * 32
    else:
        assert [words[0] for words in request.getfixturevalue("fake").launches()[-1].attributes.values()] == [
            1
        ]


def test_a_gpu_without_clusters_says_what_they_need(fake, python):
    result = python(
        "from tests.safe import kernels; kernels.program()['nothing'](grid=2, block=1, cluster=2)",
        env={"TEST_DRIVER_ATTRIBUTES": "CLUSTER_LAUNCH=0"},
    )
    assert "UnsupportedError: a cluster launch needs a GPU of compute capability 9.0" in result.stderr


def test_globals_are_ordered_against_launches_on_any_stream(device, stream, is_real):
    with dc.compile(GLOBALS) as module:
        apply, y = module["apply"], stream.zeros(1, "f4")
        for _ in range(2):
            apply(y, grid=1, block=1)
        scale, calls = module.get_global("scale", "f4"), module.get_global("calls", "int32", ())
        with pytest.raises(KeyError, match="'scale'"):
            module.get_global("scales", "f4")
        with pytest.raises(ValueError, match="4 bytes"):
            module.get_global("calls", "f8")
    for value in (1, 2):
        delay = device.default_stream.zeros(1, "int32")
        kernels.add(delay, delay, pause=kernels.SLOW)
        scale.fill(value)
        apply(y, grid=1, block=1)
        assert y.to_numpy()[0] == 2 * value * is_real
    assert calls.to_numpy() == 4 * is_real


@pytest.mark.parametrize("form", ["ptx", "cubin"])
def test_a_loaded_binary_checks_count_and_sizes(stream, is_real, form):
    saxpy = dc.load_program(getattr(kernels.program(), form))["saxpy"]
    x, y = stream.to_device(np.ones(4, "f4")), stream.zeros(4, "f4")
    saxpy(np.float32(3), x, y, np.int32(4), total_threads=4)
    assert y.to_numpy().tolist() == [3 * is_real] * 4
    with pytest.raises(TypeError, match="takes 4 arguments"):
        saxpy(x, y, total_threads=4)
    with pytest.raises(TypeError, match=r"argument 4.*expected 4 bytes, got 8"):
        saxpy(np.float32(3), x, y, np.int64(4), total_threads=4)
    with pytest.raises(TypeError, match=r"argument 4.*NumPy scalar"):
        saxpy(np.float32(3), x, y, 4, total_threads=4)
