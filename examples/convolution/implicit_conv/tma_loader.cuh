// One thread asks the tensor memory accelerator for whole tiles: 64 channels of one tap in each step.
// The hardware walks the pixels, swizzles, and fills the padding and the ragged edges with zeros.
#pragma once
#include <cuda.h>

#include "tile.cuh"

class TmaLoader {
    const Problem &p;
    const CUtensorMap &images, &weights;
    Corner corner;
    int first_filter;
    int channel = 0, tap_y = 0, tap_x = 0;  // what the next start() loads
    unsigned barriers;

    __device__ unsigned barrier_of(int step) const { return barriers + 8 * (step % STAGES); }

public:
    int steps;

    __device__ TmaLoader(const Problem &p, Tile tile, const CUtensorMap &images, const CUtensorMap &weights)
        : p(p), images(images), weights(weights), corner(corner_of(p, tile.pixel)), first_filter(tile.filter),
          steps(p.y.taps * p.x.taps * ((p.channels + TILE_DEPTH - 1) / TILE_DEPTH)) {
        __shared__ unsigned long long storage[STAGES];
        barriers = __cvta_generic_to_shared(storage);
        if (threadIdx.x == 0) {
            for (int i = 0; i < STAGES; ++i)
                asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(barrier_of(i)) : "memory");
            asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        }
        __syncthreads();
    }

    __device__ void start(int step, unsigned stage) {
        if (threadIdx.x != 0 || step >= steps) return;
        unsigned barrier = barrier_of(step);
        unsigned short offset_x = tap_x * p.x.dilation, offset_y = tap_y * p.y.dilation;
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                     :: "r"(barrier), "n"(STAGE_BYTES) : "memory");
        asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
                     :: "r"(stage), "l"(&images), "r"(barrier), "r"(channel), "r"(corner.x), "r"(corner.y),
                        "r"(corner.image), "h"(offset_x), "h"(offset_y) : "memory");
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%3, %4, %5}], [%2];"
                     :: "r"(stage + A_BYTES), "l"(&weights), "r"(barrier), "r"(channel),
                        "r"(tap_y * p.x.taps + tap_x), "r"(first_filter) : "memory");
        if ((channel += TILE_DEPTH) >= p.channels) {
            channel = 0;
            if (++tap_x == p.x.taps) tap_x = 0, ++tap_y;
        }
    }

    __device__ void wait(int step) {
        for (unsigned arrived = 0; !arrived;)
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
                         "  selp.u32 %0, 1, 0, p; }"
                         : "=r"(arrived) : "r"(barrier_of(step)), "r"(step / STAGES & 1) : "memory");
    }
};
