#include "scale.h"

#ifdef SIBLING
int scale_elsewhere(void) { return 42; }
#else
const char *scale_describe(scale_status status) { return status ? "the count is negative" : "fine"; }
int scale_version(void) { return SCALE_VERSION; }
scale_status check(int count) { return count < 0 ? SCALE_BAD_COUNT : SCALE_OK; }
size_t scale_width(const struct cudaMemsetParams *parameters) { return parameters->width; }

scale_status scale_blocks_for(int count, int *blocks) {
    *blocks = (count + SCALE_BLOCK - 1) / SCALE_BLOCK;
    return count < 0 ? SCALE_BAD_COUNT : SCALE_OK;
}

cudaError_t scale_floats(float *data, int count, float factor, cudaStream_t stream) {
    if (!data) return cudaErrorInvalidValue;
    for (int i = 0; i < count; i++) data[i] *= factor;
    return cudaSuccess;
}

scale_status scale_run(const scale_job *job, bool negate) {
    scale_floats(job->data, job->count, negate ? -2 : 2, job->stream);
    return SCALE_OK;
}
#endif
