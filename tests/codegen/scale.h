/* A small library as a user would write it: plain C, with CUDA's types. */
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#include "scale_types.h"

#define SCALE_BLOCK 256
#define SCALE_NAME "scale"

const char *scale_describe(scale_status status);
int scale_version(void);
scale_status scale_blocks_for(int count, int *restrict blocks);
scale_status scale_run(const scale_job *job, bool new);
cudaError_t scale_floats(float *data, int count, float factor, cudaStream_t stream);
size_t scale_width(const struct cudaMemsetParams *parameters);
scale_status check(int count);
int scale_elsewhere(void);
#if SCALE_VERSION >= 200
int scale_added(void);
#endif
