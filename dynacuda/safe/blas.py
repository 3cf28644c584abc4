"""Matrix products and vector operations by cuBLAS and cuBLASLt, with NumPy's row-major meaning."""

from dynacuda.safe._blas._classic import asum, axpy, dot, nrm2, scal, trsm
from dynacuda.safe._blas._grouped import grouped_matmul
from dynacuda.safe._blas._matmul import MatmulPlan, gemv, matmul

__all__ = ["MatmulPlan", "asum", "axpy", "dot", "gemv", "grouped_matmul", "matmul", "nrm2", "scal", "trsm"]
