"""What dynacuda knows about each library, other than its declarations. A new library is a new row."""

from __future__ import annotations

from .._errors import ConfigError
from ._generated import starts


class LibraryFacts:
    """The facts about one library. Not a dataclass, whose import would double the start-up time."""

    def __init__(
        self,
        name: str,
        *,
        linux: str,
        windows: str = "",
        package: str = "",
        folder: str = "",
        kind: str = "toolkit",
        needs: str = "",
        parts: str = "",
        marker: str,
        asked: str = "",
        starts: str = "",
        status: str = "",
        text: str = "",
    ) -> None:
        self.name = name
        # File names up to their number: libSTEM.so.12 and STEM_12.dll.
        self.stems = {"linux": linux.split(), "windows": windows.split()}
        # Its wheel, less any -cu12, and its folder in site-packages before CUDA 13 merged them.
        self.package = package
        self.folder = folder
        # "driver": comes with the display driver. "toolkit": part of a CUDA release.
        # "tool": part of a release, but works with any other. "separate": has releases of its own.
        self.kind = kind
        # Libraries that it links to, in loading order, and files beside it that it opens by name.
        self.needs = needs.split()
        self.parts = parts.split()
        # A symbol that every release exports, and the way to ask it for the version (see _releases.py).
        self.marker = marker
        self.asked = asked
        # For a library numbered apart from CUDA: "release:its first version in that release", oldest first.
        self.starts = starts
        # The C type of its status, and the function that describes one.
        self.status = status
        self.text = text


_CUDNN_PARTS = (
    "cudnn_graph cudnn_ops cudnn_cnn cudnn_adv cudnn_engines_precompiled cudnn_engines_runtime_compiled "
    "cudnn_heuristic cudnn_ops_infer cudnn_ops_train cudnn_cnn_infer cudnn_cnn_train cudnn_adv_infer "
    "cudnn_adv_train"
)

# fmt: off
KNOWN_LIBRARIES = {facts.name: facts for facts in (
    LibraryFacts("driver", linux="cuda", windows="nvcuda", kind="driver",
        marker="cuDriverGetVersion", asked="packed", status="CUresult", text="cuGetErrorString"),
    LibraryFacts("nvrtc", linux="nvrtc", windows="nvrtc64", parts="nvrtc-builtins",
        package="nvidia-cuda-nvrtc", folder="nvidia/cuda_nvrtc",
        marker="nvrtcVersion", asked="pair", status="nvrtcResult", text="nvrtcGetErrorString"),
    LibraryFacts("runtime", linux="cudart", windows="cudart64",
        package="nvidia-cuda-runtime", folder="nvidia/cuda_runtime",
        marker="cudaRuntimeGetVersion", asked="runtime", status="cudaError_t", text="cudaGetErrorString"),
    LibraryFacts("nvjitlink", linux="nvJitLink", windows="nvJitLink",
        package="nvidia-nvjitlink", folder="nvidia/nvjitlink",
        marker="__nvJitLinkCreate_12_0", asked="nvjitlink", status="nvJitLinkResult"),
    LibraryFacts("cublas", linux="cublas", windows="cublas64", needs="cublaslt",
        package="nvidia-cublas", folder="nvidia/cublas",
        marker="cublasGetProperty", asked="property", starts=starts.CUBLAS,
        status="cublasStatus_t", text="cublasGetStatusString"),
    LibraryFacts("cublaslt", linux="cublasLt", windows="cublasLt64",
        package="nvidia-cublas", folder="nvidia/cublas",
        marker="cublasLtGetProperty", asked="property", starts=starts.CUBLAS,
        status="cublasStatus_t", text="cublasLtGetStatusString"),
    LibraryFacts("curand", linux="curand", windows="curand64",
        package="nvidia-curand", folder="nvidia/curand",
        marker="curandGetProperty", asked="property", starts=starts.CURAND, status="curandStatus_t"),
    LibraryFacts("cufft", linux="cufft", windows="cufft64",
        package="nvidia-cufft", folder="nvidia/cufft",
        marker="cufftGetProperty", asked="property", starts=starts.CUFFT, status="cufftResult"),
    LibraryFacts("cusparse", linux="cusparse", windows="cusparse64", needs="nvjitlink",
        package="nvidia-cusparse", folder="nvidia/cusparse",
        marker="cusparseGetProperty", asked="property", starts=starts.CUSPARSE,
        status="cusparseStatus_t", text="cusparseGetErrorString"),
    LibraryFacts("cusolver", linux="cusolver", windows="cusolver64",
        needs="nvjitlink cusparse cublaslt cublas", package="nvidia-cusolver", folder="nvidia/cusolver",
        marker="cusolverGetProperty", asked="property", starts=starts.CUSOLVER, status="cusolverStatus_t"),
    LibraryFacts("cusolvermg", linux="cusolverMg", windows="cusolverMg64", needs="nvjitlink cublaslt cublas",
        package="nvidia-cusolver", folder="nvidia/cusolver",
        marker="cusolverMgCreate", starts=starts.CUSOLVER, status="cusolverStatus_t"),
    LibraryFacts("cufile", linux="cufile",
        package="nvidia-cufile", folder="nvidia/cufile",
        marker="cuFileDriverOpen", asked="cufile", starts=starts.CUFILE, status="CUfileError_t"),
    LibraryFacts("cupti", linux="cupti", windows="cupti64",
        package="nvidia-cuda-cupti", folder="nvidia/cuda_cupti",
        marker="cuptiGetVersion", asked="cupti", status="CUptiResult", text="cuptiGetResultString"),
    LibraryFacts("nvtx", linux="nvtx3interop nvToolsExt", windows="nvtx3interop nvToolsExt64", kind="tool",
        package="nvidia-nvtx", folder="nvidia/nvtx", marker="nvtxMarkA"),
    LibraryFacts("nvml", linux="nvidia-ml", windows="nvml", kind="driver",
        marker="nvmlSystemGetCudaDriverVersion", asked="nvml",
        status="nvmlReturn_t", text="nvmlErrorString"),
    LibraryFacts("cudnn", linux="cudnn", windows="cudnn64", kind="separate", needs="cublaslt",
        parts=_CUDNN_PARTS, package="nvidia-cudnn", folder="nvidia/cudnn",
        marker="cudnnGetProperty", asked="property", status="cudnnStatus_t", text="cudnnGetErrorString"),
    LibraryFacts("nccl", linux="nccl", kind="separate",
        package="nvidia-nccl", folder="nvidia/nccl",
        marker="ncclGetVersion", asked="nccl", status="ncclResult_t", text="ncclGetErrorString"),
    LibraryFacts("cutensor", linux="cutensor", windows="cutensor", kind="separate", needs="cublaslt",
        package="cutensor", folder="cutensor",
        marker="cutensorGetVersion", asked="cutensor",
        status="cutensorStatus_t", text="cutensorGetErrorString"),
)}
# fmt: on


def nearest(word: object, choices: list[str]) -> str:
    """The choice that `word` was most likely meant to be."""
    import difflib

    return difflib.get_close_matches(str(word)[:80].lower(), choices, n=1, cutoff=0)[0]


def row_of(name: str, where: str = "") -> LibraryFacts:
    if name not in KNOWN_LIBRARIES:
        raise ConfigError(
            f"{where}there is no library named {name!r:.80}. "
            f"Did you mean {nearest(name, list(KNOWN_LIBRARIES))!r}? "
            f"The libraries are: {', '.join(KNOWN_LIBRARIES)}."
        )
    return KNOWN_LIBRARIES[name]
