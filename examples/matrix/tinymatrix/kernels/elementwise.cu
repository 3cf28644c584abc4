#include "pack.cuh"

#define UNARY(name, result) struct name { __device__ static float of(float x) { return result; } };
#define BINARY(name, result) struct name { __device__ static float of(float x, float y) { return result; } };

namespace op {
UNARY(negative, -x)
UNARY(abs, fabsf(x))
UNARY(sqrt, sqrtf(x))
UNARY(exp, expf(x))
UNARY(log, logf(x))
UNARY(sin, sinf(x))
UNARY(cos, cosf(x))
UNARY(tanh, tanhf(x))
UNARY(sigmoid, 1 / (1 + expf(-x)))
UNARY(swish, x / (1 + expf(-x)))
BINARY(add, x + y)
BINARY(subtract, x - y)
BINARY(multiply, x * y)
BINARY(divide, x / y)
BINARY(power, powf(x, y))
// fmaxf and fminf would drop a NaN, which NumPy keeps.
BINARY(maximum, x > y || isnan(x) ? x : y)
BINARY(minimum, x < y || isnan(x) ? x : y)
}

template <class F> __global__ void unary(const T *x, T *out, Index n) {
    Index at = thread_index() * LANES;
    auto pack = load(x + at, n - at);
    for (T &value : pack.lane) value = F::of(value);
    store(out + at, n - at, pack);
}

template <class F> __global__ void with_scalar(const T *x, float scalar, bool scalar_first, T *out, Index n) {
    Index at = thread_index() * LANES;
    auto pack = load(x + at, n - at);
    for (T &value : pack.lane) value = F::of(scalar_first ? scalar : float(value), scalar_first ? float(value) : scalar);
    store(out + at, n - at, pack);
}

template <class F> __global__ void binary(const T *x, const T *y, T *out, Index n) {
    Index at = thread_index() * LANES;
    auto left = load(x + at, n - at), right = load(y + at, n - at);
    for (int i = 0; i < LANES; i++) left.lane[i] = F::of(left.lane[i], right.lane[i]);
    store(out + at, n - at, left);
}

// A step is the distance to the next row (x) and column (y), and 0 along an axis that is broadcast.
template <class F>
__global__ void broadcast(const T *x, int2 x_step, const T *y, int2 y_step, T *out, int columns, Index n) {
    Index at = thread_index();
    if (at >= n) return;
    Index row = at / columns, column = at % columns;
    out[at] = F::of(x[row * x_step.x + column * x_step.y], y[row * y_step.x + column * y_step.y]);
}

template <class From> __global__ void convert(const From *x, T *out, Index n) {
    Index at = thread_index();
    if (at < n) out[at] = float(x[at]);
}
