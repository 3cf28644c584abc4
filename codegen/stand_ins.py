"""Stand-ins for the headers that NVIDIA's include, so that the output depends on no file of this machine."""

FOLDER = "/stand-ins"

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
#: More of those. Only stdint.h has them, since a header that does without it may give them its own meaning.
OF_STDINT = {
    **{
        f"{stem}_t": f"__{stem.upper()}_TYPE__"
        for kind in ("int_least", "uint_least", "int_fast", "uint_fast")
        for stem in (f"{kind}{bits}" for bits in (8, 16, 32, 64))
    },
    # Here the C libraries differ from what clang would choose.
    **{f"int_fast{bits}_t": "__FAST" for bits in (16, 32)},
    **{f"uint_fast{bits}_t": "unsigned __FAST" for bits in (16, 32)},
}


def _typedefs(types: dict[str, str]) -> str:
    plain = "".join(f"typedef {c} {name};\n" for name, c in types.items())
    in_std = "".join(f"typedef ::{name} {name};" for name in types)
    return f"{plain}#ifdef __cplusplus\nnamespace std {{ {in_std} }}\n#endif\n"


_LIBC = (
    _typedefs(PORTABLE)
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
"""
)

# The real ones are C++ classes that need the standard library. Only their size and alignment matter here.
CLASSES = ("__half", "__half2", "__nv_bfloat16")
_SMALL_FLOATS = """
typedef struct __half { unsigned short x; } __half;
typedef struct __attribute__((aligned(4))) __half2 { __half x, y; } __half2;
typedef struct __nv_bfloat16 { unsigned short x; } __nv_bfloat16;
typedef __half half;
"""

_LIMITS = """
#define SCHAR_MAX 127
#define SCHAR_MIN (-128)
#define UCHAR_MAX 255
#define SHRT_MAX 32767
#define SHRT_MIN (-32768)
#define USHRT_MAX 65535
#define LONG_MAX __LONG_MAX__
#define LONG_MIN (-LONG_MAX - 1)
#define ULONG_MAX (LONG_MAX * 2UL + 1)
#define LLONG_MAX INT64_MAX
#define LLONG_MIN INT64_MIN
"""
_STDINT = """
#define INT8_MAX 127
#define INT8_MIN (-128)
#define INT16_MAX 32767
#define INT16_MIN (-32768)
#define UINTPTR_MAX UINT64_MAX
#define UINTMAX_MAX UINT64_MAX
#ifdef _WIN32
#define __FAST int
#else
#define __FAST long
#endif
""" + "".join(
    f"#define {n}_MAX INT64_MAX\n#define {n}_MIN INT64_MIN\n" for n in ("INTPTR", "INTMAX", "PTRDIFF")
)
_FLOAT = "".join(
    f"#define {kind}_{fact} __{kind}_{fact}__\n"
    for kind in ("FLT", "DBL")
    for fact in ("MAX", "MIN", "EPSILON", "DIG", "MANT_DIG", "MAX_EXP", "MIN_EXP")
)
_EMPTY = (
    "assert.h stddef.h stdlib.h stdio.h stdbool.h stdarg.h string.h math.h time.h wchar.h"
    " cstddef cstdio cstdlib cmath string sys/types.h sys/socket.h sys/time.h arpa/inet.h"
    " ctype.h errno.h stdalign.h unistd.h cassert cstring windows.h"
)

#: All that the parser uses where it is given this machine's C headers. It includes "prelude.h" first.
CUDA = {
    "prelude.h": "#include <stddef.h>\n#include <stdint.h>\n" + _SMALL_FLOATS,
    "cuda_runtime.h": '#include "cuda_runtime_api.h"\n#include "library_types.h"\n',
    "cuda_bf16.h": "#define __CUDA_BF16_TYPES_EXIST__",
    "cuda_fp8.h": "#define __CUDA_FP8_TYPES_EXIST__",
    **dict.fromkeys(("cuda_fp6.h", "cuda_fp4.h", "cuda_fp16.h"), ""),
}

#: What the parser uses otherwise. The ABI check uses the real ones.
SYSTEM = {
    **CUDA,
    "prelude.h": _LIBC + _SMALL_FLOATS,
    **dict.fromkeys(("limits.h", "climits"), _LIMITS),
    **dict.fromkeys(("stdint.h", "inttypes.h", "cstdint"), _STDINT + _typedefs(OF_STDINT)),
    **dict.fromkeys(("float.h", "cfloat"), _FLOAT),
    **dict.fromkeys(_EMPTY.split(), ""),
}

#: The C library's other headers, and its folders. Like those above, they give only types and constants.
OTHER_SYSTEM = (
    "aio.h alloca.h byteswap.h complex.h cpio.h dirent.h dlfcn.h endian.h err.h fcntl.h features.h fenv.h"
    " fnmatch.h ftw.h getopt.h glob.h grp.h iconv.h ifaddrs.h iso646.h langinfo.h libgen.h libintl.h link.h"
    " locale.h malloc.h memory.h mqueue.h netdb.h poll.h pthread.h pwd.h regex.h sched.h search.h semaphore.h"
    " setjmp.h signal.h spawn.h stdatomic.h stdnoreturn.h strings.h syslog.h termios.h tgmath.h threads.h"
    " uchar.h ucontext.h utime.h wctype.h arpa asm bits c++ gnu linux net netinet sys"
)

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
