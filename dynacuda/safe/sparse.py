"""Sparse matrices in CSR and COO form, and their products with dense arrays, from cuSPARSE."""

from dynacuda.safe._sparse.matrix import Matrix
from dynacuda.safe._sparse.product import matmul

__all__ = ["Matrix", "matmul"]
