// The tensor cores' part: wgmma where the target is sm_90a, and mma.sync elsewhere.
//
// A warp holds DOWN by ACROSS fragments of 16 rows and 8 columns, from (row, column) of the tile on.
// Both instructions deal a fragment to the lanes in the same way.
#pragma once
#include "tile.cuh"

#define FRAGMENT(f) "+f"(f[0]), "+f"(f[1]), "+f"(f[2]), "+f"(f[3])

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

#define FOUR(s, j) FRAGMENT(s[j]), FRAGMENT(s[j + 1]), FRAGMENT(s[j + 2]), FRAGMENT(s[j + 3])
#define FIRST_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
                 "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NEXT_32 "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
                "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

// Each four warps multiply 64 rows of A by all of B, straight from shared memory and in the background.
struct Product {
    static constexpr int DOWN = 1, ACROSS = TILE_FILTERS / 8;
    int row = threadIdx.x / 32 * 16, column = 0;
    float sums[DOWN][ACROSS][4] = {};

    // The address and the distance between groups of 8 rows, both in 16 bytes, and the 128-byte swizzle.
    __device__ static unsigned long long descriptor(unsigned address) {
        return (address & 0x3FFFF) / 16 | 1ull << 16 | (8ull * ROW_BYTES / 16) << 32 | 1ull << 62;
    }

    __device__ void start(unsigned stage) {
        auto a = descriptor(stage + row / 64 * 64 * ROW_BYTES), b = descriptor(stage + A_BYTES);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int chunk = 0; chunk < 8; chunk += 2)
#if TILE_FILTERS == 64
            asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16"
                         " {" FIRST_32 "}, %32, %33, 1, 1, 1, 0, 0;"
                         : FOUR(sums[0], 0), FOUR(sums[0], 4) : "l"(a + chunk), "l"(b + chunk));
#else
            asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16"
                         " {" FIRST_32 ", " NEXT_32 "}, %64, %65, 1, 1, 1, 0, 0;"
                         : FOUR(sums[0], 0), FOUR(sums[0], 4), FOUR(sums[0], 8), FOUR(sums[0], 12)
                         : "l"(a + chunk), "l"(b + chunk));
#endif
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    }

    __device__ void finish(unsigned) {
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        // Else the compiler may read the sums ahead of the wait.
#pragma unroll
        for (int j = 0; j < ACROSS; ++j) asm volatile("" : FRAGMENT(sums[0][j]));
    }
};

#else

// Each warp multiplies 32 rows of A by half of B, through registers. Nothing runs in the background.
struct Product {
    static constexpr int DOWN = 2, ACROSS = TILE_FILTERS / 16;
    int row = threadIdx.x / 64 * 32, column = threadIdx.x / 32 % 2 * (TILE_FILTERS / 2);
    float sums[DOWN][ACROSS][4] = {};

    __device__ static void load(unsigned (&to)[4], unsigned address) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory");
    }

    __device__ static void multiply(float (&sum)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
            " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : FRAGMENT(sum) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
    }

    __device__ void start(unsigned) {}

    __device__ void finish(unsigned stage) {
        int lane = threadIdx.x % 32;
        int a_row = row + lane % 16, b_row = column + lane % 8 + lane / 16 * 8;
#pragma unroll
        for (int chunk = 0; chunk < 8; chunk += 2) {
            unsigned a[DOWN][4], b[4];
#pragma unroll
            for (int i = 0; i < DOWN; ++i) load(a[i], stage + swizzled(a_row + 16 * i, chunk + lane / 16));
#pragma unroll
            for (int j = 0; j < ACROSS; j += 2) {
                load(b, stage + A_BYTES + swizzled(b_row + 8 * j, chunk + lane / 8 % 2));
#pragma unroll
                for (int i = 0; i < DOWN; ++i) {
                    multiply(sums[i][j], a[i], b[0], b[1]);
                    multiply(sums[i][j + 1], a[i], b[2], b[3]);
                }
            }
        }
    }
};

#endif
