// The source of program-1.dcprog, which is in version 1 of the format and must never be written again.
struct Line { float slope; double offset; const float *x; unsigned flags : 3; int pair[2]; };
__device__ int launches;
template <class T> __global__ void draw(Line line, T *y) {
    y[threadIdx.x] = line.slope * line.x[threadIdx.x] + line.offset;
}
