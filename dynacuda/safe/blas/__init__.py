"""Matrix products and vector operations by cuBLAS and cuBLASLt, with NumPy's row-major meaning."""

from ._classic import asum, axpy, dot, nrm2, scal, trsm
from ._grouped import grouped_matmul
from ._matmul import MatmulPlan, gemv, matmul

__all__ = ["MatmulPlan", "asum", "axpy", "dot", "gemv", "grouped_matmul", "matmul", "nrm2", "scal", "trsm"]
