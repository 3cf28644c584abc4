"""Stand-ins for the headers that NVIDIA's include, so that the output depends on no file of this machine."""

#: Types that cffi knows on every platform. They keep their names, since `uint64_t` is `long` only on Linux.
PORTABLE = {
    "size_t": "__SIZE_TYPE__",
    "ssize_t": "__PTRDIFF_TYPE__",
    **{
        f"{stem}_t": f"__{stem.upper()}_TYPE__"
        for stem in (
            *("ptrdiff", "intptr", "uintptr", "intmax", "uintmax"),
            *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
        )
    },
}

_LIBC = (
    "".join(f"typedef {c} {name};\n" for name, c in PORTABLE.items())
    + """
typedef int64_t off_t;
typedef int64_t loff_t;
typedef struct _IO_FILE FILE;
struct timespec { int64_t tv_sec; int64_t tv_nsec; };
struct sockaddr { unsigned short sa_family; char sa_data[14]; };
typedef int64_t time_t;
typedef struct _va_list *va_list;
#ifdef __cplusplus
#define NULL __null
#else
#define NULL ((void *)0)
typedef __WCHAR_TYPE__ wchar_t;
#endif
#define offsetof __builtin_offsetof
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 4294967295U
#define INT32_MAX INT_MAX
#define UINT32_MAX UINT_MAX
#define UINT64_MAX 18446744073709551615ULL
#define ULLONG_MAX 18446744073709551615ULL
#define SIZE_MAX UINT64_MAX
#define CHAR_BIT 8
#define UINT8_MAX 255
#define UINT16_MAX 65535
#define INT32_MIN INT_MIN
#define INT64_MAX 9223372036854775807LL
#define INT64_MIN (-INT64_MAX - 1)
#define INT32_C(value) value
#define UINT32_C(value) value##U
#define INT64_C(value) value##LL
#define UINT64_C(value) value##ULL
#ifdef __cplusplus
"""
    + f"namespace std {{ {''.join(f'typedef ::{name} {name};' for name in PORTABLE)} }}\n#endif\n"
)

# The real ones are C++ classes that need the standard library. Only their size and alignment matter here.
CLASSES = ("__half", "__half2", "__nv_bfloat16")
_SMALL_FLOATS = """
typedef struct __half { unsigned short x; } __half;
typedef struct __attribute__((aligned(4))) __half2 { __half x, y; } __half2;
typedef struct __nv_bfloat16 { unsigned short x; } __nv_bfloat16;
typedef __half half;
"""

_EMPTY = (
    "assert.h stddef.h stdint.h stdlib.h stdio.h stdbool.h stdarg.h string.h limits.h math.h time.h wchar.h"
    " inttypes.h cstddef cstdint cstdio cstdlib cmath string sys/types.h sys/socket.h sys/time.h arpa/inet.h"
    " ctype.h errno.h float.h stdalign.h unistd.h cassert cfloat climits cstring"
    " windows.h cuda_fp6.h cuda_fp4.h cuda_fp16.h"
)

#: Used by the parser, which includes "prelude.h" first. The ABI check uses the real ones.
SYSTEM = {
    "prelude.h": _LIBC + _SMALL_FLOATS,
    "cuda_runtime.h": '#include "cuda_runtime_api.h"\n#include "library_types.h"\n',
    "cuda_bf16.h": "#define __CUDA_BF16_TYPES_EXIST__",
    "cuda_fp8.h": "#define __CUDA_FP8_TYPES_EXIST__",
    **dict.fromkeys(_EMPTY.split(), ""),
}

#: Used by the parser and by the ABI check. The types are those of the Khronos and VDPAU specifications.
GRAPHICS = {
    "GL/gl.h": "typedef unsigned int GLenum; typedef unsigned int GLuint; typedef int GLint;",
    "EGL/egl.h": "typedef int32_t EGLint;",
    "EGL/eglext.h": "typedef void *EGLImageKHR; typedef void *EGLStreamKHR; typedef void *EGLSyncKHR;",
    "CL/cl.h": "".join(
        f"typedef struct _cl_{name} *cl_{name};"
        for name in ("device_id", "context", "command_queue", "mem", "sampler", "program", "event")
    ),
    "vdpau/vdpau.h": """
typedef uint32_t VdpDevice; typedef uint32_t VdpVideoSurface; typedef uint32_t VdpOutputSurface;
typedef int VdpGetProcAddress(VdpDevice, uint32_t, void **);
""",
}

#: Used by the ABI check. The half-precision headers need it only inside the bodies of their functions.
CCCL = {"nv/target": "#define NV_IF_TARGET(...)\n#define NV_IF_ELSE_TARGET(...) throw 0;"}
