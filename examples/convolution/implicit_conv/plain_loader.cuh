// Every thread works out addresses and copies 16 bytes of a few rows. It takes any problem.
#pragma once
#include "tile.cuh"

// With VECTORS, 8 channels are one asynchronous copy. Without, each element is fetched alone.
template <bool VECTORS> class PlainLoader {
    static constexpr int ROW_STEP = THREADS / 8, A_ROWS = TILE_PIXELS / ROW_STEP;

    const Problem &p;
    const __half *images, *weights;
    int row = threadIdx.x / 8, chunk = threadIdx.x % 8;
    int depth, filter;  // the length of a row, and the first row of B that this thread copies
    Corner corners[A_ROWS];

    struct Tap { int y, x, channel; };

    __device__ Tap tap_at(unsigned k) const {
        unsigned tap = k / p.channels, y = tap / p.x.taps;
        return {int(y * p.y.dilation), int((tap - y * p.x.taps) * p.x.dilation), int(k - tap * p.channels)};
    }

    // These two give null for an element that counts as zero.
    __device__ const __half *a_at(Corner corner, Tap tap, int k) const {
        unsigned y = unsigned(corner.y) + tap.y, x = unsigned(corner.x) + tap.x;
        bool inside = k < depth && corner.image < p.batch && y < p.y.size && x < p.x.size;
        unsigned offset = ((corner.image * unsigned(p.y.size) + y) * p.x.size + x) * p.channels + tap.channel;
        return inside ? images + offset : nullptr;
    }

    __device__ const __half *b_at(int b_row, int k) const {
        return k < depth && b_row < p.filters ? weights + (b_row * depth + k) : nullptr;
    }

    // `element(i)` is the address of the chunk's element i.
    template <class Element> __device__ void copy(unsigned to, Element element) const {
        if constexpr (VECTORS) {
            const __half *from = element(0);
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                         :: "r"(to), "l"(from ? from : images), "r"(from ? 16 : 0) : "memory");
        } else {
            unsigned words[4] = {};
#pragma unroll
            for (int i = 0; i < 8; ++i)
                if (const __half *from = element(i))
                    words[i / 2] |= unsigned(__half_as_ushort(__ldg(from))) << (i % 2 * 16);
            *static_cast<uint4 *>(__cvta_shared_to_generic(to)) = {words[0], words[1], words[2], words[3]};
        }
    }

public:
    int steps;

    __device__ PlainLoader(const Problem &p, Tile tile, const __half *images, const __half *weights)
        : p(p), images(images), weights(weights), depth(p.y.taps * p.x.taps * p.channels),
          filter(tile.filter + row), steps((depth + TILE_DEPTH - 1) / TILE_DEPTH) {
#pragma unroll
        for (int i = 0; i < A_ROWS; ++i) corners[i] = corner_of(p, tile.pixel + row + i * ROW_STEP);
    }

    __device__ void start(int step, unsigned stage) {
        if (step < steps) {
            int k = step * TILE_DEPTH + chunk * 8;
            unsigned to = stage + swizzled(row, chunk);
            Tap taps[8];
#pragma unroll
            for (int e = 0; e < 8; ++e) taps[e] = tap_at(k + e);
#pragma unroll
            for (int i = 0; i < A_ROWS; ++i)
                copy(to + i * ROW_STEP * ROW_BYTES, [&](int e) { return a_at(corners[i], taps[e], k + e); });
#pragma unroll
            for (int i = 0; i < TILE_FILTERS; i += ROW_STEP)
                copy(to + A_BYTES + i * ROW_BYTES, [&](int e) { return b_at(filter + i, k + e); });
        }
        // Past the end the group is empty, so that wait() can always count the same number of them.
        asm volatile("cp.async.commit_group;" ::: "memory");
    }

    __device__ void wait(int) {
        asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");  // wgmma reads through another proxy.
#endif
    }
};
