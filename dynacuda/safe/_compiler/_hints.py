"""Says what to do about an error whose cause is a missing header, host code or a stray character."""

import re

from ...sys._discovery import _headers
from ...sys._version import Version

# As NVRTC, GCC, Clang and Microsoft's compiler say it.
MISSING_HEADER = re.compile(r'(?:cannot|could not) open source file "([^"]+)"')
_MISSING_ON_HOST = re.compile(
    r"error: ([^\s']+): No such file|'([^']+)' file not found|include file: '([^']+)'"
)
# Each header's pattern, and the set that holds it; the first match counts.
_SETS = (
    (r"crt/.*", _headers.CRT),
    (r"(?:cuda|cub|thrust|nv)/.*", _headers.CCCL),
    (r"curand.*\.h", _headers.CURAND),
    (r"cublas.*\.h", _headers.CUBLAS),
    (r"cuda_profiler_api\.h", _headers.PROFILER),
    (
        r"cuda\.h|cuComplex\.h|mma\.h|cooperative_groups.*|math_constants\.h|device_launch_parameters\.h"
        r"|(?:vector|builtin|driver|library)_\w+\.h"
        r"|cuda_(?:fp|bf|runtime|pipeline|awbarrier|device_runtime).*",
        _headers.RUNTIME,
    ),
)
_HOST_HEADER = re.compile(
    r"\w+|sys/.*"
    r"|(?:std\w+|ctype|errno|fcntl|memory|omp|pthread|signal|unistd|windows|cuda_profiler_api)\.h"
)
_HOST_CODE = re.compile(
    r"considered a host|host (?:function|variable)s? (?:is|are) not allowed"
    r'|namespace "std" has no member|function "?main'
    r'|identifier "(?:cuda[A-Z]\w+|FILE|stderr|fprintf|exit|rand)"'
)
_USE_LINK = "A kernel that launches kernels needs relocatable=True, and then dynacuda.link."
_USE_NVCC = (
    'NVRTC compiles device code only. For a file that also has host code, use backend="nvcc" '
    "(--backend nvcc on the command line)."
)


def explain_nvrtc(log: str, path: str, release: Version) -> str:
    """A paragraph to follow the log of the NVRTC at `path`, or nothing."""
    if "unrecognized token" in log:
        return (
            "\n\nAn unrecognized token may be invisible: a no-break space, or a header's byte order mark. "
            "Outside comments and strings, use only ASCII."
        )
    if missing := MISSING_HEADER.search(log):
        header = missing[1]
        if _HOST_HEADER.fullmatch(header) or header.startswith("cublas"):
            return f"\n\n<{header}> is a header for the host. {_USE_NVCC}"
        return _explain_missing(header, path, release)
    if _HOST_CODE.search(log):
        return f"\n\n{_USE_NVCC}"
    is_launch = "separate compilation mode" in log or "device-side kernel launch" in log
    return f"\n\n{_USE_LINK} {_USE_NVCC}" if is_launch else ""


def explain_nvcc(log: str, path: str, release: Version) -> str:
    """The same for nvcc. `path` is that of a library of its installation."""
    if "unsupported GNU version" in log or re.search("unsupported (?:clang|Microsoft)", log):
        return '\n\nName a host compiler that this nvcc supports, as in options=["-ccbin=g++-13"].'
    if "separate compilation mode" in log:
        return f"\n\n{_USE_LINK}"
    missing = _MISSING_ON_HOST.search(log)
    return _explain_missing(missing[missing.lastindex or 0], path, release) if missing else ""


def _explain_missing(header: str, path: str, release: Version) -> str:
    for pattern, headers in _SETS:
        if re.fullmatch(pattern, header):
            command = _headers.how_to_install(headers, path, release)
            return f"\n\nNo installation of CUDA {release.major} here has {header}. To get it: {command}"
    return f"\n\nAdd the folder that holds {header} to include_dirs (-I), or give its text in headers."
