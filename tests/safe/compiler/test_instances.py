"""Templates' instances on demand."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dynacuda as dc
from tests.safe.compiler.backends import require_nvcc

SOURCE = """
typedef float real;
template <class T, int N = 4> __global__ void fill(T *out, T value) { out[threadIdx.x] = value * N; }
__device__ int total;
__constant__ int table[2] = {5, 7};
__device__ __noinline__ void add(int n) { atomicAdd(&total, n); }
template <int N> __global__ void count() { add(N); }
template <class T> __global__ void look(T *out) { out[threadIdx.x] = table[threadIdx.x]; }
__global__ void plain(int *out) { *out = total; }
"""
BACKENDS = ["nvrtc", "nvcc"]


def compiled(backend="nvrtc", **arguments):
    if backend == "nvcc":
        require_nvcc()
    return dc.compile(SOURCE, backend=backend, **arguments)


def test_an_instance_is_compiled_once_and_cached(runs):
    program = compiled(arch="sm_80")
    before = len(runs)
    assert str(program["fill<short, 2>"].signature) == "fill<short, 2>(short *out, short value)"
    assert program["fill<short, 2>"] is program["fill<short, 2>"]
    assert program.kernel_names == ["plain", "fill<short, 2>"]
    compiled(arch="sm_80")["fill<short, 2>"]
    assert len(runs) == before + 1


@pytest.mark.parametrize("instantiate", [[], ["fill<real>"]], ids=str)
def test_equivalent_spellings_give_one_kernel(instantiate):
    program = compiled(arch="sm_80", instantiate=instantiate)
    spellings = ["fill<float>", "fill<real, 4>", "::fill<decltype(1.f), 2 + 2>"]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(program.__getitem__, spellings))
    assert len({program[name]._entry.module for name in spellings}) == 1
    assert len(program.kernel_names) == 2


def test_a_bad_instance_is_both_a_missing_key_and_a_compile_error():
    with pytest.raises(KeyError, match=r"(?s)no kernel 'fill<nothing>'.*\"nothing\" is undefined") as error:
        compiled(arch="sm_80")["fill<nothing>"]
    assert isinstance(error.value, dc.CompileError) and "nothing" in error.value.log


def test_an_instance_comes_from_the_file_as_it_was_compiled(tmp_path, monkeypatch):
    (tmp_path / "k.cu").write_text('#include "t.h"\ntemplate <int N> __global__ void k(T *x) {}')
    (tmp_path / "t.h").write_text("typedef short T;")
    monkeypatch.chdir(tmp_path)
    program = dc.compile(type(tmp_path)("k.cu"), arch=["sm_80", "compute_90"])
    (tmp_path / "k.cu").unlink()
    monkeypatch.chdir(tmp_path.parent)
    assert str(program["k<1>"].signature) == "k<1>(short *x)"


def test_an_instance_of_code_for_linking_is_linked():
    program = compiled(arch="sm_80", relocatable=True)
    program["fill<int>"]
    assert "fill<int>" in dc.link([program]).kernel_names


@pytest.mark.gpu
@pytest.mark.parametrize("backend", BACKENDS)
def test_instances_run_and_share_the_programs_variables(stream, backend):
    program = compiled(backend)
    counters = [program["count<2>"], program["count<30>"]]
    for counter in counters:
        counter(grid=1, block=1)
    out = stream.to_device(np.zeros(2, np.int32))
    program["plain"](out, grid=1, block=1)
    assert out.to_numpy()[0] == 32
    program["fill<int, 3>"](out, 2, grid=1, block=2)
    assert out.to_numpy().tolist() == [6, 6]
    program["look<int>"](out, grid=1, block=2)
    assert out.to_numpy().tolist() == [5, 7]
    assert program.get_global("total", np.int32).item() == 32


def test_a_variable_never_has_two_copies_that_could_differ(device):
    program = compiled()
    assert program.handle
    with pytest.raises(dc.StateError, match=r"variable total.*instantiate=\['count<1>'\]"):
        program["count<1>"]
    program["look<int>"]
    with pytest.raises(dc.StateError, match="look<int> was compiled on demand"):
        program.get_global("table", np.int32)
    program = compiled()
    program.get_global("table", np.int32)
    with pytest.raises(dc.StateError, match="variable table"):
        program["look<int>"]
