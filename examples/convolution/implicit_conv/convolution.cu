// One pipeline, and a kernel for each loader. LOADER_TMA or LOADER_VECTORS chooses which is compiled.
#include "multiply.cuh"

// Fragments are scattered over the lanes, so they pass through shared memory to leave as whole rows.
__device__ inline void store(const Product &product, const Problem &p, Tile tile, unsigned shared,
                             const __half *bias, __half *out) {
    constexpr int PITCH = TILE_FILTERS + 8, CHUNKS = TILE_FILTERS / 8;
    static_assert(TILE_PIXELS * PITCH * sizeof(__half) <= STAGES * STAGE_BYTES);
    auto *rows = static_cast<__half(*)[PITCH]>(__cvta_shared_to_generic(shared));
    auto bias_at = [&](int column) {
        int filter = tile.filter + column;
        return bias && filter < p.filters ? __half2float(__ldg(bias + filter)) : 0.0f;
    };
#pragma unroll
    for (int j = 0; j < Product::ACROSS; ++j) {
        int column = product.column + 8 * j + threadIdx.x % 4 * 2;
        float left = bias_at(column), right = bias_at(column + 1);
#pragma unroll
        for (int i = 0; i < 2 * Product::DOWN; ++i) {
            const float *pair = &product.sums[i / 2][j][i % 2 * 2];
            __half *to = &rows[product.row + 8 * i + threadIdx.x % 32 / 4][column];
            *reinterpret_cast<__half2 *>(to) = __floats2half2_rn(pair[0] + left, pair[1] + right);
        }
    }
    __syncthreads();

    int column = threadIdx.x % CHUNKS * 8, remaining = p.filters - tile.filter - column;
    int height = min(TILE_PIXELS, pixel_count(p) - tile.pixel);
    bool vectors = p.filters % 8 == 0 && reinterpret_cast<size_t>(out) % 16 == 0;
    for (int row = threadIdx.x / CHUNKS; row < height && remaining > 0; row += THREADS / CHUNKS) {
        __half *from = &rows[row][column];
        __half *to = out + ((tile.pixel + row) * p.filters + tile.filter + column);
        if (vectors)
            *reinterpret_cast<uint4 *>(to) = *reinterpret_cast<uint4 *>(from);
        else
            for (int i = 0; i < min(8, remaining); ++i) to[i] = from[i];
    }
}

template <class Loader, class Source>
__device__ inline void run(const Problem &p, Source &images, Source &weights, const __half *bias,
                           __half *out) {
    extern __shared__ char memory[];
    unsigned shared = (__cvta_generic_to_shared(memory) + 1023) / 1024 * 1024;
    auto stage_of = [&](unsigned step) { return shared + step % STAGES * STAGE_BYTES; };
    Tile tile(p);
    Loader loader(p, tile, images, weights);
    Product product;

#pragma unroll 1
    for (int step = 0; step < STAGES - 1; ++step) loader.start(step, stage_of(step));
    for (int step = 0; step < loader.steps; ++step) {
        loader.wait(step);
        __syncthreads();  // This step's tiles are whole, and the last step's stage is free.
        product.start(stage_of(step));
        loader.start(step + STAGES - 1, stage_of(step + STAGES - 1));
        product.finish(stage_of(step));
    }
    __syncthreads();
    store(product, p, tile, shared, bias, out);
}

#if LOADER_TMA
#include "tma_loader.cuh"

__global__ void __launch_bounds__(THREADS, 2)
convolve(const __grid_constant__ CUtensorMap images, const __grid_constant__ CUtensorMap weights,
         const __half *bias, __half *out, Problem problem) {
    run<TmaLoader>(problem, images, weights, bias, out);
}
#else
#include "plain_loader.cuh"

__global__ void __launch_bounds__(THREADS, 2)
convolve(const __half *images, const __half *weights, const __half *bias, __half *out, Problem problem) {
    run<PlainLoader<LOADER_VECTORS>>(problem, images, weights, bias, out);
}
#endif
