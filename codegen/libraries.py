"""Which headers make up each library. A new library is a new row."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Library:
    name: str
    #: The key in releases.toml of the wheel that holds its headers.
    component: str
    #: The headers that a program includes. Those that a release lacks are skipped.
    headers: str
    #: Patterns for the files, included by those, that are the library's too.
    also: str = ""
    #: Patterns for the files that give types and constants, but whose functions are another library's.
    borrows: str = ""
    #: Other components whose headers these include, apart from the runtime's.
    needs: str = ""
    defines: str = ""
    #: The X of its file's name, libX.so, where that is not its name.
    stems: str = ""
    has_per_thread_entry_points: bool = False
    #: Whether its headers lay out some struct in another way on Windows.
    differs_on_windows: bool = False
    #: The table of releases.toml that lists its releases.
    product: str = "cuda"


_ROWS = (
    Library(
        "driver",
        "runtime",
        "cuda.h cudaGL.h cudaEGL.h cudaVDPAU.h cudaProfiler.h",
        stems="cuda",
        has_per_thread_entry_points=True,
    ),
    Library(
        "runtime",
        "runtime",
        "cuda_runtime_api.h cuda_gl_interop.h cuda_egl_interop.h cuda_vdpau_interop.h cuda_profiler_api.h",
        borrows="driver_types.h surface_types.h texture_types.h library_types.h",
        stems="cudart",
        has_per_thread_entry_points=True,
    ),
    Library("nvrtc", "nvrtc", "nvrtc.h"),
    Library("nvjitlink", "nvjitlink", "nvJitLink.h", stems="nvJitLink"),
    Library("nvvm", "nvvm", "nvvm.h"),
    Library("nvfatbin", "nvfatbin", "nvFatbin.h"),
    Library("cublas", "cublas", "cublas_v2.h cublasXt.h", also="cublas_api.h", borrows="library_types.h"),
    Library("cublaslt", "cublas", "cublasLt.h", borrows="cublas_api.h library_types.h", stems="cublasLt"),
    Library("curand", "curand", "curand.h"),
    Library(
        "cufft",
        "cufft",
        "cufft.h cufftXt.h cufft_device.h",
        defines="CUFFT_ENABLE_EXPERIMENTAL_API",
        borrows="cudalibxt.h library_types.h",
    ),
    Library(
        "cusparse",
        "cusparse",
        "cusparse.h",
        defines="CUSPARSE_ENABLE_EXPERIMENTAL_API",
        borrows="library_types.h",
    ),
    Library(
        "cusolver",
        "cusolver",
        "cusolverDn.h cusolverSp.h cusolverRf.h cusolverSp_LOWLEVEL_PREVIEW.h",
        also="cusolver_common.h",
        needs="cublas cusparse",
    ),
    Library(
        "cusolvermg",
        "cusolver",
        "cusolverMg.h",
        borrows="cusolver_common.h",
        stems="cusolverMg",
        needs="cublas cusparse",
    ),
    Library("cufile", "cufile", "cufile.h"),
    Library("nvjpeg", "nvjpeg", "nvjpeg.h", borrows="library_types.h"),
    Library(
        "cupti",
        "cupti",
        "cupti.h cupti_target.h cupti_profiler_target.h cupti_profiler_host.h cupti_range_profiler.h"
        " cupti_pcsampling.h cupti_pmsampling.h cupti_sass_metrics.h Openacc/cupti_openacc.h"
        " Openmp/cupti_openmp.h",
        also="cupti_*.h",
        differs_on_windows=True,
    ),
    Library(
        "nvtx",
        "nvtx",
        "nvtx3/nvToolsExt.h nvtx3/nvToolsExtCuda.h nvtx3/nvToolsExtCudaRt.h nvtx3/nvToolsExtSync.h"
        " nvtx3/nvToolsExtOpenCL.h nvtx3/nvToolsExtPayload.h nvtx3/nvToolsExtCounters.h nvtx3/nvToolsExtMem.h"
        " nvtx3/nvToolsExtMemCudaRt.h",
        defines="NVTX_NO_IMPL",
        stems="nvtx3interop nvToolsExt",
    ),
    Library("nvml", "nvml", "nvml.h", stems="nvidia-ml"),
    Library("cudnn", "cudnn", "cudnn.h", also="cudnn_*.h", product="cudnn"),
    Library(
        "nccl",
        "nccl",
        "nccl.h nccl_device/core.h nccl_device/host.h nccl_device/impl/comm__types.h"
        " nccl_device/lsa_barrier.h nccl_device/gin_barrier.h nccl_device/cft_barrier.h nccl_device/ll_a2a.h",
        defines="NCCL_OS_LINUX",
        product="nccl",
    ),
    Library(
        "cutensor", "cutensor", "cutensor.h", also="types.h", borrows="library_types.h", product="cutensor"
    ),
)
LIBRARIES = {library.name: library for library in _ROWS}
