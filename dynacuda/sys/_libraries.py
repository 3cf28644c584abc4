"""What dynacuda knows about each library, other than its declarations. A new library is a new row."""

from __future__ import annotations

from .._errors import ConfigError
from ._generated import starts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from ctypes import CDLL

    from ._version import Version


class Definition:
    """What `define` adds to the facts about a library."""

    def __init__(
        self,
        folders: list[str],
        siblings: list[str],
        after: list[str],
        ask_release: Callable[[CDLL], Version | None],
    ) -> None:
        self.folders = folders  # Searched first.
        self.siblings = siblings  # The stems of files beside it that hold more of its functions.
        self.after = after  # Default libraries that are loaded before it.
        self.ask_release = ask_release  # Raises OSError for a file that is not the library.


class LibraryFacts:
    """The facts about one library. Not a dataclass, whose import would double the start-up time."""

    def __init__(
        self,
        name: str,
        *,
        linux: str,
        windows: str = "",
        package: str = "",
        package_before_13: str = "",
        folder: str = "",
        subfolders: str = "",
        names_tell_release: bool = True,
        may_be_unnumbered: bool = False,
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
        self.package_before_13 = package_before_13 or package
        self.folder = folder
        # Where an installation keeps it, if that is not with the other libraries.
        self.subfolders = subfolders.split()
        # NVVM's file has been number 4 since CUDA 11.2, and some wheels hold only a bare libnvvm.so.
        self.names_tell_release = names_tell_release
        self.may_be_unnumbered = may_be_unnumbered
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
        # Only a library of the user's has this.
        self.definition: Definition | None = None

    @property
    def statuses(self) -> tuple[str, ...]:
        """The results that a checked call checks. A user's function may pass on one of CUDA's."""
        return (self.status, "cudaError_t", "CUresult") if self.definition else (self.status,)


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
    LibraryFacts("nvvm", linux="nvvm", windows="nvvm64", subfolders="nvvm/lib64 nvvm/bin/x64 nvvm/bin",
        package="nvidia-nvvm", package_before_13="nvidia-cuda-nvcc", folder="nvidia/cuda_nvcc",
        names_tell_release=False, may_be_unnumbered=True,
        marker="nvvmVersion", status="nvvmResult", text="nvvmGetErrorString"),
    LibraryFacts("nvfatbin", linux="nvfatbin", windows="nvfatbin",
        package="nvidia-nvfatbin", folder="nvidia/nvfatbin",
        marker="nvFatbinVersion", asked="pair", status="nvFatbinResult", text="nvFatbinGetErrorString"),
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
    LibraryFacts("nvjpeg", linux="nvjpeg", windows="nvjpeg64",
        package="nvidia-nvjpeg", folder="nvidia/nvjpeg",
        marker="nvjpegGetProperty", asked="property", starts=starts.NVJPEG, status="nvjpegStatus_t"),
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
            f"The libraries are: {', '.join(KNOWN_LIBRARIES)}. "
            "One of your own must be defined first, or be listed under `defined` in the config file."
        )
    return KNOWN_LIBRARIES[name]
