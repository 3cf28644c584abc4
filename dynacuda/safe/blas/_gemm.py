"""cuBLASLt's descriptors and algorithms for one product."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ..._errors import CudaError, UnsupportedError
from ...sys import OUT, cublaslt
from .._allocation._dtypes import DType
from .._objects._stream import Stream
from .._wrapping._cublas import multiprocessors, workspace_size
from .._wrapping._session import Descriptors, LibraryHandle
from ._geometry import Matrix
from ._product import Product
from ._types import ELEMENTS, c_type, compute_type, is_fp8

POINTER_ALIGNMENT = 16
"""What a bias or a scale is given. With less than 4, some products have no kernel."""
_TINY = 128


class Algorithm(NamedTuple):
    value: Any
    needs_workspace: bool


class Gemm:
    """Descriptors that belong to `owner`. It is made and searched with the stream's context current."""

    def __init__(self, product: Product, owner: Descriptors, stream: Stream) -> None:
        geometry = product.geometry
        assert geometry is not None
        self._product, self._geometry, self._owner, self._stream = product, geometry, owner, stream
        self._dtypes = dtypes = [operand.given.dtype for operand in geometry.operands]
        _require_support(dtypes[0], stream)
        calls = cublaslt.checked
        self.library = stream._cached("cublaslt", lambda: LibraryHandle(cublaslt, "cublasLt", stream.device))
        # cuBLAS is column-major, and sees a row-major result as its transpose: out.T = b.T @ a.T.
        is_swapped = not geometry.matrices[2].is_transposed
        self.order = (1, 0, 2) if is_swapped else (0, 1, 2)
        self.layouts = [
            _describe(owner, geometry.matrices[i], dtypes[i], geometry.count, geometry.strides[i])
            for i in self.order
        ]
        kinds = compute_type(cublaslt, dtypes[0], product.tf32), c_type(cublaslt, product.scalar_dtype)
        self.operation = owner.make(
            calls.cublasLtMatmulDescCreate, calls.cublasLtMatmulDescDestroy, OUT, *kinds
        )
        configure = _setter(calls.cublasLtMatmulDescSetAttribute, self.operation, "MATMUL_DESC")
        for name, i in zip(("TRANSA", "TRANSB"), self.order, strict=False):
            is_plain = geometry.matrices[i].is_transposed != is_swapped
            configure(name, "int", cublaslt.CUBLAS_OP_N if is_plain else cublaslt.CUBLAS_OP_T)
        configure("EPILOGUE", "int", getattr(cublaslt, f"CUBLASLT_EPILOGUE_{product.epilogue}"))
        for name in product.pointers:
            # The choice of kernel depends on these addresses' alignment, and on nothing that lies there.
            configure(f"{name}_POINTER", "uintptr_t", POINTER_ALIGNMENT)
        count = multiprocessors(stream, cublaslt)
        if count and "CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET" in cublaslt.declarations.constants:
            configure("SM_COUNT_TARGET", "int", count)

    def algorithms(self, choices: int = 1) -> list[Algorithm]:
        """Those that fit, likeliest winner first."""
        left, right, _ = self._geometry.matrices
        # Given a workspace, cuBLASLt splits even a tiny product into two kernels, and the second launch
        # costs the host more than the GPU gains.
        is_tiny = choices == 1 and max(left.rows, left.columns, right.columns) <= _TINY
        for room in (0, workspace_size(self._stream))[not is_tiny :]:
            if found := self._search(room, choices):
                return found
        a, b, out = self._dtypes
        raise UnsupportedError(
            f"cuBLASLt {cublaslt.version} has no kernel on {self._stream.device.arch} that multiplies "
            f"{a} by {b} into {out} with these shapes and the epilogue {self._product.epilogue}. "
            "It needs a later release or GPU, or other dtypes."
        )

    def _search(self, room: int, choices: int) -> list[Algorithm]:
        calls = cublaslt.checked
        results = cublaslt.new(f"cublasLtMatmulHeuristicResult_t[{choices}]")
        preference = self._owner.make(
            calls.cublasLtMatmulPreferenceCreate, calls.cublasLtMatmulPreferenceDestroy, OUT
        )
        prefer = _setter(calls.cublasLtMatmulPreferenceSetAttribute, preference, "MATMUL_PREF")
        prefer("MAX_WORKSPACE_BYTES", "uint64_t", room)
        for matrix in "ABCD":
            prefer(f"MIN_ALIGNMENT_{matrix}_BYTES", "uint32_t", self._geometry.alignment)
        if self._dtypes[2].itemsize == 2:  # Or the parts of a long sum may be added in the result's 16 bits.
            prefer("REDUCTION_SCHEME_MASK", "uint32_t", cublaslt.CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)
        a, b, c = self.layouts
        try:
            count = calls.cublasLtMatmulAlgoGetHeuristic(
                self.library.handle, self.operation, a, b, c, c, preference, choices, results, OUT
            )
        except CudaError as error:
            if error.name != "CUBLAS_STATUS_NOT_SUPPORTED":
                raise
            count = 0
        return [
            Algorithm(cublaslt.new("cublasLtMatmulAlgo_t", result.algo), result.workspaceSize > 0)
            for result in results[0:count]
            if not result.state
        ]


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


def _describe(owner: Descriptors, matrix: Matrix, dtype: DType, count: int, stride: int) -> int:
    calls = cublaslt.checked
    stored = (matrix.rows, matrix.columns) if matrix.is_transposed else (matrix.columns, matrix.rows)
    arguments = OUT, c_type(cublaslt, dtype), *stored, matrix.leading
    layout = owner.make(calls.cublasLtMatrixLayoutCreate, calls.cublasLtMatrixLayoutDestroy, *arguments)
    if count > 1:
        configure = _setter(calls.cublasLtMatrixLayoutSetAttribute, layout, "MATRIX_LAYOUT")
        configure("BATCH_COUNT", "int32_t", count)
        configure("STRIDED_BATCH_OFFSET", "int64_t", stride // dtype.itemsize)
    return layout
