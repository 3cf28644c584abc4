"""The rewrite, with no GPU: it finds every access, and nvJitLink assembles what it gives."""

import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dynacuda as dc
from dynacuda.safe._bounds._files import file_at
from dynacuda.safe._bounds._origins import Origins
from dynacuda.safe._bounds._rewrite import rewrite
from dynacuda.safe._bounds._syntax import Unit, integer
from dynacuda.safe._bounds._table import FIRST_VARIABLE, MAX_SLOTS, tag_of
from tests.safe.bounds import faults, right

KERNEL = """.version 8.3
.target sm_90
.address_size 64
.global .align 4 .b8 table[40];
.const .align 4 .b8 constants[40];
.visible .entry k(.param .u64 x, .param .u64 y) {{
    .reg .b64 a, b, c; .reg .b32 r<9>; .reg .b16 h; .reg .pred p; .reg .b128 q; .reg .f32 f<8>;
    .shared .align 16 .b8 s[64];
    ld.param.u64 a, [x]; ld.param.u64 b, [y];
    {}
    ret;
}}"""
TILE = "{f0, f1, f2, f3, f4, f5, f6, f7}"
CHECKED = [
    ("ld.global.nc.L1::no_allocate.v4.u32 {r0, r1, _, r3}, [a+16];", "read", 16),
    ("ld.relaxed.gpu.b128 q, [a];", "read", 16),
    ("ldu.global.u8 h, [a+-1];", "read", 1),
    ("ld.global.u32 r0, [table+40];", "read", 4),
    ("@!p st.global.L2::cache_hint.v2.f32 [b], {f0, f1}, c;", "write", 8),
    ("atom.add.noftz.f16x2 r0, [b], r1;", "atomic update", 4),
    ("red.global.add.noftz.bf16 [b], h;", "atomic update", 2),
    ("cp.async.ca.shared::cta.global [s], [a], 8, p;", "read", 8),
    ("cp.async.cg.shared.global.L2::cache_hint [s], [a], 16, r0, c;", "read", 16),
    (f"wmma.store.d.sync.aligned.col.m32n8k16.f32 [b], {TILE};", "write", 4),
    (f"wmma.load.a.sync.aligned.row.m16n16k16.f16 {TILE.replace('f', 'r')}, [a], r8;", "read", 4),
    ("wmma.load.a.sync.aligned.col.m16n16k16.s8 {r0, r1}, [a];", "read", 1),
    ("wmma.load.b.sync.aligned.row.m16n16k16.s8 {r0, r1}, [a];", "read", 1),
    ("wmma.load.b.sync.aligned.col.m16n16k16.s8 {r0, r1}, [a];", "read", 4),
    ("wmma.load.c.sync.aligned.col.m16n16k16.f16 {r0, r1, r2, r3}, [a];", "read", 4),
    (f"wmma.load.c.sync.aligned.row.m16n16k16.f32 {TILE}, [a];", "read", 8),
    (f"wmma.store.d.sync.aligned.row.m8n32k16.f32 [b], {TILE};", "write", 4),
    (f"wmma.store.d.sync.aligned.col.m8n32k16.f32 [b], {TILE};", "write", 8),
    ("wmma.store.d.sync.aligned.row.m8n8k4.f64 [b], {c, c};", "write", 16),
    ("wmma.load.a.sync.aligned.row.m8n8k32.global.s4 {r0}, [a], r1;", "read", 4),
]
UNCHECKED = [
    ("ld.shared.u32 r0, [r1];", ["shared memory"]),
    ("ld.const.u32 r0, [a];", ["constant memory"]),
    ("{ .local .b8 frame[8]; mov.u64 c, frame; st.local.u32 [c+4], r0; }", []),
    ("st.local.u32 [a], r0;", ["local arrays"]),
    ("cp.async.bulk.global.shared::cta.bulk_group [b], [s], 16;", ["TMA"]),
    ("tex.1d.v4.f32.s32 {f0, f1, f2, f3}, [a, {r0}];", ["textures and surfaces"]),
    ("ld.global.u32 r0, table[2];", ["an access of an unknown form"]),
    ("ld.global.u32 r0, [table+36]; ld.const.u32 r0, [constants+4]; prefetch.global.L2 [a];", []),
    ('.pragma "nounroll"; // st.global.u32 [a], r0;', []),
]


def assemble(ptx):
    assert dc.link([ptx], arch="sm_90", cache=False).cubin


def test_each_form_of_access_is_checked():
    code = rewrite(KERNEL.format("\n".join(line for line, _, _ in CHECKED)))
    expected = [(None, line, *facts[1:]) for line, facts in enumerate(CHECKED, 10)]
    assert [site[:4] for site in code.sites] == expected
    assert not code.kernels["k"].unchecked
    assemble(code.ptx)


@pytest.mark.parametrize(("line", "unchecked"), UNCHECKED)
def test_what_is_not_checked_is_named(line, unchecked):
    code = rewrite(KERNEL.format(line))
    assert (code.sites, code.kernels["k"].unchecked) == ([], unchecked)


@pytest.mark.parametrize("options", [(), ("-G",)], ids=["optimized", "unoptimized"])
def test_compiled_kernels_assemble_with_a_check_on_each_faulty_line(options):
    ptx = faults.program(arch="compute_90", options=options).ptx
    code = rewrite(ptx)
    assert {("kernel.cu", line) for line in faults.LINES.values()} <= {site[:2] for site in code.sites}
    accesses = re.findall(r"\b(?:ld|st|atom|red|cp)\.\S*global[^;]*\[%", ptx)
    guarded = re.findall(r"\$dc_make\d+: (?:@\S+ )?\S*global[^;]*\[%", code.ptx)
    assert len(guarded) == len(accesses) > 0
    assemble(code.ptx)


def test_unusual_and_handwritten_kernels_assemble():
    source = right.source([name for name in right.BODIES if name != "grid_barrier"])  # Its header is slow.
    assemble(rewrite(dc.compile(source, arch="compute_90").ptx).ptx)
    assemble(rewrite(KERNEL.format("mov.u32 r0, %envreg1; ld.u32 r0, [c];")).ptx)
    assemble(rewrite(right.OLD_PTX).ptx)


@pytest.mark.parametrize(
    ("code", "origins"),
    [
        ("mad.wide.s32 c, r0, 4, b;", [2]),
        ("selp.b64 c, a, b, p;", [1, 2]),
        ("and.b64 c, a, -16;", [1]),
        ("and.b64 c, a, 15;", []),
        ("ld.global.u64 c, [a];", []),
        ("mov.u64 c, table; cvta.global.u64 c, c;", [FIRST_VARIABLE]),
        ("{ .reg .b64 a; mov.b64 a, 0; mov.b64 c, a; }", []),
    ],
)
def test_an_address_is_traced_to_what_it_may_come_from(code, origins):
    unit = Unit(KERNEL.format(code + " st.u32 [c], 0;"))
    (kernel,) = unit.routines
    traced = Origins(kernel, {unit.variables["table"]: FIRST_VARIABLE}, MAX_SLOTS)
    assert traced.of(kernel.instructions[-2].symbols["c"]) == origins


def test_only_the_unused_variables_of_cuda_s_headers_are_left_out():
    names = ["_ZN4cuda3std4usedE", "_ZN4cuda3std6unusedE", "mine"]
    declared = "".join(f".global .u32 {name};" for name in names)
    ptx = KERNEL.format(f"mov.u64 c, {names[0]};").replace(".const .align", declared + "\n.const .align")
    assert [name for name, _ in rewrite(ptx).variables] == ["table", names[0], "mine"]


def test_no_sum_of_tags_passes_for_another():
    tags = [tag_of(origin) for origin in (*range(1, 49), *range(FIRST_VARIABLE, FIRST_VARIABLE + 16))]
    mixed = {a + b - c for a in (0, *tags) for b in tags for c in (0, *tags) if c not in (a, b)}
    assert len(set(tags)) == len(tags) and set(tags).isdisjoint(each % 2**32 for each in mixed)


@given(st.integers(-(2**63), 2**63), st.sampled_from(["+{}", "{:#x}", " + {} ", "{}U"]))
def test_offsets_are_read_however_they_are_written(value, form):
    assert integer(form.format(value)) == value


def test_parameters_that_fill_the_room_are_refused_and_nearly_so_still_assemble():
    def kernel(nbytes):
        return right.OLD_PTX.replace("align 4 y)", f"align 4 y, .param .align 8 .b8 big[{nbytes}])")

    assemble(rewrite(kernel(4050)).ptx)
    with pytest.raises(ValueError, match="leave no room"):
        rewrite(kernel(4080))


def test_only_the_word_of_an_atomic_is_checked_as_the_byte_that_it_was_rounded_from():
    plain = "and.b64 c, a, -4; ld.u32 r0, [c]; st.u32 [c], r0;"
    assert [site.alignment for site in rewrite(KERNEL.format(plain)).sites] == [4, 4]
    code = rewrite(KERNEL.format(plain + " atom.cas.b32 r1, [c], r0, r2; ld.u32 r0, [c+4];"))
    assert [site.alignment for site in code.sites] == [1, 4, 1, 4]
    assemble(code.ptx)


@pytest.mark.parametrize("version", ["6.0", "8.3"])
def test_each_added_name_is_reserved(version):
    def names(ptx):
        return set(re.findall(r"(?<![\w.$%])(?<!::)[A-Za-z_$%][\w$]*(?![\w$.])", ptx))

    ptx = right.OLD_PTX.replace("6.0", version).replace("call idle;", "mov.u32 t, %envreg1; call idle;")
    ptx = ptx.replace("sm_50", "sm_90") if version == "8.3" else ptx
    added = names(rewrite(ptx).ptx) - names(ptx)
    of_ptx = {"bra", "exit", "%envreg2", "%lanemask_lt"}
    assert {name for name in added if not name.startswith(("__dc_", "%dc_", "$dc_"))} <= of_ptx


def test_variables_may_have_any_ordinary_name():
    code = rewrite(dc.compile(right.NAMESAKES, arch="compute_90").ptx)
    assert {name for name, _ in code.variables} == set(right.NAMES)
    assemble(code.ptx)


def test_misses_are_counted_in_memory_only_where_calls_share_the_count():
    assert "[%dc_count]" not in rewrite(KERNEL.format("st.global.u32 [a], 0;")).ptx
    function, kernel = rewrite(right.OLD_PTX).ptx.split(".entry")[:2]
    assert "ld.u32 %dc_misses, [%dc_count];" in function and "st.u32 [%dc_count], %dc_misses;" in function
    assert kernel.count("(%dc_table, %dc_count, ") == 2


def places(source, **options):
    code = rewrite(dc.compile(source, arch="compute_90", debug=True, **options).ptx)
    return {(site.file, site.line) for site in code.sites}


@pytest.mark.skipif(sys.platform == "win32", reason="NVRTC takes only ASCII names there")
@pytest.mark.parametrize("name", ["größe.cu", "内核.cu", 'a "b.cu'])
def test_a_file_s_name_is_unescaped(name):
    assert places("__global__ void k(int *y) { *y = 1; }", name=name) == {(name, 1)}


def test_a_path_from_windows_is_split():
    ptx = KERNEL.format(".loc 1 7 0\nst.u32 [a], 0;") + '\n.file 1 "C:\\\\new\\\\101\\303\\266.cu"'
    assert rewrite(ptx).sites[0][:2] == ("101ö.cu", 7)


def test_a_standard_header_s_access_is_the_caller_s():
    source = """#include <algorithm>
        __global__ void k(float *y, int i) {
            y[0] = std::max(y[i], y[1]);
            std::swap(y[i], y[i + 1]); }"""
    assert places(source) == {("kernel.cu", 3), ("kernel.cu", 4)}


@pytest.mark.parametrize("folder", ["proj/cuda/include", "nvidia/proj/include", "targets/gpu/include"])
def test_a_folder_is_cuda_s_only_if_it_holds_cuda_s_headers(tmp_path, folder):
    (folder := tmp_path / folder).mkdir(parents=True)
    (folder / "put.cuh").write_text("\n\n__device__ inline void put(int *y) { *y = 1; }")
    source = '#include "put.cuh"\n__global__ void k(int *y) { put(y); }'
    assert places(source, include_dirs=[folder]) == {("put.cuh", 3)}
    (folder / "cuda_runtime_api.h").touch()
    assert places(source, include_dirs=[folder]) == {("kernel.cu", 2)}


@pytest.mark.parametrize(
    "home",
    [
        "/usr/local/cuda/bin/..",
        "/usr/local/cuda-12.4/bin/../targets/x86_64-linux",
        "/elsewhere/site-packages/nvidia/cu13",
        r"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v13.0",
    ],
)
def test_another_machine_s_cuda_is_known_by_its_folder(home):
    assert file_at(home + "/include/cuda_fp16.hpp") == ("cuda_fp16.hpp", False)


def unchecked_in(body, head="", options=()):
    source = f'{head}\nextern "C" __global__ void k(float *y, float **rows, int i) {{ {body} }}'
    code = rewrite(dc.compile(source, arch="compute_90", options=options).ptx)
    assemble(code.ptx)
    return code.kernels["k"].unchecked


@pytest.mark.parametrize("options", [(), ("-G",)], ids=["optimized", "unoptimized"])
@pytest.mark.parametrize(
    ("body", "unchecked"),
    [
        ("*y = sinf(y[1]);", []),
        ("*y = sin((double)y[1]);", []),
        ("for (int k = 0; k < i; k++) y[k] = tanf(y[k]) + cosf(y[k + 1]) + j0f(y[k + 2]);", []),
        ("float v[7]; for (int k = 0; k < 7; k++) v[k] = y[k]; *y = v[i];", ["local arrays"]),
        ("float v[7]; for (int k = 0; k < 7; k++) v[k] = sinf(y[k]); *y = v[i - 1];", ["local arrays"]),
    ],
)
def test_only_the_user_s_local_arrays_are_named(body, unchecked, options):
    assert unchecked_in(body, options=options) == unchecked


@pytest.mark.parametrize(
    ("body", "unchecked"),
    [
        ("rows[0][i] = 1;", ["device malloc"]),
        ("put_in_row(rows, i);", ["device malloc"]),
        ("put(rows[0], i);", ["device malloc"]),
        ("(i & 1 ? y : rows[0])[i] = 1;", ["device malloc"]),
        ("put(y, i); y[((long long *)rows)[i]] = 1;", []),
    ],
)
def test_another_kernel_s_malloc_is_named_where_an_address_is_not_traced(body, unchecked):
    head = """__global__ void make(void **p) { *p = malloc(4); }
        __device__ __noinline__ void put(float *p, int i) { p[i] = 1; }
        __device__ __noinline__ void put_in_row(float **p, int i) { p[0][i] = 1; }"""
    assert unchecked_in(body, head) == unchecked


def test_the_math_library_s_own_functions_bring_no_warning():
    function = ".func {0}(.reg .b64 out) {{ .reg .b64 at; cvta.to.local.u64 at, out; st.local.u32 [at], 0; }}"
    for name, unchecked in [("__internal_trig_reduction_slowpathd", []), ("mine", ["local arrays"])]:
        ptx = KERNEL.format(f"call {name}, (c);").replace(".visible", function.format(name) + "\n.visible")
        assert rewrite(ptx).kernels["k"].unchecked == unchecked
