#include "pack.cuh"

// A block of 32 x 8 threads turns one 32 x 32 tile, so that both its reads and its writes are contiguous.
__global__ void transpose(const T *x, T *out, int rows, int columns) {
    __shared__ T tile[32][33];  // The spare column keeps a column's elements in different banks.
    int across = (columns - 1) / 32 + 1;
    Index top = blockIdx.x / across * 32, left = blockIdx.x % across * 32;
    for (int i = threadIdx.y; i < 32; i += 8)
        if (top + i < rows && left + threadIdx.x < columns)
            tile[i][threadIdx.x] = x[(top + i) * columns + left + threadIdx.x];
    __syncthreads();
    for (int i = threadIdx.y; i < 32; i += 8)
        if (left + i < columns && top + threadIdx.x < rows)
            out[(left + i) * rows + top + threadIdx.x] = tile[threadIdx.x][i];
}

// Each run of `length` elements, which is a row or a single element, comes out `times` times.
__global__ void repeat(const T *x, T *out, Index length, Index times, Index n) {
    Index at = thread_index();
    if (at < n) out[at] = x[at / (length * times) * length + at % length];
}
