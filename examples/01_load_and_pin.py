"""Choose a CUDA release, and see which library that gives. Needs no GPU."""

import dynacuda as dc
from dynacuda.sys import load, nvrtc

# An application pins once, before first use. DYNACUDA_CUDA_VERSION or dynacuda.toml can do the same.
dc.configure(cuda_version=">=11.8,<14")

print(f"NVRTC {nvrtc.version} is at {nvrtc.path}")  # First use: this finds and loads it.
assert 11 <= nvrtc.version.major < 14

# A package never pins. It loads a copy that meets its own needs, and the default stays as it is.
own = load("nvrtc", version=str(nvrtc.version.major))
assert own.version.major == nvrtc.version.major

# A pin cannot take back a library that is in use.
try:
    dc.configure(cuda_version="12" if nvrtc.version.major == 13 else "13")
except dc.ConfigError as error:
    print(error)
else:
    raise AssertionError("the second pin was accepted")
