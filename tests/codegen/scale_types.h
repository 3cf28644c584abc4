typedef enum { SCALE_OK, SCALE_BAD_COUNT, SCALE_OUT_OF_MEMORY } scale_status;
typedef struct { float *data; int count; cudaStream_t stream; } scale_job;
