// out (m x n) = a (m x k) @ b (k x n), on the ordinary cores.
#include "pack.cuh"

#ifndef BLOCKS_AT_ONCE
#define BLOCKS_AT_ONCE 2  // On one multiprocessor. With fewer, a thread may have more registers.
#endif

constexpr int DEPTH = 16;

__device__ inline float4 load_quad(const T *matrix, Index row, Index column, int rows, int columns) {
    auto quad = load<4>(matrix + row * columns + column, row < rows ? columns - column : 0);
    return make_float4(quad.lane[0], quad.lane[1], quad.lane[2], quad.lane[3]);
}

// A block of 16 x 16 threads makes a TILE x TILE part of the result. A thread holds Q x Q patches of 4 x 4
// sums, 64 apart, so that a warp's reads of shared memory are contiguous.
template <int TILE>
__global__ void __launch_bounds__(256, BLOCKS_AT_ONCE)
matmul_tiled(const T *a, const T *b, T *out, int m, int n, int k) {
    constexpr int Q = TILE / 64;
    __shared__ __align__(16) float a_tile[2][DEPTH][TILE + 4], b_tile[2][DEPTH][TILE];
    int across = (n - 1) / TILE + 1, x = threadIdx.x % 16, y = threadIdx.x / 16;
    Index top = blockIdx.x / across * TILE, left = blockIdx.x % across * TILE;
    int a_row = threadIdx.x / 4, a_column = threadIdx.x % 4 * 4;
    float4 a_next[Q], b_next[Q];
    float sums[4 * Q][4 * Q] = {};

    auto fetch = [&](Index start) {
#pragma unroll
        for (int q = 0; q < Q; q++) {
            a_next[q] = load_quad(a, top + 64 * q + a_row, start + a_column, m, k);
            b_next[q] = load_quad(b, start + y, left + 64 * q + 4 * x, k, n);
        }
    };

    fetch(0);
    for (Index start = 0; start < k; start += DEPTH) {
        int side = start / DEPTH % 2;  // With two sides, one barrier a step is enough.
#pragma unroll
        for (int q = 0; q < Q; q++) {
            a_tile[side][a_column + 0][64 * q + a_row] = a_next[q].x;
            a_tile[side][a_column + 1][64 * q + a_row] = a_next[q].y;
            a_tile[side][a_column + 2][64 * q + a_row] = a_next[q].z;
            a_tile[side][a_column + 3][64 * q + a_row] = a_next[q].w;
            reinterpret_cast<float4 &>(b_tile[side][y][64 * q + 4 * x]) = b_next[q];
        }
        __syncthreads();
        if (start + DEPTH < k) fetch(start + DEPTH);
#pragma unroll
        for (int depth = 0; depth < DEPTH; depth++)
#pragma unroll
            for (int i = 0; i < 4 * Q; i++)
#pragma unroll
                for (int j = 0; j < 4 * Q; j++)
                    sums[i][j] += a_tile[side][depth][i / 4 * 64 + 4 * y + i % 4] *
                                  b_tile[side][depth][j / 4 * 64 + 4 * x + j % 4];
    }

#pragma unroll
    for (int i = 0; i < 4 * Q; i++)
#pragma unroll
        for (int q = 0; q < Q; q++) {
            Index row = top + i / 4 * 64 + 4 * y + i % 4, column = left + 64 * q + 4 * x;
            const float *quad = &sums[i][4 * q];
            if (row < m) store<4>(out + row * n + column, n - column, {T(quad[0]), T(quad[1]), T(quad[2]), T(quad[3])});
        }
}
