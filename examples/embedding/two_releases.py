"""Hold NVRTC 12 and NVRTC 13 at once, as two packages might. Needs both wheels, but no GPU."""

from dynacuda.sys import OUT, load

for needs in (">=12.4,<13", "13"):
    nvrtc = load("nvrtc", version=needs)
    archs = nvrtc.checked.nvrtcGetSupportedArchs(OUT(nvrtc.checked.nvrtcGetNumSupportedArchs(OUT)))
    print(f"NVRTC {nvrtc.version.major} compiles for sm_{min(archs)} and later")
