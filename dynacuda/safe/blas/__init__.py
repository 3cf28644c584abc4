"""Matrix products and vector operations by cuBLAS and cuBLASLt, with NumPy's row-major meaning."""

from ._grouped import grouped_matmul
from ._matmul import gemv, matmul
from ._triangular import trsm
from ._tuned import MatmulPlan
from ._vectors import asum, axpy, dot, nrm2, scal

__all__ = ["MatmulPlan", "asum", "axpy", "dot", "gemv", "grouped_matmul", "matmul", "nrm2", "scal", "trsm"]
