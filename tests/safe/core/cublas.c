/* Enough of cuBLAS for asum. The function that SHORT_OF_MEMORY names fails the first time. */
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, ALLOC_FAILED = 3 };

static int status(const char *name) {
    static int has_failed;
    return !strcmp(name, getenv("SHORT_OF_MEMORY")) && !has_failed++ ? ALLOC_FAILED : SUCCESS;
}

int cublasGetProperty(int which, int *value) { return *value = which ? 0 : 13, SUCCESS; }
int cublasCreate_v2(void **handle) { return *handle = (void *)8, status("create"); }
int cublasDestroy_v2(void) { return SUCCESS; }
int cublasSetStream_v2(void) { return SUCCESS; }
int cublasSetWorkspace_v2(void) { return SUCCESS; }
int cublasSetPointerMode_v2(void) { return SUCCESS; }
int cublasSasum_v2(void) { return status("asum"); }
int cublasSasum_v2_64(void) { return status("asum"); }
