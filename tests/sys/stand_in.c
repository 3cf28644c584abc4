/* A stand-in for any CUDA library, which does little but report a version.
 * -DMAJOR, -DMINOR and -DPATCH give that version, and -DIS_name chooses the library. */

#include <dlfcn.h>
#include <stdio.h>

#define PROPERTY(name)                                             \
    int name(int which, int *value) {                              \
        *value = which == 0 ? MAJOR : which == 1 ? MINOR : PATCH;  \
        return 0;                                                  \
    }
#define NUMBER(name, number) \
    int name(int *value) {   \
        *value = number;     \
        return 0;            \
    }
#define PAIR(name)                     \
    int name(int *major, int *minor) { \
        *major = MAJOR;                \
        *minor = MINOR;                \
        return 0;                      \
    }

#if defined IS_driver
int started;
#ifdef STUB
int cuDriverGetVersion(int *value) { return 34; }
#else
NUMBER(cuDriverGetVersion, MAJOR * 1000 + MINOR * 10)
#endif
#ifndef INIT_STATUS
#define INIT_STATUS 0
#endif
#ifndef ARCH
#define ARCH 90
#endif
int cuInit(unsigned flags) { return started = 1, INIT_STATUS; }
NUMBER(cuDeviceGetCount, 1)
int cuDeviceGet(int *device, int index) { return *device = index, 0; }
int cuDeviceGetName(char *name, int size, int device) { return snprintf(name, size, "Stand-in\033[2J"), 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = 1ull << 33, 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { return *value = which == 75 ? ARCH / 10 : ARCH % 10, 0; }
int cuCtxCreate_v2(size_t *context, unsigned flags, int device) { return *context = 200 + device, 0; }
#if MAJOR >= 13
int cuCtxCreate_v4(size_t *context, void *options, unsigned flags, int device) { return *context = 400 + device, 0; }
#endif
NUMBER(cuCtxGetDevice, 1)
int cuCtxGetDevice_v2(int *device, size_t context) { return *device = 2, 0; }
int cuLaunchHostFunc(size_t stream, void (*function)(void *), void *data) { return function(data), 0; }

#elif defined IS_nvrtc
PAIR(nvrtcVersion)
NUMBER(nvrtcGetNumSupportedArchs, 1)
#ifndef ARCH
#define ARCH 80
#endif
NUMBER(nvrtcGetSupportedArchs, ARCH)
/* Like the real one, it opens its builtins by name when it first compiles. */
int nvrtcCompileProgram(size_t program, int count, const char **options) {
    char name[64];
    snprintf(name, sizeof name, "libnvrtc-builtins.so.%d.%d", MAJOR, MINOR);
    return dlopen(name, RTLD_NOW) ? 0 : 7;
}

#elif defined IS_runtime
int asked;
int cudaRuntimeGetVersion(int *value) { return asked = 1, *value = MAJOR * 1000 + MINOR * 10, 0; }
#if MAJOR >= 12
int cudaInitDevice(void) { return 0; }
#endif

#elif defined IS_cublas
PROPERTY(cublasGetProperty)
size_t cublasLtGetVersion(void);
/* Tells which cuBLASLt it was bound to. */
int cublasGetVersion_v2(size_t handle, int *value) { return *value = cublasLtGetVersion(), 0; }

#elif defined IS_cublaslt
PROPERTY(cublasLtGetProperty)
size_t cublasLtGetVersion(void) { return MAJOR * 10000 + MINOR * 100 + PATCH; }

#elif defined IS_nvjitlink
PAIR(nvJitLinkVersion)

#elif defined IS_cusparse
PROPERTY(cusparseGetProperty)
int nvJitLinkVersion(int *major, int *minor);
/* Tells which nvJitLink it was bound to. */
int cusparseGetVersion(size_t handle, int *minor) { int major; return nvJitLinkVersion(&major, minor); }

#elif defined IS_curand
PROPERTY(curandGetProperty)

#elif defined IS_cufft
PROPERTY(cufftGetProperty)

#elif defined IS_cusolver
PROPERTY(cusolverGetProperty)

#elif defined IS_cusolvermg
int cusolverMgCreate(size_t *handle) { return 2; }

#elif defined IS_cufile
typedef struct { int err, cu_err; } status;
status cuFileDriverOpen(void) { return (status){5011, 100}; }
status cuFileGetVersion(int *value) { return *value = MAJOR * 1000 + MINOR * 10, (status){0, 0}; }

#elif defined IS_cupti
NUMBER(cuptiGetVersion, MAJOR * 10000 + MINOR * 100)

#elif defined IS_nvtx
void nvtxMarkA(const char *text) {}
int nvtxRangePushA(const char *text) { return text[0]; }

#elif defined IS_nvml
NUMBER(nvmlSystemGetCudaDriverVersion, MAJOR * 1000 + MINOR * 10)
#ifdef GPUS
static int gpus[] = {GPUS};
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
NUMBER(nvmlDeviceGetCount_v2, sizeof gpus / sizeof *gpus)
int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **device) { return *device = &gpus[index], 0; }
int nvmlDeviceGetCudaComputeCapability(int *device, int *major, int *minor) {
    return *major = *device / 10, *minor = *device % 10, 0;
}
#endif

#elif defined IS_cudnn
PROPERTY(cudnnGetProperty)
#ifdef CUDA
size_t cudnnGetCudartVersion(void) { return CUDA * 1000; }
#endif

#elif defined IS_nccl
NUMBER(ncclGetVersion, MAJOR * 10000 + MINOR * 100 + PATCH)

#elif defined IS_cutensor
size_t cutensorGetVersion(void) { return MAJOR * 10000 + MINOR * 100 + PATCH; }
#endif
