"""The standard headers, constants and options that code written for nvcc uses, under NVRTC."""

import random
import re
import sys

import numpy as np
import pytest

from dynacuda import CompileError
from dynacuda.safe._compiler import _standard_headers, recipe_of
from dynacuda.safe._compiler._nvrtc import Nvrtc
from dynacuda.safe._compiler._options import read_options

KERNEL = 'extern "C" __global__ void k(float *x) { *x = x[1] / x[2]; }\n'
C_HEADERS = [
    "assert",
    "float",
    "inttypes",
    "limits",
    "math",
    "stddef",
    "stdint",
    "stdio",
    "stdlib",
    "string",
    "time",
]
INTEGERS = {"SHRT": np.int16, "INT": np.int32, "LLONG": np.int64, "INTPTR": np.int64}
INTEGERS |= {f"INT{kind}{bits}": f"int{bits}" for bits in (8, 16, 32, 64) for kind in ("", "_LEAST")}


def includes(names):
    return "".join(f"#include <{name}>\n" for name in names)


def test_the_limits_are_right_in_constants_and_in_conditions(build):
    facts = ["sizeof(uintptr_t) == sizeof(void *)", "SIZE_MAX == (size_t)-1", "offsetof(float4, z) == 8"]
    facts += ["INFINITY > FLT_MAX", "-HUGE_VAL < -DBL_MAX", "NAN != NAN", f"M_PI == {np.pi}"]
    conditions = ["(UINT64_C(1) << 63) > 0", "CHAR_BIT == 8"]
    for name, dtype in INTEGERS.items():
        info = np.iinfo(dtype)
        conditions += [f"{name}_MIN + 1 == -{info.max}", f"{name}_MAX == {info.max}"]
        conditions += [f"U{name}_MAX == {2 * info.max + 1}ULL"]
    for name, info in (("FLT", np.finfo(np.float32)), ("DBL", np.finfo(np.float64))):
        values = {"MAX": info.max, "MIN": info.tiny, "EPSILON": info.eps, "DIG": info.precision}
        values |= {"MANT_DIG": info.nmant + 1, "MAX_EXP": info.maxexp, "MIN_EXP": info.minexp + 1}
        facts += [f"{name}_{key} == {float(value)!r}" for key, value in values.items()]
    source = includes(f"{name}.h" for name in C_HEADERS)
    source += "".join(f'static_assert({fact}, "");\n' for fact in facts + conditions)
    source += "".join(f"#if !({condition})\n#error {condition}\n#endif\n" for condition in conditions)
    assert build(source + KERNEL).log == ""


def test_infinity_and_nan_have_their_bits(build):
    ptx = build("#include <math.h>\n__global__ void k(float *x) { x[0] = -INFINITY; x[2] = NAN; }").ptx
    stored = np.array([int(n) % 2**32 for n in re.findall(r"(?<=, )-?\d{6,}", ptx)], np.uint32).view(
        np.float32
    )
    assert stored[stored == stored].tolist() == [-np.inf] and np.isnan(stored).sum() == 1


@pytest.mark.parametrize("is_libcuxx_first", [False, True])
def test_the_cxx_headers_work_together_and_beside_libcuxx(build, is_libcuxx_first):
    names = [
        *(f"c{name}" for name in C_HEADERS),
        "algorithm",
        "type_traits",
        "limits",
        "utility",
        "cuda/std/cstdint",
    ]
    source = includes(names[::-1] if is_libcuxx_first else names)
    source += """
    using namespace std;
    template <class T, std::enable_if_t<std::is_floating_point<T>::value, int> = 0>
    __global__ void k(T *x, std::uint8_t n, std::size_t size) {
        assert(n < UINT8_MAX);
        std::swap(x[0], x[1]);
        x[2] = std::max(std::sqrt(x[0]), std::numeric_limits<T>::lowest()) + std::abs(x[1]) + min(n, 2);
        if (std::isnan(x[0]) || isinf(sqrt(abs(x[1])))) std::printf("%" PRIu64, uint64_t(std::move(size)));
    }"""
    binary = build(source, instantiate=["k<float>"])
    assert (list(binary.kernels), binary.log) == (["k<float>"], "")


@pytest.mark.downloads
def test_complex_numbers_and_containers(build):
    source = includes(["cmath", "complex", "array", "tuple"])
    source += """__global__ void k(std::complex<float> *z, float *x) {
        std::array<float, 2> a{std::abs(*z), abs(std::exp(*z))}; *x = std::get<0>(std::make_tuple(a[0])); }"""
    assert build(source).find("k").signature.parameters[0].type.target.dtype == "complex64"


SAME = "template <class A, class B> constexpr bool same = false;\n"
SAME += "template <class A> constexpr bool same<A, A> = true;\n"
OF_TWO = ["atan2", "copysign", "fdim", "fmax", "fmin", "fmod", "hypot", "nextafter", "pow", "remainder"]
ARGUMENTS = dict.fromkeys(OF_TWO, "x, x") | {"fma": "x, x, x", "frexp": "x, p", "remquo": "x, x, p"}
ARGUMENTS |= {"ldexp": "x, 1", "scalbn": "x, 1"}
CALLS = [
    f"{name}({ARGUMENTS.get(name, 'x')})"
    for name in _standard_headers.REAL_FUNCTIONS.split()
    if name != "modf"
]


@pytest.mark.parametrize("prefix", ["", "std::"])
def test_math_takes_integers_and_mixed_arguments_as_doubles(build, prefix):
    doubles = ["sqrt(x)", "pow(x, 2)", "pow(f, 2.0)", "fmax(1.0, f)", "floor(1ULL)", "exp('a')"]
    facts = [f"same<decltype({prefix}{call}), double>" for call in doubles]
    facts += [f"same<decltype({prefix}{call}), float>" for call in ("sqrt(f)", "pow(f, x)", "fmax(f, 0)")]
    body = "".join(f"*out += {prefix}{call};\n" for call in CALLS)
    body += "".join(f"static_assert({fact});\n" for fact in facts)
    source = f"#include <cmath>\n{SAME}__global__ void k(double *out, int x, int *p, float f) {{\n{body}}}"
    assert build(source, arch="compute_80").log == ""


def test_what_cannot_be_supplied_leaves_the_sources_own_error(build):
    with pytest.raises(CompileError, match=r"kernel\.cu\(1\): error: more than one") as error:
        build("__global__ void k(double *out, int n) { *out = sqrt(n); }", options=["-std=c++03"])
    assert "__dc" not in error.value.log


def test_an_integers_root_is_the_doubles(build):
    source = "__global__ void k(double *out, int n) { *out = sqrt(N); }"
    assert build(source.replace("N", "n")).cubin == build(source.replace("N", "(double)n")).cubin


@pytest.mark.downloads
@pytest.mark.parametrize(
    "names", [["cmath", "complex", "array"], ["functional", "complex", "cmath"]], ids=str
)
def test_using_namespace_std_beside_libcuxxs_functions(build, names):
    source = includes([*names, "algorithm", "cstdlib", "cuda_fp16.h"]) + SAME + "using namespace std;\n"
    source += """__global__ void exp(float *out, float x, int *p, short s, complex<float> z) {
        *out = abs(sqrt(z)) + std::abs(pow(z, 2.f)) + sqrt(*p) + std::log(*p) + sqrtf(x) + abs(*p) + labs(*p);
        *out += max(s, s) + clamp(s, s, s) + std::sqrt(x) + cuda::std::sqrt(x) + std::min({x, 1.f});
        static_assert(same<decltype(sqrt(x)), float> && same<decltype(sqrt(*p)), double>);
    """
    binary = build(source + "".join(f"*out += {call};\n" for call in CALLS) + "}", arch="compute_80")
    assert (list(binary.kernels), binary.log) == (["exp"], "")


def test_lists_bytes_and_sizes(build):
    facts = ["std::max({1, 3, 2}) == 3", "std::min({2, 1, 3}) == 1", "std::max({2, 1, 3}, Greater()) == 1"]
    facts += ["std::min(1, 2, Greater()) == 2", "sizeof(ssize_t) == sizeof(size_t)", "ssize_t(-1) < 0"]
    facts += ["std::to_integer<int>(~std::byte{1} << 4 | std::byte{3} & std::byte{6}) == 0xe2"]
    source = includes(["algorithm", "cstddef", "stdio.h"])
    source += "struct Greater { __device__ constexpr bool operator()(int a, int b) { return a > b; } };\n"
    source += "".join(f"static_assert({fact});\n" for fact in facts)
    binary = build(source + "__global__ void k(std::byte *b) { *b ^= b[1]; *b >>= 1; }")
    assert binary.find("k").signature.parameters[0].type.target.dtype == "uint8"


def test_numbers_are_classified(build):
    classes = {"NAN": "NAN", "-INFINITY": "INFINITE", "-0.0": "ZERO", "0": "ZERO", "7": "NORMAL"}
    classes |= {"1e-40f": "SUBNORMAL", "1e-40": "NORMAL", "1e-310": "SUBNORMAL", "FLT_MIN": "NORMAL"}
    facts = [f"std::fpclassify({value}) == FP_{name}" for value, name in classes.items()]
    facts += ["std::isnormal(1.f)", "!isnormal(0.0)"]
    body = f"*x = {' && '.join(facts)} ? 7001 : 7002;"
    ptx = build(includes(["cmath"]) + f"__global__ void k(int *x) {{ {body} }}").ptx
    assert re.findall(r"\b700\d\b", ptx) == ["7001"]


def test_constants_need_no_include_and_leave_line_numbers(build):
    source = "__global__ void k(uint *n, float *x) {\n*x = *n < UINT32_MAX ? -INFINITY : M_PI; int unused; }"
    binary = build(source)
    assert str(binary.find("k").signature) == "k(unsigned int *n, float *x)"
    assert "kernel.cu(2)" in binary.log


@pytest.mark.parametrize(
    "own",
    [
        "typedef unsigned long uint64_t; constexpr float INFINITY = 1e30f; enum { INT_MAX };",
        "#include <stdint.h>\ntypedef unsigned long uintptr_t; constexpr int32_t INT32_MAX = 1;",
        "#if __has_include(<cstdint>)\n#error\n#endif",
        "namespace std { template <class A, class B> struct is_same {}; }",
        "constexpr float M_PI = 3; __device__ float f() { return M_PI + NAN; }",
        "#include <cstddef>\nusing namespace std; typedef char byte; typedef int ssize_t; byte __device__ b;",
        "#include <cmath>\n__device__ int sqrt(int), fpclassify(float); enum { FP_NAN };",
    ],
)
def test_a_source_that_makes_do_without_them_still_compiles(build, own):
    assert list(build(f"{own}\n{KERNEL}").kernels) == ["k"]


def test_the_hosts_c_library_beside_cudas_headers_is_not_read(build, nvrtc, tmp_path, monkeypatch):
    (tmp_path / "stdio.h").write_text("#error the host's")
    monkeypatch.setattr(type(nvrtc), "_include_dirs", lambda self: [str(tmp_path)])
    assert list(build(includes(["stdio.h"]) + KERNEL).kernels) == ["k"]


def test_a_standard_header_does_not_hide_an_includers_neighbour(build, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/a.h").write_text('#include "math.h"')
    (tmp_path / "lib/math.h").write_text("constexpr float OWN = 1;")
    source = includes(["math.h", "lib/a.h"]) + "#ifdef M_PI\n" + KERNEL.replace("x[2]", "OWN") + "#endif"
    assert list(build(source, include_dirs=[tmp_path]).kernels) == ["k"]


def test_every_definition_stands_alone():
    definitions = _standard_headers.DEFINITIONS
    for name, text in definitions.items():
        assert set(re.findall(r"\w+", text)) & definitions.keys() == {name}


@pytest.mark.parametrize(
    "host_code",
    [
        "int main() { return 0; }",
        "void launch(float *x) { k<<<1, 1>>>(x); }",
        "#include <vector>",
        "#include <cublas_v2.h>\nvoid f() { cublasCreate(0); }",
        "#include <cuda.h>\nvoid launch(float *x) { k<<<1, 1>>>(x); }",
    ],
)
def test_host_code_points_to_nvcc(build, nvrtc, host_code):
    if nvrtc.version < (12, 0) and "<cuda.h>" in host_code:
        pytest.skip("NVRTC 11 takes the launcher for a device function, and drops it")
    with pytest.raises(CompileError, match='backend="nvcc"'):
        build(KERNEL + host_code)


def test_a_makefiles_options_work(build):
    flags = (
        "-O3 -g -m64 -std c++17 -use_fast_math -Xcompiler -fPIC -Xptxas -v -maxrregcount 32 -arch sm_80 -lm"
    )
    flags += " --expt-relaxed-constexpr --extended-lambda -Werror all-warnings -D N=2 -rdc false"
    source = "constexpr int twice(int n) { return 2 * n; }\n" + KERNEL.replace("x[2]", "x[twice(N)]")
    binary = build(source, options=flags.split())
    assert "div.approx" in binary.ptx and "+16]" in binary.ptx and "registers" in binary.log
    assert build(source, options=[flags]) == binary
    with pytest.raises(CompileError, match="unused"):
        build(source.replace("*x =", "int unused; *x ="), options=[flags])


def test_however_options_are_typed_they_read_the_same():
    pairs = [
        ("-D", "--define-macro", "A=1"),
        ("-I", "--include-path", "x"),
        ("-Xptxas", "--ptxas-options", "-v"),
    ]
    pairs += [("-rdc", "--relocatable-device-code", "true"), ("-include", "--pre-include", "a.h")]
    pairs += [("-arch", "--gpu-architecture", "sm_80"), ("-isystem", "--system-include", "y")]
    expected = (["-DA=1", "-Xptxas=-v", "-include=a.h"], ["sm_80"], ["x", "y"], True, False)
    generator = random.Random(0)
    for _ in range(200):
        options = []
        for *flags, value in pairs:
            flag = generator.choice(flags)
            options += generator.choice([[flag, value], [f"{flag}={value}"], [f" {flag} {value}"]])
        assert read_options(options) == expected


@pytest.mark.parametrize(
    ("options", "field", "expected"),
    [
        (["-DT=unsigned int", '-DS="a, b"'], "others", ["-DT=unsigned int", '-DS="a, b"']),
        (["-I/my folder", '-I"b"'], "include_dirs", ["/my folder", "b"]),
        (["-gencode", "arch=compute_80,code=[sm_80,compute_80]"], "archs", ["sm_80", "compute_80"]),
        (["-arch=compute_80", "-code=sm_86"], "archs", ["sm_86"]),
        (["-arch=native"], "archs", []),
        (["-DF=a - b", "-DG=a -b -1", "-DH=(a -DT)"], "others", ["-DF=a - b", "-DG=a -b -1", "-DH=(a -DT)"]),
        (
            ['-DS="a -O3"', "-DF(a, b)=a -b", "-D", "G=a -g"],
            "others",
            ['-DS="a -O3"', "-DF(a, b)=a -b", "-DG=a -g"],
        ),
        (["-I/a - b", "-I/José's -DM=1"], "include_dirs", ["/a - b", "/José's"]),
        (["-Xcompiler=-fPIC -Wall -O2"], "others", ["-Xcompiler=-fPIC -Wall -O2"]),
    ],
)
def test_values_stay_whole(options, field, expected):
    assert getattr(read_options(options), field) == expected


@pytest.mark.parametrize(
    "options",
    [
        ["-DX=1", "-DM=2"],
        ["-DX", "-DM"],
        ["-UX", "-g"],
        ["-DN=4", "-O3"],
        ["-D N=4", "-D M=2", "-DDEBUG", "-G"],
        ["-DN=4", "-lineinfo"],
        ["-DN=4", "-I ."],
        ["-DT=unsigned int", "--use_fast_math", "-Xptxas -v"],
        ['-DS="a b"', "-std=c++17", "-DF=a - b"],
        ["-I/my folder", "-DM=2"],
        ['-I"/a -b"', "-Ic", "-w"],
        ["-L/usr/lib", "-lm", "-DM"],
        ["-include a.h", "-isystem b", "-arch sm_80"],
        ["--define-macro N=4", "-rdc true"],
        ["-Xptxas=-v", "-DM=1"],
        ["-Xcompiler=-fPIC -Wall", "--use_fast_math", "-Xptxas=-O3 -v", "-G"],
    ],
    ids=" ".join,
)
def test_a_value_ends_where_the_next_option_starts(options):
    assert read_options([" ".join(options)]) == read_options(options)


def test_a_folder_that_exists_may_look_like_options(tmp_path):
    (folder := tmp_path / "a -DM=1").mkdir()
    assert read_options([f"-I{folder}"])[:3] == ([], [], [str(folder)])


@pytest.mark.parametrize("option", ["-DF=a -g", "-DN=4 -DDEBUG", "-DN=hi -lo", "-DF=a -L/2"])
def test_a_word_that_may_be_an_option_or_an_operand_is_warned_of(option):
    with pytest.warns(RuntimeWarning, match="a string of its own") as caught:
        assert read_options([option]).others == [option]
    assert str(["-D", option[2:]]) in str(caught[0].message)


def test_an_operand_of_a_macro_is_no_option():
    assert read_options(["-DF(x)=a + --count -O3"]).others == ["-DF(x)=a + --count", "-O3"]


def test_a_file_of_options_is_read_each_time(build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "outer").write_text('-I"a b" -O3\n--options-file inner')
    for index in (1, 3):
        (tmp_path / "inner").write_text(f"-DINDEX={index},OTHER='a' \"-DTYPE=unsigned int\" -DLIST(a,b)=1")
        macros = [f"-DINDEX={index}", "-DOTHER='a'", "-DTYPE=unsigned int", "-DLIST(a,b)=1"]
        assert read_options(["-optf=outer"])[:3] == (["-O3", *macros], [], ["a b"])
        assert f"+{4 * index}]" in build(KERNEL.replace("x[1]", "x[INDEX]"), options=["-optf outer"]).ptx
    (tmp_path / "inner").write_text("-optf outer")
    with pytest.raises(ValueError, match="names itself"):
        read_options(["-optf=outer"])


@pytest.mark.parametrize(
    "options",
    [["-Xptxas", "-O3,-v"], ["-Xptxas '-O3 -v'"], ["-Xptxas", "-O3 -v"], ['-Xptxas="-O3 -v"']],
    ids=str,
)
def test_options_for_the_assembler_may_be_a_list(build, options):
    assert "registers" in build("__global__ void k() {}", options=options).log


def test_options_for_the_host_and_the_output_have_no_effect(build):
    flags = (
        "-Xfatbin -compress-all -pthread -fopenmp -MD -MT a.o -MF a.d -MP --keep -Wno-unused -march=native"
    )
    assert build(KERNEL, options=[flags]) == build(KERNEL)


def test_deprecation_warnings_can_be_silenced(build):
    source = '[[deprecated]] __device__ void f() {}\n[[deprecated("why")]] __device__ void g() {}\n'
    source += "__global__ void k() { f(); g(); }"
    assert "deprecated" in build(source).log
    assert build(source, options=["-Wno-deprecated-declarations"]).log == ""


def test_all_architectures_are_the_compilers(nvrtc, monkeypatch):
    monkeypatch.setattr(Nvrtc, "architectures", lambda self: [75, 80, 86, 90, 100, 103])

    def archs(option, arch=None):
        return " ".join(recipe_of(KERNEL, arch=arch, options=[option], nvrtc=nvrtc).archs)

    assert archs("-arch=all-major") == "sm_75 sm_80 sm_90 sm_100 compute_100"
    assert archs("-arch=all") == "sm_75 sm_80 sm_86 sm_90 sm_100 sm_103 compute_100"
    assert archs("-arch=all-major", "sm_86") == "sm_86"


@pytest.mark.parametrize("path", ["kernel.cu", "my kernels/a.cuh", r"C:\Program Files (x86)\a.cu"])
def test_a_path_in_a_str_is_not_compiled_as_source(build, path):
    with pytest.raises(TypeError, match=r"pathlib\.Path"):
        build(path)
    assert not build(f"// {path}").kernels


def test_a_templates_bare_name_is_explained(build):
    with pytest.raises(KeyError, match="give its arguments, as in 'f<float>'"):
        build("template <class T> __global__ void f(T) {} __global__ void k() {}").find("f")


@pytest.mark.skipif(sys.platform == "win32", reason="CUDA has no __int128 on Windows")
def test_wide_integers_need_no_option(build):
    source = "__global__ void k(unsigned long long *x) { x[0] = (unsigned __int128)x[0] * x[1] >> 64; }"
    assert str(build(source).find("k").signature) == "k(unsigned long long *x)"
