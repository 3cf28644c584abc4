"""Right kernels that reach memory in unusual ways. Each is `(const int *x, int *y)`, for 2 blocks of 32."""

HEAD = """
__device__ int table[64], *into_table = table + 1;
__managed__ int managed[64];
__constant__ int constants[64] = {1, 2, 3};
struct Pair { const int *in; int *out; };
struct Shape { __device__ virtual int area(const int *p) const { return *p; } };
struct Square : Shape { __device__ int area(const int *p) const override { return *p * *p; } };
__device__ __noinline__ int get(const int *p, int i) { return p[i]; }
__device__ __noinline__ int *shifted(int *p) { return p + 1; }
__device__ __noinline__ void nothing() { table[threadIdx.x] = 0; }
__device__ __noinline__ int area(const Shape &shape, const int *p) { return shape.area(p); }
__device__ __noinline__ void by_reference(Pair &pair, int i) { pair.out[i] = pair.in[i]; }
"""
BODIES = {
    "spaces": """__shared__ int shared[64]; int local[64];
        _Pragma("unroll 1") for (int k = 0; k < 64; k++) shared[k] = local[k] = x[k];
        __syncthreads();
        y[i] = get(shared, i) + get(local, i) + get(constants, i) + get(x, i);""",
    "variables": """table[i] = managed[i] = x[i];
        y[i] = into_table[i - 1] + get(table, i) + get(managed, i) + "text"[i % 5];""",
    "difference": """long long d = (char *)y - (char *)x; asm("mov.b64 %0, %0;" : "+l"(d));
        *(int *)((char *)(x + i) + d) = x[i];""",
    "scaled_difference": """long long d = y - x; asm("mov.b64 %0, %0;" : "+l"(d));
        ((int *)x)[d + i] = x[i];""",
    "rebased": "const int *volatile base = x; y[(x + i) - base] = x[i];",
    "one_based": "const int *volatile before = x - 1; y[i] = before[i + 1];",
    "aligned_down": "y[i] = *(const int *)((size_t)(x + i) & ~15ull);",
    "swapped": """const int *a = x, *b = y + 64; int sum = 0;
        _Pragma("unroll 1") for (int k = 0; k < x[9]; k++) { sum += a[i]; const int *c = a; a = b; b = c; }
        y[i] = sum;""",
    "returned": "nothing(); shifted(y)[i] = x[i];",
    "virtual_call": "Shape a; Square b; y[i] = area(i & 1 ? a : b, x + i);",
    "struct_by_reference": "Pair pair{x, y}; by_reference(pair, i);",
    "heap": "int *p = (int *)malloc(8); p[i & 1] = x[i]; y[i] = get(p, i & 1); free(p);",
    "grid_barrier": "y[64 + i] = x[i]; cooperative_groups::this_grid().sync(); y[i] = y[127 - i];",
    "shuffled": "y[i] = *(const int *)__shfl_xor_sync(~0u, (unsigned long long)(x + i), 1);",
    "printing": 'if (x[i] < 0) printf("%d\\n", i); assert(x[i] >= 0); y[i] = 1;',
}


def source(names):
    include = "#include <cooperative_groups.h>" * ("grid_barrier" in names)
    return (
        include
        + HEAD
        + "".join(
            f'extern "C" __global__ void {name}(const int *x, int *y) {{\n'
            f"int i = blockIdx.x * 32 + threadIdx.x; {BODIES[name]} }}\n"
            for name in names
        )
    )


# With a heap in the program, an address of unknown origin would always pass.
PROGRAMS = [tuple(name for name in BODIES if name != "heap"), ("heap",)]

NAMES = ["FOUND", "DONE", "LOCK", "dc_table", "dc_call", "dc_passed0", "dc_allows", "dc_answer", "dc_0"]
NAMESAKES = f"""__device__ int {", ".join(NAMES)};
__device__ __noinline__ int get(const int *p, int i) {{
    return {" + ".join(f"++{name}" for name in NAMES)} + p[i]; }}
__global__ void k(int *y, int i) {{ y[0] = get(y, i); get(&dc_0, 0); }}"""

OLD_PTX = """.version 6.0
.target sm_50
.address_size 64
.func put(.reg .u64 where, .reg .u32 what) {
    .reg .pred no; /* st.global.u32 [0], 0;
    */ setp.eq.u32 no, what, 0;
    @!no st.global.u32 [ where + -4 ], what;
    ret;
}
.func idle { ret; }
.visible .entry k(.param .u64 .ptr .global .align 4 y) {
    .reg .u64 a, b; .reg .u32 t;
    ld.param.u64 a, [y]; mov.u32 t, %tid.x;
    mad.wide.u32 b, t, 4, a; add.u64 b, b, 0x4; mov.u32 t, 7;
    call idle;
again: call.uni put, (b, t);
    ret;
}
.visible .entry empty { ret; }
"""
