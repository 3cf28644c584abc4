"""What dynacuda knows about each library, other than its declarations. A new library is a new row."""

from __future__ import annotations

from dynacuda._errors import ConfigError


class Row:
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


_CUBLAS = (
    "11.4:11.5.2 11.5:11.7 11.6:11.8 11.7:11.10 11.8:11.11 12.0:12.0 12.1:12.1 12.2:12.2 12.3:12.3 12.4:12.4 "
    "12.5:12.5 12.6:12.6 12.8:12.8 12.9:12.9 13.0:13.0 13.1:13.2 13.2:13.3 13.3:13.5 13.4:13.7 13.5:13.10"
)
_CURAND = (
    "11.4:10.2.5 11.5:10.2.6 11.6:10.2.9 11.7:10.2.10 11.8:10.3.0 12.0:10.3.1 12.1:10.3.2 12.2:10.3.3 "
    "12.3:10.3.4 12.4:10.3.5 12.5:10.3.6 12.6:10.3.7 12.8:10.3.9 12.9:10.3.10 13.0:10.4.0 13.1:10.4.1 "
    "13.2:10.4.2 13.3:10.4.3 13.4:10.4.4 13.5:10.4.5"
)
_CUFFT = (
    "11.4:10.5 11.5:10.6 11.6:10.7 11.7:10.7.2 11.8:10.9 12.0:11.0 12.1:11.0.2 12.2:11.0.8 12.3:11.0.11 "
    "12.4:11.2 12.5:11.2.3 12.6:11.2.6 12.8:11.3.3 12.9:11.4 13.0:12.0 13.1:12.1 13.2:12.2 13.3:12.3 "
    "13.4:12.4 13.5:12.5"
)
_CUSPARSE = (
    "11.4:11.6 11.5:11.7 11.6:11.7.1 11.7:11.7.3 11.8:11.7.5 12.0:12.0 12.1:12.0.2 12.2:12.1.1 12.3:12.1.3 "
    "12.4:12.3 12.5:12.4 12.6:12.5.2 12.8:12.5.7 12.9:12.5.9 13.0:12.6 13.1:12.7 13.2:12.7.9 13.3:12.8 "
    "13.4:12.8.6 13.5:12.9"
)
_CUSOLVER = (
    "11.4:11.2 11.5:11.2.1 11.6:11.3.2 11.7:11.3.5 11.8:11.4.1 12.0:11.4.2 12.1:11.4.4 12.2:11.5 12.3:11.5.3 "
    "12.4:11.6 12.5:11.6.2 12.6:11.6.4 12.8:11.7.2 12.9:11.7.4 13.0:12.0 13.1:12.0.7 13.2:12.1 13.3:12.2.2 "
    "13.4:12.3 13.5:12.4"
)
_CUFILE = (
    "11.4:1.0 11.5:1.1 11.6:1.2 11.7:1.3 11.8:1.4 12.0:1.5 12.1:1.6 12.2:1.7 12.3:1.8 12.4:1.9 12.5:1.10 "
    "12.6:1.11 12.8:1.13 12.9:1.14 13.0:1.15 13.1:1.16 13.2:1.17 13.3:1.18 13.4:1.19 13.5:1.20"
)
_CUDNN_PARTS = (
    "cudnn_graph cudnn_ops cudnn_cnn cudnn_adv cudnn_engines_precompiled cudnn_engines_runtime_compiled "
    "cudnn_heuristic cudnn_ops_infer cudnn_ops_train cudnn_cnn_infer cudnn_cnn_train cudnn_adv_infer "
    "cudnn_adv_train"
)

# fmt: off
ROWS = {row.name: row for row in (
    Row("driver", linux="cuda", windows="nvcuda", kind="driver",
        marker="cuDriverGetVersion", asked="packed", status="CUresult", text="cuGetErrorString"),
    Row("nvrtc", linux="nvrtc", windows="nvrtc64", parts="nvrtc-builtins",
        package="nvidia-cuda-nvrtc", folder="nvidia/cuda_nvrtc",
        marker="nvrtcVersion", asked="pair", status="nvrtcResult", text="nvrtcGetErrorString"),
    Row("runtime", linux="cudart", windows="cudart64",
        package="nvidia-cuda-runtime", folder="nvidia/cuda_runtime",
        marker="cudaRuntimeGetVersion", asked="runtime", status="cudaError_t", text="cudaGetErrorString"),
    Row("nvjitlink", linux="nvJitLink", windows="nvJitLink",
        package="nvidia-nvjitlink", folder="nvidia/nvjitlink",
        marker="__nvJitLinkCreate_12_0", asked="nvjitlink", status="nvJitLinkResult"),
    Row("cublas", linux="cublas", windows="cublas64", needs="cublaslt",
        package="nvidia-cublas", folder="nvidia/cublas",
        marker="cublasGetProperty", asked="property", starts=_CUBLAS,
        status="cublasStatus_t", text="cublasGetStatusString"),
    Row("cublaslt", linux="cublasLt", windows="cublasLt64",
        package="nvidia-cublas", folder="nvidia/cublas",
        marker="cublasLtGetProperty", asked="property", starts=_CUBLAS,
        status="cublasStatus_t", text="cublasLtGetStatusString"),
    Row("curand", linux="curand", windows="curand64",
        package="nvidia-curand", folder="nvidia/curand",
        marker="curandGetProperty", asked="property", starts=_CURAND, status="curandStatus_t"),
    Row("cufft", linux="cufft", windows="cufft64",
        package="nvidia-cufft", folder="nvidia/cufft",
        marker="cufftGetProperty", asked="property", starts=_CUFFT, status="cufftResult"),
    Row("cusparse", linux="cusparse", windows="cusparse64", needs="nvjitlink",
        package="nvidia-cusparse", folder="nvidia/cusparse",
        marker="cusparseGetProperty", asked="property", starts=_CUSPARSE,
        status="cusparseStatus_t", text="cusparseGetErrorString"),
    Row("cusolver", linux="cusolver", windows="cusolver64", needs="nvjitlink cusparse cublaslt cublas",
        package="nvidia-cusolver", folder="nvidia/cusolver",
        marker="cusolverGetProperty", asked="property", starts=_CUSOLVER, status="cusolverStatus_t"),
    Row("cusolvermg", linux="cusolverMg", windows="cusolverMg64", needs="nvjitlink cublaslt cublas",
        package="nvidia-cusolver", folder="nvidia/cusolver",
        marker="cusolverMgCreate", starts=_CUSOLVER, status="cusolverStatus_t"),
    Row("cufile", linux="cufile",
        package="nvidia-cufile", folder="nvidia/cufile",
        marker="cuFileDriverOpen", asked="cufile", starts=_CUFILE, status="CUfileError_t"),
    Row("cupti", linux="cupti", windows="cupti64",
        package="nvidia-cuda-cupti", folder="nvidia/cuda_cupti",
        marker="cuptiGetVersion", asked="cupti", status="CUptiResult", text="cuptiGetResultString"),
    Row("nvtx", linux="nvtx3interop nvToolsExt", windows="nvtx3interop nvToolsExt64", kind="tool",
        package="nvidia-nvtx", folder="nvidia/nvtx", marker="nvtxMarkA"),
    Row("nvml", linux="nvidia-ml", windows="nvml", kind="driver",
        marker="nvmlSystemGetCudaDriverVersion", asked="packed",
        status="nvmlReturn_t", text="nvmlErrorString"),
    Row("cudnn", linux="cudnn", windows="cudnn64", kind="separate", needs="cublaslt", parts=_CUDNN_PARTS,
        package="nvidia-cudnn", folder="nvidia/cudnn",
        marker="cudnnGetProperty", asked="property", status="cudnnStatus_t", text="cudnnGetErrorString"),
    Row("nccl", linux="nccl", kind="separate",
        package="nvidia-nccl", folder="nvidia/nccl",
        marker="ncclGetVersion", asked="nccl", status="ncclResult_t", text="ncclGetErrorString"),
    Row("cutensor", linux="cutensor", windows="cutensor", kind="separate", needs="cublaslt",
        package="cutensor", folder="cutensor",
        marker="cutensorGetVersion", asked="cutensor",
        status="cutensorStatus_t", text="cutensorGetErrorString"),
)}
# fmt: on


def nearest(word: object, choices: list[str]) -> str:
    """The choice that `word` was most likely meant to be."""
    import difflib

    return difflib.get_close_matches(str(word)[:80].lower(), choices, n=1, cutoff=0)[0]


def row_of(name: str, where: str = "") -> Row:
    if name not in ROWS:
        raise ConfigError(
            f"{where}there is no library named {name!r:.80}. Did you mean {nearest(name, list(ROWS))!r}? "
            f"The libraries are: {', '.join(ROWS)}."
        )
    return ROWS[name]
