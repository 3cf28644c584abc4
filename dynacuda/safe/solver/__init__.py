"""Dense factorizations and linear systems, from cuSOLVER. Results and batches mean what NumPy's do."""

from ._cholesky import cholesky, cholesky_solve
from ._least_squares import lstsq
from ._lu import LU, inv, lu, solve
from ._qr import qr
from ._spectral import eigh, eigvalsh, svd, svdvals

__all__ = [
    "LU",
    "cholesky",
    "cholesky_solve",
    "eigh",
    "eigvalsh",
    "inv",
    "lstsq",
    "lu",
    "qr",
    "solve",
    "svd",
    "svdvals",
]
