"""Call a CUDA library by its C names, raw and checked. Needs no GPU."""

import dynacuda as dc
from dynacuda.sys import OUT, nvrtc

# Raw: C's arguments go in, and the status comes back.
major, minor = nvrtc.new("int"), nvrtc.new("int")
status = nvrtc.nvrtcVersion(major, minor)
assert status == nvrtc.NVRTC_SUCCESS

# Checked: each OUT becomes a result, and a failure raises.
call = nvrtc.checked
assert call.nvrtcVersion(OUT, OUT) == (major[0], minor[0])

program = call.nvrtcCreateProgram(OUT, "__global__ void k() { typo; }", "k.cu", 0, None, None)
try:
    call.nvrtcCompileProgram(program, 0, None)
except dc.CudaError as error:
    print(error)
log = call.nvrtcGetProgramLog(program, OUT(call.nvrtcGetProgramLogSize(program, OUT)))
call.nvrtcDestroyProgram([program])

print(log)
assert '"typo" is undefined' in log
