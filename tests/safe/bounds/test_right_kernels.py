"""Debug mode on a GPU: a right kernel is not accused, and gives what it gave."""

import numpy as np
import pytest

import dynacuda as dc
from tests.safe.bounds import right

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:debug mode cannot check .*'s use")]
pytestmark += [pytest.mark.filterwarnings(r"error:debug mode cannot check \w+[^\w']")]


@pytest.mark.parametrize("options", [[], ["-G"]], ids=["optimized", "unoptimized"])
@pytest.mark.parametrize("names", right.PROGRAMS, ids=["many", "heap"])
def test_unusual_ways_to_memory(stream, names, options):
    programs = [dc.compile(right.source(names), options=options, debug=debug) for debug in (False, True)]
    x = stream.to_device(np.arange(64, dtype="int32"))
    for name in names:
        results = [stream.zeros(128, "int32") for _ in programs]
        for program, y in zip(programs, results, strict=True):
            program[name](x, y, grid=2, block=32, cooperative=name == "grid_barrier")
        plain, checked = (y.to_numpy() for y in results)
        assert plain.any() and np.array_equal(plain, checked), name


def test_a_parameter_may_be_read_through_its_address(stream):
    source = """struct Row { int v[40]; };
        __device__ __noinline__ int get(const int *p, int i) { return p[i]; }
        __global__ void k(const __grid_constant__ Row row, int *y) {
            y[threadIdx.x] = get(row.v, threadIdx.x) + get(y, threadIdx.x); }"""
    y = stream.zeros(40, "int32")
    dc.compile(source, debug=True)["k"](np.arange(40, dtype="int32").tobytes(), y, grid=1, block=40)
    assert y.to_numpy().tolist() == list(range(40))


def test_a_block_that_fitted_still_does(stream):
    source = """__global__ void k(const float *x, float *y) {
        float v[48];
        for (int k = 0; k < 48; k++) v[k] = x[k * 1024 + threadIdx.x];
        __syncthreads();
        for (int k = 0; k < 48; k++) y[k * 1024 + threadIdx.x] = v[47 - k]; }"""
    plain, checked = (dc.compile(source, debug=debug)["k"] for debug in (False, True))
    assert plain.attributes()["max_threads_per_block"] == 1024
    host = np.arange(48 * 1024, dtype="float32").reshape(48, 1024)
    y = stream.zeros(host.shape, "float32")
    checked(stream.to_device(host), y, grid=1, block=1024)
    assert np.array_equal(y.to_numpy(), host[::-1])


def test_a_pointer_may_reach_all_of_a_declared_array(stream):
    kernel = dc.compile("__global__ void k(int *y) { y[-1] = y[1] = 1; }", debug=True)["k"]
    y = stream.zeros(3, "int32")
    kernel(y[1:2], grid=1, block=1, writes=[y])
    assert y.to_numpy().tolist() == [1, 0, 1]


def test_one_array_may_be_both_input_and_output(stream):
    source = "__global__ void k(const int *x, int *y) { if (x == y) y[0] = 1; else y[1] = x[0]; }"
    y = stream.zeros(2, "int32")
    dc.compile(source, debug=True)["k"](y, y, grid=1, block=1)
    assert y.to_numpy().tolist() == [1, 0]


def test_a_cluster_may_read_its_shared_memory(stream, device):
    if device.compute_capability < (9, 0):
        pytest.skip("clusters need sm_90")
    source = """__device__ __noinline__ int get(const int *p) { return *p; }
        __global__ void k(int *y) {
            __shared__ int own; own = blockIdx.x + 1;
            __cluster_barrier_arrive(); __cluster_barrier_wait();
            y[blockIdx.x] = get((int *)__cluster_map_shared_rank(&own, 1 - blockIdx.x)) + get(y + blockIdx.x);
            __cluster_barrier_arrive(); __cluster_barrier_wait(); }"""
    y = stream.zeros(2, "int32")
    dc.compile(source, debug=True)["k"](y, grid=2, block=1, cluster=2)
    assert y.to_numpy().tolist() == [2, 1]


def test_variables_may_have_any_ordinary_name(stream):
    kernel, y = dc.compile(right.NAMESAKES, debug=True)["k"], stream.zeros(2, "int32")
    kernel(y, 1, grid=1, block=1)
    assert y.to_numpy().tolist() == [len(right.NAMES), 0]
    with pytest.raises(dc.BoundsError, match=r"read of y\[2\]"):
        kernel(y, 2, grid=1, block=1)


def test_old_handwritten_ptx(stream):
    kernel = dc.load_program(right.OLD_PTX, debug=True)["k"]
    y = stream.zeros(4, "int32")
    kernel(y, grid=1, block=4)
    assert y.to_numpy().tolist() == [7] * 4
    with pytest.raises(dc.BoundsError, match=r"line 7 of the PTX, thread \(4, 0, 0\).*argument1\[4\]"):
        kernel(y, grid=1, block=5)


@pytest.mark.parametrize(
    "update",
    [
        "cuda::atomic_ref<unsigned char, cuda::thread_scope_device>(*p).fetch_add(1)",
        "atomicAdd((unsigned *)((size_t)p & ~3ull), 1 << 8 * ((size_t)p & 3))",
    ],
)
def test_an_atomic_on_a_byte_is_judged_by_that_byte_not_its_word(stream, update):
    source = "#include <cuda/atomic>\n" * ("cuda::" in update)
    source += f"__global__ void k(unsigned char *x) {{ auto p = x + threadIdx.x; {update}; }}"
    kernel, whole = dc.compile(source, debug=True)["k"], stream.zeros(8, "uint8")
    kernel(whole[1:6], grid=1, block=5)
    with pytest.raises(dc.BoundsError) as caught:
        kernel(whole[1:6], grid=1, block=6)
    assert (caught.value.index, caught.value.size) == (5, 5)
    assert whole.to_numpy().tolist() == [0, 2, 2, 2, 2, 2, 0, 0]
