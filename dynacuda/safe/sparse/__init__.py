"""Sparse matrices in CSR and COO form, and their products with dense arrays, from cuSPARSE."""

from ._matrix import Matrix
from ._product import matmul

__all__ = ["Matrix", "matmul"]
