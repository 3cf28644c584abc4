/* Names of statuses. These calls are not counted and never made to fail. */
#include "driver.h"

static CUresult describe(CUresult status, const char **text, bool name) {
    VALID(text);
    switch (status) {
#define STATUS(constant, words) \
    case constant: *text = name ? #constant : words; return CUDA_SUCCESS;
#include "statuses.inc"
    default: *text = NULL; return CUDA_ERROR_INVALID_VALUE;
    }
}

API(cuGetErrorName, CUresult status, const char **text) { return describe(status, text, true); }
API(cuGetErrorString, CUresult status, const char **text) { return describe(status, text, false); }
