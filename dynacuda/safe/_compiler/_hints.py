"""Says what to do about a header that NVRTC could not find, or a character that it could not read."""

import re

_MISSING = re.compile(r'(?:cannot|could not) open source file "([^"]+)"')
# Each header's pattern, and the wheel that holds it; the first match counts.
_WHEELS = (
    (r"crt/.*", "cuda-crt"),
    (r"(?:cuda|cub|thrust|nv)/.*", "cuda-cccl"),
    (r"curand.*\.h", "curand"),
    (r"cublas.*\.h", "cublas"),
    (
        r"cuda\.h|cuComplex\.h|mma\.h|cooperative_groups.*|math_constants\.h|device_launch_parameters\.h"
        r"|(?:vector|builtin|driver|library)_\w+\.h|cuda_(?:fp|bf|runtime|pipeline|awbarrier|device_runtime).*",
        "cuda-runtime",
    ),
)
_HOST_HEADER = re.compile(r"\w+|(?:std\w+|math|assert|float|limits|string|inttypes|time)\.h")


def explain(log: str, major: int) -> str:
    """A paragraph to follow the log, or nothing."""
    if "unrecognized token" in log:
        return (
            "\n\nAn unrecognized token may be invisible: a no-break space, or a header's byte order mark. "
            "Outside comments and strings, use only ASCII."
        )
    if not (missing := _MISSING.search(log)):
        return ""
    header = missing[1]
    for pattern, wheel in _WHEELS:
        if re.fullmatch(pattern, header):
            if major >= 13:
                requirement = f"nvidia-{wheel}" + (f"=={major}.*" if wheel != "curand" else "")
            else:
                requirement = f"nvidia-{wheel.replace('crt', 'nvcc')}-cu{major}"
            return f'\n\n{header} is not installed beside this NVRTC. To get it: pip install "{requirement}"'
    if _HOST_HEADER.fullmatch(header):
        return (
            f"\n\nNVRTC has no C or C++ standard library, so no <{header}>. printf, assert and the math "
            "functions need no header; for the rest use <cuda/std/...>, such as <cuda/std/cstdint>."
        )
    return f"\n\nAdd the folder that holds {header} to include_dirs (-I), or give its text in headers."
