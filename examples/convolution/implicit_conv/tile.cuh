// The convolution as a matrix product, and how its tiles lie in shared memory.
//
// A row of A is the window of one output pixel, and a row of B is one filter. Both run over (tap row,
// tap column, channel). The output is A times B transposed. A is never stored: loaders gather its tiles.
#pragma once
#include <cuda_fp16.h>

// The fields of Axis and Problem in _problem.py, in order.
struct Axis { int size, taps, stride, padding, dilation, out; };
struct Problem { int batch, channels, filters; Axis y, x; };

// THREADS, TILE_PIXELS, TILE_FILTERS, TILE_DEPTH and STAGES come from _kernels.py.
static_assert(THREADS == 256 && TILE_PIXELS == 128 && TILE_DEPTH == 64, "the warp layouts assume these");

constexpr int ROW_BYTES = TILE_DEPTH * sizeof(__half);
constexpr int A_BYTES = TILE_PIXELS * ROW_BYTES;
constexpr int STAGE_BYTES = A_BYTES + TILE_FILTERS * ROW_BYTES;  // A's tile, then B's

// Where a row's nth 16 bytes lie. This is the 128-byte swizzle that TMA writes and wgmma reads, and it
// spreads ldmatrix over all banks. It goes by address bits, so a tile starts at a multiple of 1,024.
__device__ inline unsigned swizzled(int row, int chunk) { return row * ROW_BYTES + 16 * (chunk ^ (row & 7)); }

__device__ inline int pixel_count(const Problem &p) { return p.batch * p.y.out * p.x.out; }

// The first tap of an output pixel's window. It is negative in the padding.
struct Corner { int image, y, x; };

__device__ inline Corner corner_of(const Problem &p, unsigned pixel) {
    unsigned line = pixel / p.x.out, image = line / p.y.out;
    int y = line - image * p.y.out, x = pixel - line * p.x.out;
    return {int(image), y * p.y.stride - p.y.padding, x * p.x.stride - p.x.padding};
}

// The part of the output that this block makes. Neighbouring blocks share pixels, which are then in L2.
struct Tile {
    int pixel, filter;

    __device__ explicit Tile(const Problem &p) {
        unsigned across = (p.filters + TILE_FILTERS - 1) / TILE_FILTERS;
        pixel = blockIdx.x / across * TILE_PIXELS;
        filter = blockIdx.x % across * TILE_FILTERS;
    }
};
