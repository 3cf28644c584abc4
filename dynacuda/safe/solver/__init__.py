"""Dense factorizations and linear systems, from cuSOLVER. Results mean what NumPy's do."""

from ._factorizations import LU, cholesky, eigh, lu, qr, solve, svd

__all__ = ["LU", "cholesky", "eigh", "lu", "qr", "solve", "svd"]
