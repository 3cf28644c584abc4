// Pooling of (batch, height, width, channels) arrays. A thread handles V neighbouring channels of a pixel.
// The backward kernels gather rather than scatter, so they need no atomics and repeat bit for bit.
#include <cuda_fp16.h>

// The fields of Axis and Geometry in _geometry.py, in order. An adaptive axis has no taps.
struct Axis { int size, out, taps, stride, padding, dilation; };
struct Geometry { int batch, channels; Axis y, x; int counts_padding, divisor; };

struct Range { int begin, end; };

template <class T, int V> struct alignas(sizeof(T) * V < 16 ? sizeof(T) * V : 16) Pack {
    T lanes[V];
    __device__ T &operator[](int i) { return lanes[i]; }
};

template <int V, class T> __device__ Pack<T, V> load(const T *from) {
    return *reinterpret_cast<const Pack<T, V> *>(from);
}

template <int V, class T, class From> __device__ void store(T *to, const From (&values)[V]) {
    Pack<T, V> pack;
#pragma unroll
    for (int i = 0; i < V; ++i) pack[i] = T(values[i]);
    *reinterpret_cast<Pack<T, V> *>(to) = pack;
}

// This thread's place in an array of images of the given height and width.
template <int V> struct Place {
    unsigned offset;
    int image, y, x, channel;
    bool exists;

    __device__ Place(const Geometry &g, unsigned height, unsigned width) {
        offset = (blockIdx.x * blockDim.x + threadIdx.x) * V;
        unsigned pixel = offset / g.channels, line = pixel / width;
        channel = offset - pixel * g.channels;
        x = pixel - line * width;
        image = line / height;
        y = line - image * height;
        exists = image < g.batch;
    }

    // The same image and channels at another pixel, in the input and in the output.
    __device__ int input(const Geometry &g, int pixel) const {
        return (image * g.y.size * g.x.size + pixel) * g.channels + channel;
    }
    __device__ int output(const Geometry &g, int row, int column) const {
        return ((image * g.y.out + row) * g.x.out + column) * g.channels + channel;
    }
};

__device__ inline int divide_up(unsigned a, unsigned b) { return (a + b - 1) / b; }

// The inputs from the first of an output's window to its last, padding left out.
__device__ inline Range window(const Axis &a, int out) {
    if (!a.taps) return {int(unsigned(out * a.size) / a.out), divide_up((out + 1) * a.size, a.out)};
    int begin = out * a.stride - a.padding, end = min(begin + (a.taps - 1) * a.dilation + 1, a.size);
    if (begin < 0) begin += divide_up(-begin, a.dilation) * a.dilation;
    return {begin, end};
}

// The outputs whose windows span an input.
__device__ inline Range readers(const Axis &a, int in) {
    if (!a.taps) return {int(unsigned(in * a.out) / a.size), divide_up((in + 1) * a.out, a.size)};
    int padded = in + a.padding, earliest = max(padded - (a.taps - 1) * a.dilation, 0);
    return {divide_up(earliest, a.stride), min(int(unsigned(padded) / a.stride) + 1, a.out)};
}

// Padding can count towards an average. What ceil mode adds beyond the padding never does.
__device__ inline int counted(const Geometry &g, const Axis &a, int out) {
    if (g.counts_padding) return min(a.taps, a.size + 2 * a.padding - out * a.stride);
    Range range = window(a, out);
    return range.end - range.begin;
}

__device__ inline float weight(const Geometry &g, int y, int x) {
    return 1.0f / (g.divisor ? g.divisor : float(counted(g, g.y, y)) * counted(g, g.x, x));
}

template <class T, int V> __global__ void max_forward(const T *images, T *out, int *indices, Geometry g) {
    Place<V> at(g, g.y.out, g.x.out);
    if (!at.exists) return;
    Range rows = window(g.y, at.y), columns = window(g.x, at.x);
    bool is_empty = rows.begin >= rows.end || columns.begin >= columns.end;
    float best[V];
    int where[V];
#pragma unroll
    for (int i = 0; i < V; ++i) {
        best[i] = __int_as_float(0xff800000);  // minus infinity
        where[i] = is_empty ? -1 : rows.begin * g.x.size + columns.begin;
    }
    for (int y = rows.begin; y < rows.end; y += g.y.dilation)
        for (int x = columns.begin; x < columns.end; x += g.x.dilation) {
            int pixel = y * g.x.size + x;
            auto values = load<V>(images + at.input(g, pixel));
#pragma unroll
            for (int i = 0; i < V; ++i)
                if (float value = values[i]; value > best[i] || isnan(value))
                    best[i] = value, where[i] = pixel;
        }
    store(out + at.offset, best);
    if (indices) store(indices + at.offset, where);
}

template <class T, int V>
__global__ void max_backward(const T *gradient, const int *indices, T *out, Geometry g) {
    Place<V> at(g, g.y.size, g.x.size);
    if (!at.exists) return;
    Range rows = readers(g.y, at.y), columns = readers(g.x, at.x);
    int pixel = at.y * g.x.size + at.x;
    float sums[V] = {};
    for (int y = rows.begin; y < rows.end; ++y)
        for (int x = columns.begin; x < columns.end; ++x) {
            auto where = load<V>(indices + at.output(g, y, x));
            auto values = load<V>(gradient + at.output(g, y, x));
#pragma unroll
            for (int i = 0; i < V; ++i) sums[i] += where[i] == pixel ? float(values[i]) : 0.0f;
        }
    store(out + at.offset, sums);
}

// A few large windows would leave the GPU idle, so blockDim.y threads can share the rows of each.
template <class T, int V> __global__ void average_forward(const T *images, T *out, Geometry g) {
    Place<V> at(g, g.y.out, g.x.out);
    float sums[V] = {};
    if (at.exists) {
        Range rows = window(g.y, at.y), columns = window(g.x, at.x);
        for (int y = rows.begin + threadIdx.y; y < rows.end; y += blockDim.y)
            for (int x = columns.begin; x < columns.end; ++x) {
                auto values = load<V>(images + at.input(g, y * g.x.size + x));
#pragma unroll
                for (int i = 0; i < V; ++i) sums[i] += float(values[i]);
            }
    }
    if (blockDim.y > 1) {
        __shared__ float parts[V][THREADS];
#pragma unroll
        for (int i = 0; i < V; ++i) parts[i][threadIdx.y * blockDim.x + threadIdx.x] = sums[i];
        __syncthreads();
        if (threadIdx.y) return;
        for (int part = 1; part < blockDim.y; ++part)
#pragma unroll
            for (int i = 0; i < V; ++i) sums[i] += parts[i][part * blockDim.x + threadIdx.x];
    }
    if (!at.exists) return;
    float scale = weight(g, at.y, at.x);
#pragma unroll
    for (int i = 0; i < V; ++i) sums[i] *= scale;
    store(out + at.offset, sums);
}

template <class T, int V> __global__ void average_backward(const T *gradient, T *out, Geometry g) {
    Place<V> at(g, g.y.size, g.x.size);
    if (!at.exists) return;
    Range rows = readers(g.y, at.y), columns = readers(g.x, at.x);
    float sums[V] = {};
    for (int y = rows.begin; y < rows.end; ++y)
        for (int x = columns.begin; x < columns.end; ++x) {
            auto values = load<V>(gradient + at.output(g, y, x));
            float scale = weight(g, y, x);
#pragma unroll
            for (int i = 0; i < V; ++i) sums[i] += float(values[i]) * scale;
        }
    store(out + at.offset, sums);
}
