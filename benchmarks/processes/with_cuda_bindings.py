"""It has no kernel cache, but NVRTC has its own."""

import sys
from ctypes import c_float, c_int

import numpy as np
from cuda.bindings import driver, nvrtc

driver.cuInit(0)
driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
attribute = driver.CUdevice_attribute
_, major = driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0)
_, minor = driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0)
_, program = nvrtc.nvrtcCreateProgram(sys.argv[1].encode(), b"saxpy.cu", 0, [], [])
nvrtc.nvrtcCompileProgram(program, 1, [b"--gpu-architecture=sm_%d%d" % (major, minor)])
cubin = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
nvrtc.nvrtcGetCUBIN(program, cubin)
_, saxpy = driver.cuModuleGetFunction(driver.cuModuleLoadData(cubin)[1], b"saxpy")
hosts = np.arange(1024, dtype="f4"), np.ones(1024, "f4")
x, y = (driver.cuMemAlloc(host.nbytes)[1] for host in hosts)
for pointer, host in zip((x, y), hosts, strict=True):
    driver.cuMemcpyHtoD(pointer, host, host.nbytes)
driver.cuLaunchKernel(saxpy, 4, 1, 1, 256, 1, 1, 0, 0, ((2.0, x, y, 1024), (c_float, None, None, c_int)), 0)
driver.cuMemcpyDtoH(hosts[1], y, hosts[1].nbytes)
print(int(hosts[1].sum()))
