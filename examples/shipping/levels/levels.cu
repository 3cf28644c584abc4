struct Levels { float gain, offset, low, high; };

__global__ void adjust(const float *x, float *y, Levels levels, size_t n) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i < n) y[i] = fminf(fmaxf(levels.gain * x[i] + levels.offset, levels.low), levels.high);
}
