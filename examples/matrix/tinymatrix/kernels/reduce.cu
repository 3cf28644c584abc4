#include "pack.cuh"

// Blocks have 256 threads. A row belongs to a TEAM of them: one warp, or the whole block.
template <int TEAM, class Combine> __device__ float across_team(float value, Combine combine) {
    for (int distance = 16; distance; distance /= 2) value = combine(value, __shfl_xor_sync(~0u, value, distance));
    if constexpr (TEAM > 32) {
        __shared__ float partial[TEAM / 32];
        if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
        __syncthreads();
        value = partial[0];
        for (int i = 1; i < TEAM / 32; i++) value = combine(value, partial[i]);
        __syncthreads();
    }
    return value;
}

template <int TEAM, class Term, class Combine>
__device__ float fold(const T *row, int columns, float padding, Term term, Combine combine) {
    float result = term(padding);
    for (Index at = threadIdx.x % TEAM * LANES; at < columns; at += TEAM * LANES)
        for (T value : load(row + at, columns - at, padding).lane) result = combine(result, term(value));
    return across_team<TEAM>(result, combine);
}

struct Same { __device__ float operator()(float x) const { return x; } };
struct Add { __device__ float operator()(float x, float y) const { return x + y; } };
struct Larger { __device__ float operator()(float x, float y) const { return fmaxf(x, y); } };

template <int TEAM> __global__ void softmax(const T *x, T *out, int rows, int columns, bool as_log) {
    Index row = thread_index() / TEAM;
    if (row >= rows) return;
    x += row * columns, out += row * columns;
    const float lowest = __int_as_float(0xff800000);  // Minus infinity
    float top = fold<TEAM>(x, columns, lowest, Same(), Larger());
    float total = fold<TEAM>(x, columns, lowest, [=](float value) { return expf(value - top); }, Add());
    float scale = 1 / total, shift = logf(total);
    for (Index at = threadIdx.x % TEAM * LANES; at < columns; at += TEAM * LANES) {
        auto pack = load(x + at, columns - at);
        for (T &value : pack.lane) value = as_log ? float(value) - top - shift : expf(float(value) - top) * scale;
        store(out + at, columns - at, pack);
    }
}

template <int TEAM> __global__ void sum_each_row(const T *x, T *out, int rows, int columns) {
    Index row = thread_index() / TEAM;
    if (row >= rows) return;
    float total = fold<TEAM>(x + row * columns, columns, 0, Same(), Add());
    if (threadIdx.x % TEAM == 0) out[row] = total;
}

// A block of 32 x 32 threads sums 32 columns.
__global__ void sum_each_column(const T *x, T *out, int rows, int columns) {
    __shared__ float partial[32][32];
    Index column = Index(blockIdx.x) * 32 + threadIdx.x;
    float total = 0;
    if (column < columns)
        for (Index row = threadIdx.y; row < rows; row += 32) total += float(x[row * columns + column]);
    partial[threadIdx.y][threadIdx.x] = total;
    __syncthreads();
    if (threadIdx.y > 0 || column >= columns) return;
    for (int i = 1; i < 32; i++) total += partial[i][threadIdx.x];
    out[column] = total;
}
