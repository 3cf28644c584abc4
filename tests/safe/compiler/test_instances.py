"""Templates' instances on demand."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe._compiler._nvrtc import Nvrtc
from dynacuda.safe._compiler._stable_symbols import stable_symbol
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


def compiled(backend="nvrtc", source=SOURCE, **arguments):
    if backend == "nvcc":
        require_nvcc()
    return dc.compile(source, backend=backend, **arguments)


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


def is_joined(program, name):
    return program[name]._entry.module is program._module()


def sent(value):
    return pickle.loads(pickle.dumps(value))


COUNTER = """
__device__ __noinline__ int next() { static int count; return ++count; }
__global__ void plain(int *out) { *out = next(); }
template <class T> __global__ void k(T *out) { *out = next(); }
"""
OPERATION = """
typedef float (*Op)(float);
__device__ __noinline__ float twice(float x) { return 2 * x; }
__device__ Op op = twice;
struct Job { Op f; float x; };
template <class T> __global__ void k(Job job, T *out) { *out = job.f(job.x); }
"""
SHAPE = "struct Shape { __device__ virtual int sides() { return 3; } };"
CELL = "inline __device__ int &cell(int i) { static int cells[2] = {1, 2}; return cells[i]; }"
TEMPLATE = "template <class T> __global__ void k(T *out)"
SHARING = {
    "static": (COUNTER, "the static variable count"),
    "static in an unnamed namespace": (f"namespace {{ {COUNTER} }}", "the static variable count"),
    "static that the instance reads": (
        f"{CELL} __global__ void plain(int i) {{ cell(i) = 5; }} {TEMPLATE} {{ *out = cell(*out); }}",
        "the static variable cells",
    ),
    "static that the instance writes": (
        f"{CELL} __global__ void plain(int *i) {{ *i = cell(*i); }} {TEMPLATE} {{ cell(*out) = 5; }}",
        "the static variable cells",
    ),
    "static whose address is given away": (
        f"{CELL} __global__ void plain(int **p) {{ *p = &cell(1); }} {TEMPLATE} {{ *out = cell(*out); }}",
        "the static variable cells",
    ),
    "variable after a block of assembly": (
        rf'__device__ int v; {TEMPLATE} {{ asm volatile("{{\n membar.gl;\n}}\n" ::: "memory"); *out = v; }}',
        "the variable v",
    ),
    "function pointer": (OPERATION, "function pointers"),
    "virtual call": (
        f"{SHAPE} __global__ void make(Shape *s) {{ new (s) Shape; }}"
        f"{TEMPLATE} {{ *out = ((Shape *)out)->sides(); }}",
        "virtual functions",
    ),
    "address of a function": (
        "__device__ int one() { return 1; } __global__ void call(int (**f)(), int *out) { *out = (*f)(); }"
        f"{TEMPLATE} {{ *(int (**)())out = one; }}",
        "function pointers",
    ),
}


@pytest.mark.parametrize("several", [False, True], ids=["one arch", "several"])
@pytest.mark.parametrize("case", SHARING)
def test_an_instance_shares_statics_and_functions_or_is_refused(device, case, several):
    (source, what), arch = SHARING[case], ["sm_80", device.arch] if several else None
    assert is_joined(dc.compile(source, arch=arch), "k<int>")
    program = dc.compile(source, arch=arch)
    assert program.handle
    words = rf"{what}.*instantiate=\['k<int>'\]"
    is_doubtful = case == "static whose address is given away"
    with (
        pytest.warns(RuntimeWarning, match=words)
        if is_doubtful
        else pytest.raises(dc.StateError, match=words)
    ):
        program["k<int>"]


@pytest.mark.any_driver
def test_an_instance_with_function_pointers_of_its_own_is_only_warned_of(device):
    program = dc.compile(f"""
        template <class T> __device__ T square(T x) {{ return x * x; }}
        template <class T> __device__ T next(T x) {{ return x + 1; }}
        {TEMPLATE} {{ T (*each[2])(T) = {{square<T>, next<T>}}; *out = each[int(out[1])](*out); }}""")
    assert program["k<int>"].handle
    with pytest.warns(RuntimeWarning, match="function pointers"):
        assert program["k<float>"].handle


def test_an_edit_to_a_header_that_changes_no_code_stops_nothing(tmp_path):
    (tmp_path / "a.h").write_text("#define V 3\n")
    program = dc.compile(f"#include <a.h>\n{TEMPLATE} {{ *out = V; }}", arch="sm_80", include_dirs=[tmp_path])
    program["k<int>"], program["k<float>"]
    (tmp_path / "a.h").write_text("#define V 3\n// A comment.\n")
    program.save(tmp_path / "k.dcprog")
    assert sorted(dc.load_program(tmp_path / "k.dcprog")) == ["k<float>", "k<int>"]


@pytest.mark.parametrize("variant", ["plain", "several", "-G", "-lineinfo", "nvcc"])
def test_constants_and_shared_memory_are_no_obstacle_to_a_late_instance(device, variant):
    source = """
    __device__ int viewed;
    inline __device__ double work(int i) {
        static const int primes[] = {2, 3, 5, 7};
        static constexpr double halves[] = {0.5, 1.5};
        static const char *const words[] = {"a", "b"};
        __shared__ int tile[32];
        tile[threadIdx.x] = i;
        assert(i < 2);
        printf("%s", words[i]);
        return primes[i] + halves[i] + tile[i] + sin(1e9 * i);
    }
    __global__ void plain(int *out) { *out = work(*out); }
    template <class T> __global__ void k(T *out) { *out = work(*out); }
    """
    program = compiled(
        "nvcc" if variant == "nvcc" else "nvrtc",
        "#include <assert.h>\n#include <stdio.h>\n" + source,
        arch=["sm_80", device.arch] if variant == "several" else None,
        options=[variant] * variant.startswith("-"),
    )
    program.get_global("viewed", np.int32)
    assert not is_joined(program, "k<int>")
    assert list(program._module().binary.globals) == ["viewed"]


def test_a_late_instance_may_have_the_only_copy_of_a_static(device):
    program = dc.compile("""
    template <class T> __device__ int next() { static int count; return ++count; }
    template <class T, int N> __global__ void k(T *out) { *out = N * next<T>(); }""")
    assert program.handle and program["k<int, 1>"] and program["k<float, 1>"]
    with pytest.raises(dc.StateError, match="static variable count"):
        program["k<int, 2>"]


@pytest.mark.gpu
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_static_is_one_variable_for_all_kernels(stream, backend):
    program, out = compiled(backend, COUNTER), stream.zeros(1, "int32")
    for kernel in program["plain"], program["k<int>"]:
        kernel(out, grid=1, block=1)
    assert out.item() == 2


@pytest.mark.gpu
@pytest.mark.parametrize("backend", BACKENDS)
def test_an_instance_calls_a_function_of_its_program(stream, backend):
    program, out = compiled(backend, OPERATION), stream.zeros(1, "float32")
    kernel = program["k<float>"]
    kernel({"f": program.get_global("op", "uint64").item(), "x": 4}, out, grid=1, block=1)
    assert out.item() == 8


UNNAMED = """
namespace v1 { namespace {
__device__ int c;
__global__ void set(int value) { c = value; }
template <class T> __global__ void get(T *out) { *out = c; }
template <class T> __global__ void idle(T *out) {}
} }
"""


def unnamed_program(backend, python, cache_dir, **arguments):
    """Under NVRTC the symbols hold the id of the process that filled the cache."""
    if backend == "nvrtc":
        code = f"import dynacuda\ndynacuda.compile({UNNAMED!r}, **{arguments!r})"
        assert python(code, env={"DYNACUDA_CACHE_DIR": cache_dir}).returncode == 0
    return compiled(backend, UNNAMED, **arguments)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("arguments", [{}, {"relocatable": True}], ids=["whole", "relocatable"])
def test_instances_in_an_unnamed_namespace(python, cache_dir, backend, arguments):
    program = unnamed_program(backend, python, cache_dir, arch="sm_80", **arguments)
    early = program[program.kernel_names[0]]
    first = early._entry.symbol
    getter = program["v1::get<int>"]
    assert is_joined(program, "v1::get<int>") and early._entry.symbol != first
    assert program["v1::idle<unsigned>"] is program["v1::idle<unsigned int>"]
    assert len(program.kernel_names) == 3
    assert all(f".entry {kernel._entry.symbol}(" in program.ptx for kernel in (early, getter))
    copy, kernel = sent((program, early))
    assert copy["v1::idle<unsigned>"] is copy["v1::idle<unsigned int>"]
    assert kernel._entry.module is copy._module()


@pytest.mark.parametrize("arch", ["sm_90", ["sm_80", "sm_90"]], ids=str)
def test_a_kernel_that_was_handed_out_launches_its_new_symbol(python, cache_dir, fake, stream, arch):
    program = unnamed_program("nvrtc", python, cache_dir, arch=arch)
    setter = program["v1::set"]
    program["v1::get<int>"]
    setter(7, stream=stream, grid=1, block=1)
    assert setter is program["v1 :: set"]


def test_a_stable_symbol_drops_only_what_differs_between_compiles():
    def symbol(name, tail, file="k_cu"):
        scope = f"_GLOBAL__N__00000000_{len(file)}_{file}_3c58536a{tail}"
        return f"_ZN2v1{len(scope)}{scope}{len(name)}{name}Ev"

    assert stable_symbol(symbol("j", "_7")) == stable_symbol(symbol("j", "_30605", "x" * 97)) == "_ZN2v1?1jEv"
    assert stable_symbol(symbol("j", "")) != stable_symbol(symbol("k", ""))


@pytest.mark.gpu
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("variant", ["plain", "several", "debug"])
def test_a_kernel_that_was_handed_out_runs_after_its_symbol_changed(
    python, cache_dir, device, stream, backend, variant
):
    arch = ["compute_75", device.arch] if variant == "several" else device.arch
    program = unnamed_program(backend, python, cache_dir, arch=arch, debug=variant == "debug")
    setter, getter, out = program["v1::set"], program["v1::get<int>"], stream.zeros(1, "int32")
    setter(7, stream=stream, grid=1, block=1)
    getter(out, grid=1, block=1)
    assert out.item() == 7


@pytest.fixture(params=["fresh", "cached", "uncached", "volatile"])
def with_header(request, tmp_path):
    """A program, and the header that it included."""
    (header := tmp_path / "v.h").write_text("#define V 7001\nstruct P { int a; float b; };")
    source = (
        """#include "v.h"
    __device__ int c;
    __global__ void k(P p, float *out) { *out = p.b + c; *(int *)(out + 1) = V; }
    __global__ void other() {}
    template <class T> __global__ void idle(T *out) {}
    template <class T> __global__ void get(T *out) { *out = c; }
    """
        + 'static_assert(sizeof __DATE__, "");' * (request.param == "volatile")
    )
    for _ in range(1 + (request.param == "cached")):
        program = dc.compile(source, arch="sm_80", include_dirs=[tmp_path], cache=request.param != "uncached")
    return program, header


def edit(header):
    header.write_text("#define V 7002\nstruct P { float b; int a; };")


@pytest.mark.parametrize("change", [edit, Path.unlink])
def test_saving_keeps_the_code_that_was_compiled(with_header, change, tmp_path):
    program, header = with_header
    assert program["idle<unsigned>"] is program["idle<unsigned int>"]
    change(header)
    program.save(tmp_path / "p.dcprog")
    for copy in dc.load_program(tmp_path / "p.dcprog"), sent(program):
        assert "7001" in copy.ptx and copy["idle<unsigned>"] is copy["idle<unsigned int>"]


@pytest.mark.parametrize("change", [edit, Path.unlink])
def test_kernels_pickle_when_their_program_cannot_be_compiled_again(with_header, change):
    program, header = with_header
    kernels = [program[name] for name in ("k", "other", "idle<int>", "idle<char>")]
    change(header)
    copies = sent(kernels)
    assert all("7001" in kernel._entry.module.binary.ptx for kernel in copies)
    assert copies[0]._entry.module is copies[1]._entry.module
    with pytest.raises(dc.StateError, match=r"header .*v\.h has changed"):
        pickle.dumps(program)


def test_instances_are_compiled_together_once(with_header, runs):
    program, header = with_header
    assert program["idle<int>"] and program["idle<char>"] and program["get<int>"]
    first, before = pickle.dumps(program), len(runs)
    header.unlink()
    assert pickle.dumps(program) == first and len(runs) == before


@pytest.mark.parametrize("earlier", [[], ["get<char>"]], ids=str)
def test_a_changed_header_never_replaces_a_kernel(with_header, earlier):
    program, header = with_header
    list(map(program.__getitem__, earlier))
    ptx, text = program.ptx, header.read_text()
    edit(header)
    with pytest.raises(dc.StateError, match=r"header .*v\.h has changed.*get<int>"):
        program["get<int>"]
    assert program.ptx == ptx
    program["idle<int>"]
    header.write_text(text)
    assert is_joined(program, "get<int>")
    with pytest.raises(dc.StateError, match=r"header .*v\.h has changed"):
        pickle.dumps(program)  # Its instance idle<int> is from the other text.


def test_a_header_that_is_saved_during_the_compile_has_changed(with_header, monkeypatch):
    (program, header), run = with_header, Nvrtc.run
    monkeypatch.setattr(Nvrtc, "run", lambda *arguments: edit(header) or run(*arguments))
    with pytest.raises(dc.StateError, match=r"header .*v\.h has changed"):
        program["get<int>"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_header_that_is_shadowed_has_changed(backend, tmp_path):
    folders = [tmp_path / "first", tmp_path / "second"]
    list(map(Path.mkdir, folders))
    (folders[1] / "v.h").write_text("__device__ int c = 1;")
    source = f"#include <v.h>\n{TEMPLATE} {{ *out = c; }}"
    program = compiled(backend, source, arch=["sm_80", "sm_90"], include_dirs=folders)
    program["k<int>"]
    (folders[0] / "v.h").write_text("__device__ int c = 2;")
    with pytest.raises(dc.StateError, match=r"header .*v\.h has changed"):
        program["k<char>"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_inline_namespace_may_be_left_out(backend):
    source = """namespace a {
    inline namespace v1 { __global__ void k(float *x) {} }
    namespace v0 { __global__ void k(int *x) {} __global__ void old() {} }
    }"""
    program = compiled(backend, source, arch="sm_80")
    with pytest.raises(KeyError, match=r"Did you mean.*'a::v1::k'"):
        sent(program)["a::k"]
    assert program["a::k"] is program["a::v1::k"]
    assert len(program.kernel_names) == 3 and sent(program)["a::k"].signature == program["a::k"].signature
    with pytest.raises(KeyError, match="Did you mean 'a::v0::old'"):
        program["a::old"]
