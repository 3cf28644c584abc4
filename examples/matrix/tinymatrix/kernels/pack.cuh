// ELEMENT is float or __half. Arithmetic is in float either way.
#pragma once
#include <cuda_fp16.h>

using T = ELEMENT;
using Index = long long;

// The elements that one 16-byte instruction moves.
constexpr int LANES = 16 / sizeof(T);

template <int N> struct alignas(N * sizeof(T)) Pack {
    T lane[N];
};

__device__ inline Index thread_index() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }

template <int N> __device__ inline bool is_whole_pack(const T *at, Index left) {
    return left >= N && reinterpret_cast<size_t>(at) % sizeof(Pack<N>) == 0;
}

// `left` counts the elements from `at` to the end of the data. Lanes past it get `padding`.
template <int N = LANES> __device__ inline Pack<N> load(const T *at, Index left, float padding = 0) {
    if (is_whole_pack<N>(at, left)) return *reinterpret_cast<const Pack<N> *>(at);
    Pack<N> pack;
#pragma unroll
    for (int i = 0; i < N; i++) pack.lane[i] = i < left ? at[i] : T(padding);
    return pack;
}

template <int N> __device__ inline void store(T *at, Index left, Pack<N> pack) {
    if (is_whole_pack<N>(at, left)) {
        *reinterpret_cast<Pack<N> *>(at) = pack;
        return;
    }
#pragma unroll
    for (int i = 0; i < N; i++)
        if (i < left) at[i] = pack.lane[i];
}
