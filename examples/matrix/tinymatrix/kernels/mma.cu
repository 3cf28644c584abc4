// out (m x n) = a (m x k) @ b (k x n) in float16, on the tensor cores of compute capability 8.0 and later.
#include "pack.cuh"

constexpr int TILE = 128, DEPTH = 32, STAGES = 4, THREADS = 128;

// The 8 spare elements put the rows that one ldmatrix reads in different banks.
struct Stage {
    T a[TILE][DEPTH + 8], b[DEPTH][TILE + 8];
};
static_assert(STAGES * sizeof(Stage) == 75776, "_matmul.py asks for this much shared memory");

__device__ inline unsigned shared_address(const void *at) { return __cvta_generic_to_shared(at); }

// Starts to copy a part of a matrix, with zeros past its edges. cp.async needs rows that are ALIGNED to 16 bytes.
template <bool ALIGNED, int HEIGHT, int PITCH>
__device__ void fetch(T (&tile)[HEIGHT][PITCH], const T *matrix, Index top, Index left, int rows, int columns) {
    constexpr int PACKS = (PITCH - 8) / LANES;
    int x = threadIdx.x % PACKS * LANES, y = threadIdx.x / PACKS;
    const T *from = matrix + (top + y) * columns + left + x;
#pragma unroll
    for (int i = 0; i < HEIGHT; i += THREADS / PACKS, from += Index(THREADS / PACKS) * columns) {
        bool is_inside = top + y + i < rows && left + x < columns;
        if constexpr (ALIGNED)
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(&tile[y + i][x])),
                         "l"(is_inside ? from : matrix), "r"(is_inside ? 16 : 0) : "memory");
        else
            reinterpret_cast<Pack<LANES> &>(tile[y + i][x]) = load(from, is_inside ? columns - left - x : 0);
    }
}

// Adds one stage's share to a warp's 64 x 64 sums, which start at `top` and `left` in the tile.
__device__ inline void accumulate(float (&sums)[4][8][4], const Stage &stage, int top, int left) {
    int row = threadIdx.x % 16, column = threadIdx.x % 32 / 16 * 8;
#pragma unroll
    for (int depth = 0; depth < DEPTH; depth += 16) {
        unsigned a[4][4], b[8][2];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(a[i][0]), "=r"(a[i][1]), "=r"(a[i][2]), "=r"(a[i][3])
                         : "r"(shared_address(&stage.a[top + 16 * i + row][depth + column])) : "memory");
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(b[2 * i][0]), "=r"(b[2 * i][1]), "=r"(b[2 * i + 1][0]), "=r"(b[2 * i + 1][1])
                         : "r"(shared_address(&stage.b[depth + row][left + 16 * i + column])) : "memory");
        }
#pragma unroll
        for (int i = 0; i < 4; i++)
#pragma unroll
            for (int j = 0; j < 8; j++)
                asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                    "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                    : "+f"(sums[i][j][0]), "+f"(sums[i][j][1]), "+f"(sums[i][j][2]), "+f"(sums[i][j][3])
                    : "r"(a[i][0]), "r"(a[i][1]), "r"(a[i][2]), "r"(a[i][3]), "r"(b[j][0]), "r"(b[j][1]));
    }
}

// Four warps make a TILE x TILE part of the result, with STAGES - 1 copies always under way.
template <bool ALIGNED>
__global__ void __launch_bounds__(THREADS) matmul_mma(const T *a, const T *b, T *out, int m, int n, int k) {
    extern __shared__ __align__(16) Stage stages[];
    int across = (n - 1) / TILE + 1, steps = (Index(k) + DEPTH - 1) / DEPTH;
    Index top = blockIdx.x / across * TILE, left = blockIdx.x % across * TILE;
    int warp_top = threadIdx.x / 64 * 64, warp_left = threadIdx.x / 32 % 2 * 64, lane = threadIdx.x % 32;
    float sums[4][8][4] = {};

    auto start_copy = [&](int step) {
        if (step < steps) {
            fetch<ALIGNED>(stages[step % STAGES].a, a, top, step * DEPTH, m, k);
            fetch<ALIGNED>(stages[step % STAGES].b, b, step * DEPTH, left, k, n);
        }
        asm volatile("cp.async.commit_group;" ::: "memory");  // Even if empty, since the wait counts groups.
    };

    for (int step = 0; step < STAGES - 1; step++) start_copy(step);
    for (int step = 0; step < steps; step++) {
        asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
        __syncthreads();
        start_copy(step + STAGES - 1);
        accumulate(sums, stages[step % STAGES], warp_top, warp_left);
    }

#pragma unroll
    for (int i = 0; i < 8; i++)
#pragma unroll
        for (int j = 0; j < 8; j++) {
            Index row = top + warp_top + 8 * i + lane / 4, column = left + warp_left + 8 * j + lane % 4 * 2;
            const float *pair = &sums[i / 2][j][i % 2 * 2];
            if (row < m) store<2>(out + row * n + column, n - column, {T(pair[0]), T(pair[1])});
        }
}
