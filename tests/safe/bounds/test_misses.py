"""Debug mode on a GPU: each kind of miss is caught and not carried out."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe._launch._module import Module
from tests.safe.bounds import faults
from tests.safe.bounds.faults import FAULTS, LINES
from tests.safe.core.calls import in_thread

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:debug mode cannot check .*'s use")]

ONE = {"grid": 1, "block": 1}
START = np.arange(400, dtype="float32")
SAXPY = """
__global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i <= n) y[i] = a * x[i];
}"""


def buffer_of(library, stream):
    """400 floats, and a function that reads them."""
    if library == "dynacuda":
        array = stream.to_device(START)
        return array, array.to_numpy
    module = pytest.importorskip(library)
    array = module.asarray(START, **({"device": "cuda"} if library == "torch" else {}))
    return array, lambda: np.array(array.tolist(), "float32")


def check_fault(kernel, name, array, read, index=int):
    fault, x, y = FAULTS[name], array[100:200], array[200:300]
    with pytest.raises(dc.BoundsError) as caught:
        kernel(x, y, index(fault.bad), **ONE)
    # A kernel goes on after its miss, and may write the first elements of y.
    untouched = np.r_[0:200, 204:400]
    assert np.array_equal(read()[untouched], START[untouched])
    kernel(x, y, index(fault.good), **ONE)
    return caught.value


@pytest.mark.parametrize("library", ["dynacuda", "torch", "cupy"])
@pytest.mark.parametrize("name", FAULTS)
def test_a_miss_is_reported_and_not_made(stream, name, library):
    error = check_fault(faults.program()[name + "_"], name, *buffer_of(library, stream))
    place = f"kernel.cu:{LINES[name]}, thread (0, 0, 0) of block (0, 0, 0)"
    assert str(error) == f"{name}_, {place}: {FAULTS[name].message}"


@pytest.mark.parametrize("way", ["nvcc", "ptx", "saved"])
def test_every_kind_of_program_is_checked(stream, way, tmp_path):
    if way == "nvcc":
        program = faults.program(backend="nvcc")
    elif way == "ptx":
        program = dc.load_program(faults.program().ptx, debug=True)
    else:
        faults.program(arch=("sm_80", "compute_80")).save(tmp_path / "saved")
        program = dc.load_program(tmp_path / "saved", debug=True)
    for name, fault in FAULTS.items():
        if (way, name) != ("ptx", "constant"):  # PTX does not say what is const.
            error = check_fault(program[name + "_"], name, *buffer_of("dynacuda", stream), np.int64)
            message = re.sub(r"\bargument([12])", lambda found: "xy"[found[1] == "2"], str(error))
            assert (error.file, error.line) == ("kernel.cu", LINES[name])
            assert message.endswith(fault.message)


def test_ptx_that_is_too_new_for_the_driver_is_assembled_by_nvjitlink(stream, monkeypatch):
    load = Module._load_code

    def refusing_ptx(module, binary, *rest):
        if binary.cubin is None:
            raise dc.CompileError("too new")
        return load(module, binary, *rest)

    monkeypatch.setattr(Module, "_load_code", refusing_ptx)
    program = dc.compile(faults.SOURCE, debug=True)
    for name in ("write", "called", "variable"):
        error = check_fault(program[name + "_"], name, *buffer_of("dynacuda", stream))
        assert str(error).endswith(FAULTS[name].message)


def test_unoptimized_code_is_checked(stream):
    array, _ = buffer_of("dynacuda", stream)
    for name in ("write", "far", "called", "misaligned", "atomic"):
        kernel = faults.program(options=("-G",))[name + "_"]
        kernel(array[:100], array[200:300], FAULTS[name].good, **ONE)
        with pytest.raises(dc.BoundsError) as caught:
            kernel(array[:100], array[200:300], FAULTS[name].bad, **ONE)
        assert caught.value.line == LINES[name]


def test_the_lowest_thread_is_named_however_many_miss(stream):
    saxpy = dc.compile(SAXPY, debug=True)["saxpy"]
    x, y = stream.zeros(1000, "float32"), stream.zeros(1 << 22, "float32")
    with pytest.raises(IndexError) as caught:
        saxpy(2, x, y, y.size - 1, total_threads=y.size, block=256)
    assert vars(caught.value) == {
        "kernel": "saxpy",
        "file": "kernel.cu",
        "line": 4,
        "thread": (232, 0, 0),
        "block": (3, 0, 0),
        "argument": "x",
        "index": 1000,
        "size": 1000,
    }


def test_all_three_axes_are_told(stream):
    source = """__global__ void k(int *y) {
        if (threadIdx.x == 1 && threadIdx.y >= 2 && threadIdx.z == 3)
            if (blockIdx.x == 4 && blockIdx.y == 5 && blockIdx.z >= 6) y[1] = 1; }"""
    with pytest.raises(dc.BoundsError, match=re.escape("thread (1, 2, 3) of block (4, 5, 6)")):
        dc.compile(source, debug=True)["k"](stream.zeros(1, "int32"), grid=(8, 8, 8), block=(4, 4, 4))


def test_a_null_argument_and_a_vector_that_straddles_the_end(stream):
    x = stream.zeros(98, "float32")
    with pytest.raises(dc.BoundsError, match=re.escape("read of x[3], but x is a null pointer")):
        faults.program()["read_"](None, x, 3, **ONE)
    with pytest.raises(dc.BoundsError, match=re.escape("read of x[96:100], but x has 98 elements")):
        faults.program()["vector_"](x, x, 96, **ONE)


def test_a_strided_array_ends_at_its_last_element(stream):
    matrix = stream.zeros((4, 8), "float32")
    kernel, columns = faults.program()["write_"], dc.strided(matrix[:, :3])
    kernel(None, columns, 26, **ONE)
    with pytest.raises(dc.BoundsError, match=re.escape("write of y[27], but y spans 27 elements")):
        kernel(None, columns, 27, **ONE)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_another_library_s_array_may_be_declared(stream, library):
    array, read = buffer_of(library, stream)
    kernel = dc.compile("__global__ void k(size_t y, int i) { ((float *)y)[i] = -1; }", debug=True)["k"]
    address = array.__cuda_array_interface__["data"][0]
    kernel(address, 99, **ONE, writes=[array[:100]])
    with pytest.raises(dc.BoundsError, match=re.escape("writes[0][100], but writes[0] has 100 elements")):
        kernel(address, 100, **ONE, writes=[array[:100]])
    assert read()[99:101].tolist() == [-1, 100]


@pytest.mark.parametrize("library", ["dynacuda", "torch", "cupy"])
def test_arrays_in_a_struct_are_told_apart(stream, library):
    source = """struct Job { int i; const float *in; float *out[2]; };
        __global__ void k(Job job) { job.out[0][job.i] = job.in[0] + job.out[1][0]; }"""
    kernel, (array, _) = dc.compile(source, debug=True)["k"], buffer_of(library, stream)
    job = {"in": array[:10], "out": [array[10:20], array[20:]]}
    kernel(job | {"i": 9}, **ONE)
    with pytest.raises(dc.BoundsError, match=re.escape("job.out[0][10], but job.out[0] has 10 elements")):
        kernel(job | {"i": 10}, **ONE)


@pytest.mark.parametrize("count", [3, 300])
def test_pointers_in_memory_may_reach_what_reads_and_writes_list(stream, count):
    source = "__global__ void k(float *const *rows, int i) { rows[threadIdx.x][i] += 1; }"
    kernel, matrix = dc.compile(source, debug=True)["k"], stream.zeros((count, 16), "float32")
    rows = [matrix[row, :8] for row in range(count)]
    table = stream.to_device(np.array([row.ptr for row in rows], "uint64"))
    kernel(table, 7, grid=1, block=count, writes=iter(rows))
    assert matrix.to_numpy().sum(0).tolist() == [0] * 7 + [count] + [0] * 8
    for index, options, message in [
        (8, {"writes": rows}, "read of writes[0][8], but writes[0] has 8 elements"),
        (0, {"writes": rows[1:], "reads": rows[:1]}, "write of reads[0][0], but reads[0] is not in writes="),
        (0, {}, "list that array in reads= or writes="),
    ]:
        with pytest.raises(dc.BoundsError, match=re.escape(message)):
            kernel(table, index, grid=1, block=count, **options)


def test_a_matrix_tile_is_checked_to_its_last_element(stream):
    source = """#include <mma.h>
        using namespace nvcuda::wmma;
        __global__ void k(const float *x, float *y, int stride) {
            fragment<accumulator, 16, 16, 16, float> c;
            load_matrix_sync(c, x, stride, mem_row_major);
            store_matrix_sync(y, c, 16, mem_row_major);
        }"""
    kernel, y = dc.compile(source, debug=True)["k"], stream.zeros(256, "float32")
    x = stream.to_device(np.ones(15 * 32 + 16, "float32"))
    kernel(x, y, 32, grid=1, block=32)
    assert y.to_numpy().all()
    with pytest.raises(dc.BoundsError, match=r"kernel.cu:5.*read of x\[0:496\], but x has 495"):
        kernel(x[:-1], y, 32, grid=1, block=32)


@pytest.mark.parametrize("is_traced", [True, False])
def test_a_matrix_tile_and_its_stride_must_be_aligned_as_the_gpu_needs(stream, is_traced):
    source = """#include <mma.h>
        using namespace nvcuda::wmma;
        __global__ void k(const half *x, float *y, int from, int stride, int to) {
            const half *QUALIFIER tile = x + from;
            fragment<matrix_a, 16, 16, 16, half, row_major> a;
            load_matrix_sync(a, tile, stride);
            fragment<accumulator, 16, 16, 16, float> c;
            fill_fragment(c, __half2float(a.x[0]));
            store_matrix_sync(y + to, c, 16, mem_row_major);
        }""".replace("QUALIFIER", "" if is_traced else "volatile")
    kernel, y = dc.compile(source, debug=True)["k"], stream.zeros(258, "float32")
    x = stream.to_device(np.ones(512, "float16"))
    for arguments, message in [
        ((1, 16, 0), "read of x[1:257], which is misaligned: its address must be a multiple of 4"),
        ((0, 17, 0), "read of x[0:271], which is misaligned: its stride must be a multiple of 4 bytes"),
        ((0, 16, 1), "write of y[1:257], which is misaligned: its address must be a multiple of 8"),
    ]:
        with pytest.raises(dc.BoundsError, match=re.escape(message)):
            kernel(x, y, *arguments, grid=1, block=32)
    kernel(x, y, 2, 18, 2, grid=1, block=32)
    assert (y.to_numpy()[2:] == 1).all()


def test_a_thread_that_waits_on_a_bad_address_ends(stream):
    source = "__global__ void k(volatile int *flag) { while (!flag[1]); }"
    with pytest.raises(dc.BoundsError, match=r"flag\[1\]"):
        dc.compile(source, debug=True)["k"](stream.zeros(1, "int32"), grid=1, block=32)


@pytest.mark.parametrize("options", [[], ["-G"]], ids=["optimized", "unoptimized"])
def test_a_thread_s_misses_add_up_across_calls(stream, options):
    # The loop's own end is there so that a failure does not hang.
    source = """__device__ __noinline__ int get(const volatile int *p, int i) { return p[i]; }
        __device__ __noinline__ int twice(const int *p, int i) { return get(p, i) + get(p, i + 1); }
        __device__ int (*way)(const int *, int) = twice;
        __global__ void k(const int *x, volatile int *turns) {
            for (int i = 1; i < 200000; turns[threadIdx.x] = i++) {
                int sum = way(x, i);
                if (sum + get(x, i) + ((const volatile int *)x)[i] == -1) break;
            } }"""
    kernel, turns = dc.compile(source, options=options, debug=True)["k"], stream.zeros(64, "int32")
    for _ in range(2):
        with pytest.raises(dc.BoundsError, match=r"kernel.cu:1, thread \(0, 0, 0\).*read of x\[1\]"):
            kernel(stream.zeros(1, "int32"), turns, grid=1, block=64)
        assert turns.to_numpy().tolist() == [65536 // 4 - 1] * 64


def test_a_graph_reports_each_bad_run_once_at_the_next_wait(stream):
    y, longer = stream.zeros(100, "float32"), stream.zeros(101, "float32")
    step = faults.program()["write_"].bind(y, y, 100, **ONE)
    with stream.capture() as graph:
        step()
        step()
    for _ in range(2):
        graph.launch()
        with pytest.raises(dc.BoundsError, match=r"y\[100\]"):
            stream.synchronize()
        stream.synchronize()
    graph.update(step, y, longer, 100)
    graph.launch()
    assert longer.to_numpy()[100] == 1
    graph.update(step, y, longer, 101)
    graph.launch()
    graph.close()
    with pytest.raises(dc.BoundsError, match=r"y\[101\], but y has 101"):
        y.to_numpy()


def test_a_graph_of_pytorch_reports_at_the_next_wait(device):
    torch = pytest.importorskip("torch")
    y, graph = torch.zeros(200, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        faults.program()["write_"](y, y[:100], 100, **ONE)
    graph.replay()
    with pytest.raises(dc.BoundsError, match=r"y\[100\]"):
        device.synchronize()
    assert not y.any()


def test_threads_that_share_a_kernel_get_their_own_misses(device):
    kernel = faults.program()["write_"]

    def work(size):
        stream, told = device.create_stream(), []
        y = stream.zeros(size, "float32")
        for index in range(60):
            try:
                kernel(y, y, index, **ONE)
            except dc.BoundsError as error:
                told.append((error.index, error.size))
        return told

    runs = {size: in_thread(lambda size=size: work(size)) for size in (10, 30, 50, 60)}
    for size, run in runs.items():
        assert run.result(60) == [(index, size) for index in range(size, 60)]


MISS_THEN_FAULT = """
import sys, numpy as np, dynacuda as dc
source = "__global__ void k(const int *count) { int n = count[blockIdx.x * 32 + threadIdx.x]; %s; }"
kernel, stream = dc.compile(source % sys.argv[1], debug=True)["k"], dc.Device(0).create_stream()
try:
    kernel(stream.to_device(np.ones(31, "int32")), grid=int(sys.argv[2]), block=32)
except dc.CudaError as error:
    print("Caused by", error.__cause__)
"""


@pytest.mark.parametrize(("fault", "grid"), [("assert(n > 0)", 1), ("if (!n) __trap()", 64)])
def test_a_miss_is_told_with_the_fault_that_follows_it(stream, pytestconfig, fault, grid):
    command = [sys.executable, "-c", MISS_THEN_FAULT, fault, str(grid)]
    run = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath, timeout=40)
    assert re.search(r"Caused by k, kernel.cu:1, .*, but count has 31 elements", run.stdout), run


UNDER_SANITIZER = """
import sys, dynacuda as dc
from tests.safe.bounds.faults import FAULTS, program
stream = dc.Device(0).create_stream()
x, y = stream.zeros(100, "f4"), stream.zeros(100, "f4")
for name in sys.argv[1:]:
    program(debug=False, options=("-lineinfo",))[name + "_"](x, y, FAULTS[name].bad, grid=1, block=1)
    stream.synchronize()
"""


def test_the_reports_agree_with_compute_sanitizer(stream, monkeypatch, pytestconfig):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not on the path")
    # It knows nothing of const, sees an atomic in CUDA's header, and ends the process on a misalignment.
    names = ["read", "write", "negative", "far", "vector", "bytes", "null", "loop", "generic", "called"]
    monkeypatch.setenv("DYNACUDA_EXACT_ALLOCATIONS", "1")
    command = ["compute-sanitizer", "--destroy-on-device-error", "kernel", "--show-backtrace", "device"]
    command += ["--report-api-errors", "no"]
    command += [sys.executable, "-c", UNDER_SANITIZER, *names]
    log = subprocess.run(
        command, capture_output=True, text=True, cwd=pytestconfig.rootpath, timeout=40
    ).stdout
    theirs = re.findall(
        r"Invalid __global__ (\w+) of size \d+ bytes\n.* in .*kernel.cu:(\d+)\n"
        r".* by thread (\S+) in block (\S+)",
        log,
    )
    ours = []
    for name in names:
        error = check_fault(faults.program()[name + "_"], name, *buffer_of("dynacuda", stream))
        places = (str(place).replace(" ", "") for place in (error.thread, error.block))
        ours.append((re.search(r": (\w+) of", str(error))[1], str(error.line), *places))
    assert theirs == ours, log
