"""cuBLASLt's descriptors and algorithm for one geometry."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from ..._errors import CudaError, UnsupportedError
from ...sys import OUT, cublaslt
from .._allocation._dtypes import DType, as_dtype
from .._core._handle import Handle
from .._objects._stream import Stream
from ._geometry import Geometry, Matrix
from ._session import lt_handle, workspace_size
from ._types import ELEMENTS, c_type, compute_type, is_fp8

# cublasLtMatmul with integers for device addresses, which saves a cast for each.
_MATMUL = "int (*)(U, U, void *, U, U, U, U, void *, U, U, U, U, void *, U, size_t, U)".replace(
    "U", "uintptr_t"
)
_TINY = 128


class Gemm(Handle):
    """The operation's descriptor. It holds the bias's address, so work lists it in `writes`."""

    __slots__ = ("library", "layouts", "is_swapped", "algorithms", "algorithm", "call", "parts")

    def __init__(self, geometry: Geometry, epilogue: str, tf32: bool, stream: Stream, choices: int) -> None:
        dtypes = [operand.given.dtype for operand in geometry.operands]
        _require_support(dtypes[0], stream)
        calls = cublaslt.checked
        self.library = lt_handle(stream)
        # cuBLAS is column-major, and sees a row-major result as its transpose: out.T = b.T @ a.T.
        self.is_swapped = not geometry.matrices[2].is_transposed
        order = (1, 0, 2) if self.is_swapped else (0, 1, 2)
        with ExitStack() as undo:
            scale = c_type(cublaslt, as_dtype(ELEMENTS[dtypes[0].name].scale))
            operation = calls.cublasLtMatmulDescCreate(OUT, compute_type(cublaslt, dtypes[0], tf32), scale)
            undo.callback(calls.cublasLtMatmulDescDestroy, operation)
            self.layouts = [
                _describe(undo, geometry.matrices[i], dtypes[i], geometry.count, geometry.strides[i])
                for i in order
            ]
            configure = _setter(calls.cublasLtMatmulDescSetAttribute, operation, "MATMUL_DESC")
            for name, i in zip(("TRANSA", "TRANSB"), order, strict=False):
                is_plain = geometry.matrices[i].is_transposed != self.is_swapped
                configure(name, "int", cublaslt.CUBLAS_OP_N if is_plain else cublaslt.CUBLAS_OP_T)
            configure("EPILOGUE", "int", getattr(cublaslt, f"CUBLASLT_EPILOGUE_{epilogue}"))
            if "BIAS" in epilogue:
                # The choice of kernel depends on this address's alignment, and on nothing that lies there.
                configure("BIAS_POINTER", "uintptr_t", geometry.alignment)
            left, right, _ = geometry.matrices
            # Given a workspace, cuBLASLt splits even a tiny product into two kernels, and the second launch
            # costs the host more than the GPU gains.
            is_tiny = choices == 1 and max(left.rows, left.columns, right.columns) <= _TINY
            for room in (0, workspace_size(stream))[not is_tiny :]:
                self.algorithms = self._search(operation, geometry.alignment, room, stream, choices)
                if self.algorithms:
                    break
            else:
                raise UnsupportedError(
                    f"cuBLASLt {cublaslt.version} has no kernel on {stream.device.arch} that multiplies "
                    f"{dtypes[0]} by {dtypes[1]} into {dtypes[2]} with these shapes and the epilogue "
                    f"{epilogue}. It needs a later release or GPU, or other dtypes."
                )
            self.choose(self.algorithms[0], operation)
            destroy = undo.pop_all().close
        super().__init__(operation, lambda _: destroy(), device=stream.device, keep=self.library)

    def _search(
        self, operation: int, alignment: int, room: int, stream: Stream, choices: int
    ) -> list[tuple[Any, bool]]:
        """The algorithms that fit, likeliest winner first, each with whether it needs the workspace."""
        calls = cublaslt.checked
        results = cublaslt.new(f"cublasLtMatmulHeuristicResult_t[{choices}]")
        preference = calls.cublasLtMatmulPreferenceCreate(OUT)
        try:
            prefer = _setter(calls.cublasLtMatmulPreferenceSetAttribute, preference, "MATMUL_PREF")
            prefer("MAX_WORKSPACE_BYTES", "uint64_t", room)
            for matrix in "ABCD":
                prefer(f"MIN_ALIGNMENT_{matrix}_BYTES", "uint32_t", alignment)
            a, b, c = self.layouts
            with stream._live().queue.context.current():
                count = calls.cublasLtMatmulAlgoGetHeuristic(
                    self.library.handle, operation, a, b, c, c, preference, choices, results, OUT
                )
        except CudaError as error:
            if error.name != "CUBLAS_STATUS_NOT_SUPPORTED":
                raise
            count = 0
        finally:
            calls.cublasLtMatmulPreferenceDestroy(preference)
        return [
            (cublaslt.new("cublasLtMatmulAlgo_t", result.algo), result.workspaceSize > 0)
            for result in results[0:count]
            if not result.state
        ]

    def choose(self, algorithm: tuple[Any, bool], operation: int) -> None:
        """Make `call` run this algorithm. It is raw, since `checked` would slow a small product."""
        matmul = cublaslt._ffi.cast(_MATMUL, cublaslt.address("cublasLtMatmul"))
        library, is_swapped, (first, second, third) = self.library.handle, self.is_swapped, self.layouts
        chosen = algorithm[0]

        def call(
            alpha: bytes, a: int, b: int, beta: bytes, out: int, scratch: int, size: int, on: int
        ) -> None:
            if is_swapped:
                a, b = b, a
            status = matmul(
                library, operation, alpha, a, first, b, second,
                beta, out, third, out, third, chosen, scratch, size, on,
            )  # fmt: skip
            if status:
                raise cublaslt._error(status, "cublasLtMatmul")

        self.algorithm, self.call = algorithm, call
        self.parts = matmul, library, operation, first, second, third, chosen

    def set_bias(self, address: int) -> None:
        setter = _setter(cublaslt.checked.cublasLtMatmulDescSetAttribute, self.handle, "MATMUL_DESC")
        setter("BIAS_POINTER", "uintptr_t", address)


def _require_support(dtype: DType, stream: Stream) -> None:
    needed = (8, 9) if is_fp8(dtype) else (8, 0) if dtype.name == "bfloat16" else (0, 0)
    if stream.device.compute_capability < needed:
        raise UnsupportedError(
            f"multiplying {dtype} needs compute capability {needed[0]}.{needed[1]}; "
            f"this GPU is {stream.device.arch}"
        )
    if ELEMENTS[dtype.name].c_type not in cublaslt.declarations.constants:
        raise UnsupportedError(f"multiplying {dtype} needs cuBLAS for CUDA 11.8, not {cublaslt.version}")


def _setter(function: Any, descriptor: int, prefix: str) -> Callable[[str, str, int], None]:
    def set_attribute(name: str, ctype: str, value: int) -> None:
        data = cublaslt.new(ctype, value)
        function(
            descriptor, getattr(cublaslt, f"CUBLASLT_{prefix}_{name}"), data, cublaslt._ffi.sizeof(ctype)
        )

    return set_attribute


def _describe(undo: ExitStack, matrix: Matrix, dtype: DType, count: int, stride: int) -> int:
    calls = cublaslt.checked
    stored = (matrix.rows, matrix.columns) if matrix.is_transposed else (matrix.columns, matrix.rows)
    layout: int = calls.cublasLtMatrixLayoutCreate(OUT, c_type(cublaslt, dtype), *stored, matrix.leading)
    undo.callback(calls.cublasLtMatrixLayoutDestroy, layout)
    if count > 1:
        configure = _setter(calls.cublasLtMatrixLayoutSetAttribute, layout, "MATRIX_LAYOUT")
        configure("BATCH_COUNT", "int32_t", count)
        configure("STRIDED_BATCH_OFFSET", "int64_t", stride // dtype.itemsize)
    return layout
