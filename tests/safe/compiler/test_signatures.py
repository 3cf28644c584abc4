"""Which kernels are found, what they are called, and how many runs of NVRTC it takes."""

import functools

import pytest

from dynacuda import CompileError
from dynacuda.safe._compiler._nvrtc import Nvrtc
from tests.safe.compiler.backends import require_nvcc

SAXPY = """
extern "C" __global__ void saxpy(float a, const float *__restrict__ x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""


def shown(binary):
    return {name: str(entry.signature) for name, entry in binary.kernels.items()}


def test_a_plain_kernel_takes_one_run(build, runs):
    assert shown(build(SAXPY)) == {"saxpy": "saxpy(float a, const float *x, float *y, int n)"}
    assert len(runs) == 1


@pytest.mark.parametrize("options", [[], ["-std=c++11"], ["-rdc=true"], ["-lineinfo"]], ids=str)
def test_asking_for_signatures_changes_neither_code_nor_log(build, runs, options):
    source = SAXPY + "[[deprecated]] __global__ void old(int *p) { int unused; }\n// no newline at the end"
    binary = build(source, options=options)
    [(compiler, request, probe, _)] = runs
    plain = Nvrtc.run(compiler, request, "", [])
    assert probe
    assert "kernel.cu(6)" in plain.log
    assert (binary.ptx, binary.cubin, binary.log) == (plain.ptx, plain.cubin, plain.log)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("__global__ void k(int n) {}", "k(int n)"),
        ("__global__ void k(void) {}", "k()"),
        ("static __global__ void k(int n) {}", "k(int n)"),
        (
            "void __global__ k(int, float *, unsigned long, const short) {}",
            "k(int, float *, unsigned long, short)",
        ),
        ("__global__ void __launch_bounds__(128, (1 + 1)) k(int n) {}", "k(int n)"),
        ("__launch_bounds__(128) __global__ void k(int n) {}", "k(int n)"),
        ("#define BOUNDS(n) __launch_bounds__(n)\n__global__ void BOUNDS(64) k(int n) {}", "k(int n)"),
        ('#define KERNEL extern "C" __global__\nKERNEL void k(int n) {}', "k(int n)"),
        ("__global__ auto k(int n) -> void {}", "k(int n)"),
        ("__global__ void k(int);\n__global__ void k(int n) {}", "k(int n)"),
        ("__global__ void k(int n = (1 < 2), float f = 1) {}", "k(int n, float f)"),
        ("__global__ void k(int a, // b, c\n /* int d, */ \\\n int e) {}", "k(int a, int e)"),
        (
            "__global__ void k(float a[], float b[][4], int (*c)[2]) {}",
            "k(float *a, float (*b)[4], int (*c)[2])",
        ),
        ("__global__ void k(int (*f)(int a, float b)) {}", "k(int (*f)(int, float))"),
        (
            "template <class, int> struct P {}; __global__ void k(P<int, 2> p, P<int, 3>) {}",
            "k(P<int, 2> p, P<int, 3>)",
        ),
        ("namespace n { struct S {}; } __global__ void k(n::S, const n::S *s) {}", "k(n::S, const n::S *s)"),
        ("namespace a { namespace b { __global__ void k(int n) {} } }", "a::b::k(int n)"),
        ("namespace a { __global__ void k(int); } __global__ void a::k(int n) {}", "a::k(int n)"),
        ("namespace a { inline namespace v { __global__ void k(int n) {} } }", "a::v::k(int n)"),
        ("namespace { __global__ void k(int n) {} }", "k(int n)"),
        ('namespace a { extern "C" { __global__ void k(int n) {} } }', "k(int n)"),
        ("__global__ void k(int n) {} __device__ void f(float) {}\n#define k f", "k(int n)"),
        ("#if 0\n__global__ void off(Missing m) {}\n#endif\n__global__ void k(int n) {}", "k(int n)"),
        ("#if 0\nnamespace x { __global__ void off() {} }\n#endif\n__global__ void k(int n) {}", "k(int n)"),
        ("#if 0\n__global__ void k(int a) {}\n#else\n__global__ void k(float b) {}\n#endif", "k(float)"),
        ("#if 0\n__global__ void v() {}\n#endif\n__device__ int v; __global__ void k(int n) {}", "k(int n)"),
        ('__global__ void k(int n) { printf("__global__ void f(int) { /*", \'"\'); }', "k(int n)"),
        (
            "#define T int\n#define type 1\n#define probe 2\n#define N 3\n__global__ void k(T n) {}",
            "k(int n)",
        ),
    ],
)
def test_declarations_are_understood_in_one_run(build, runs, source, expected):
    assert list(shown(build(source)).values()) == [expected]
    assert len(runs) == 1 + ("struct" in source)  # Fields take a run of their own.


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            '#define MAKE(T) extern "C" __global__ void fill_##T(T *p, const T v) {}\nMAKE(int) MAKE(float)',
            {"fill_int": "fill_int(int *, int)", "fill_float": "fill_float(float *, float)"},
        ),
        (
            '#define MAKE(name) extern "C" __global__ void name(const float *) {}\nnamespace n { MAKE(k) }',
            {"k": "k(const float *)"},
        ),
        ("#define NAME real\n__global__ void NAME(const int *p) {}", {"real": "real(const int *)"}),
        (
            "struct S { int a; }; __global__ void k(float *x) {} __global__ void k(S s, int n) {}",
            {"k(float *)": "k(float *x)", "k(S, int)": "k(S s, int n)"},
        ),
        (
            "template <class T, int N> __global__ void k(T *p) {}\n"
            "template __global__ void k<float, -3>(float *);",
            {"k<float, -3>": "k<float, -3>(float *p)"},
        ),
        ("namespace { namespace a { __global__ void k(const int *p) {} } }", {"a::k": "a::k(const int *p)"}),
    ],
)
def test_kernels_that_the_text_hides_take_two_runs(build, runs, source, expected):
    assert shown(build(source)) == expected
    assert len(runs) == 2 + ("struct" in source)


def test_kernels_in_headers_are_found_with_their_names(build, runs, tmp_path):
    (tmp_path / "disk.cuh").write_text("__global__ void on_disk(const int *d) {}")
    binary = build(
        '#include "memory.cuh"\n#include <disk.cuh>',
        headers={"memory.cuh": 'extern "C" __global__ void in_memory(float m) {}'},
        include_dirs=[tmp_path],
    )
    assert shown(binary) == {"on_disk": "on_disk(const int *d)", "in_memory": "in_memory(float m)"}
    assert len(runs) == 1


def test_templates_go_by_the_names_that_were_asked_for(build, runs):
    source = """
    enum class Mode { a, b };
    namespace n { template <class T, Mode M, class... A> __global__ void k(const T *x, A... more) {} }
    template <class T> __device__ T value;
    """
    binary = build(
        source, instantiate=["n::k<size_t, Mode::b>", "n::k<float, Mode::a, int, bool>", "&value<int>"]
    )
    assert [each.type.dtype for each in binary.find("n::k<float,Mode::a,int,bool>").signature.parameters] == [
        None,
        "int32",
        "bool",
    ]
    assert binary.find("n::k< size_t, Mode::b >").signature.parameters[0].type.target.dtype == "uint64"
    assert binary.globals == {"value<int>": "_Z5valueIiE"}
    assert len(runs) == 1


def test_a_kernel_that_is_no_template_may_be_instantiated_too(build):
    assert shown(build("__global__ void k(int n) {}", instantiate=["k"])) == {"k": "k(int n)"}


def test_a_type_that_cannot_be_examined_leaves_the_sizes_and_is_no_failure(build):
    source = "template <class T> struct Bad { T member; }; __global__ void k(Bad<void> *p, float f) {}"
    parameters = build(source).find("k").signature.parameters
    assert [(each.type.kind, each.type.size) for each in parameters] == [("unknown", 8), ("unknown", 4)]


def test_globals_go_by_their_source_names(build):
    source = """
    __device__ int counter; __constant__ float table[4]; namespace n { __device__ double g = 1; }
    __global__ void k() { static int hidden; printf("%d", hidden++); }
    """
    assert build(source).globals == {"counter": "counter", "table": "table", "n::g": "_ZN1n1gE"}


def test_a_mistyped_name_lists_the_kernels(build):
    binary = build(SAXPY + "namespace n { __global__ void k() {} }")
    assert binary.find("_ZN1n1kEv") is binary.find("::n :: k")
    with pytest.raises(KeyError, match=r"no kernel 'saxpi'.*'saxpy', 'n::k'"):
        binary.find("saxpi")


def test_an_overloaded_name_lists_the_overloads(build):
    binary = build("__global__ void k(float *) {} __global__ void k(int *) {}")
    assert binary.find("k(int*)").symbol == "_Z1kPi"
    with pytest.raises(KeyError, match=r"overloaded.*'k\(float \*\)', 'k\(int \*\)'"):
        binary.find("k")


def test_a_template_that_was_not_instantiated_says_how(build):
    with pytest.raises(KeyError, match=r"instantiate=\['k<int>'\]"):
        build("template <class T> __global__ void k(T) {}").find("k<int>")


@pytest.fixture(params=["nvrtc", "nvcc"])
def build_with_either(request, build):
    if request.param == "nvrtc":
        return build
    require_nvcc()
    return functools.partial(build, backend="nvcc", nvrtc=None)


def field_names(binary, kernel):
    ctype = binary.find(kernel).signature.parameters[0].type
    return [field.name for field in (ctype.target or ctype).fields]


HIDDEN_TYPES = """
namespace { struct S { int a; }; enum E { e }; struct Add {}; }
class Owner { struct Private { int b; }; public: typedef Private Public; };
typedef struct { int c; } *Handle;
__global__ void plain(float *x) {}
__global__ void local(S s, E n) {}
__global__ void owned(Owner::Public p) {}
__global__ void unnamed(Handle h) { h->c = 1; }
template <class F> __global__ void apply(F f, float *x) {}
"""


@pytest.mark.parametrize("lto", [False, True])
def test_types_that_cannot_be_named_from_outside_are_known(build_with_either, nvrtc, lto):
    if lto and nvrtc.version < (12, 0):
        pytest.skip("LTO came with CUDA 12")
    binary = build_with_either(HIDDEN_TYPES, instantiate=["apply<Add>"], lto=lto)
    assert shown(binary) == {
        "plain": "plain(float *x)",
        "local": "local(S s, E n)",
        "owned": "owned(Owner::Private p)",
        "unnamed": "unnamed({unnamed} *h)",
        "apply<Add>": "apply<Add>(Add f, float *x)",
    }
    found = [field_names(binary, name) for name in ("local", "owned", "unnamed", "apply<Add>")]
    assert found == [["a"], ["b"], ["c"], []]


@pytest.mark.parametrize("options", [[], ["-rdc=true"], ["-std=c++11"]], ids=str)
def test_asking_about_such_types_adds_no_run_code_or_warning(build, runs, options):
    binary = build(HIDDEN_TYPES, options=options)
    [(compiler, request, _, _), _] = runs
    plain = Nvrtc.run(compiler, request, "", [])
    assert (binary.ptx, binary.cubin, binary.log) == (plain.ptx, plain.cubin, plain.log)


def test_a_function_that_the_source_leaves_undefined_is_still_an_error(build):
    with pytest.raises(CompileError, match="referenced but not defined"):
        build("static __device__ int f(); __global__ void k(int *x) { *x = f(); }")


@pytest.mark.parametrize("lto", [False, True])
def test_a_kernel_that_cannot_be_examined_costs_no_other_its_types(build_with_either, nvrtc, lto):
    if lto and nvrtc.version < (12, 0):
        pytest.skip("LTO came with CUDA 12")
    source = """
    template <class T> struct Bad { T member; };
    __global__ void bad(Bad<void> *p) {}
    extern "C" __global__ void bad_c(Bad<const void> *p) {}
    extern "C" __global__ void good_c(short n) {}
    __global__ void twice(Handle h) {} __global__ void twice(Owner::Public p) {}
    __global__ void twice(char c) {}
    #define MAKE(name, T) __global__ void name##_made(T) {}
    MAKE(owned, Owner::Public) MAKE(unnamed, Handle)
    """
    found = shown(build_with_either(HIDDEN_TYPES + source, instantiate=["apply<Add>"], lto=lto))
    assert set(found.values()) >= {
        *("plain(float *x)", "local(S s, E n)", "owned(Owner::Private p)", "apply<Add>(Add f, float *x)"),
        *("good_c(short n)", "twice(char)", "owned_made(Owner::Private)", "unnamed_made({unnamed} *)"),
        *("bad(<8 bytes>)", "bad_c(<8 bytes>)"),
    }


def test_many_questions_that_fail_cost_one_run_together(build, runs):
    source = "class A { enum E {}; public: typedef E T; }; __global__ void k(float *x) {}"
    source += "".join(f"__global__ void k(A::T, int (*)[{n}]) {{}}" for n in range(1, 20))
    assert shown(build(source))["k(float *)"] == "k(float *x)"
    assert len(runs) == 3


def test_a_struct_that_cannot_be_named_costs_no_other_its_fields(build_with_either):
    source = (
        "__global__ void a(Owner::Public *p, Handle h) {} struct T { int d; }; __global__ void b(T *t) {}"
    )
    assert field_names(build_with_either(HIDDEN_TYPES + source), "b") == ["d"]
