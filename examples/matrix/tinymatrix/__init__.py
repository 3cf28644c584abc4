"""A small GPU matrix library, built on dynacuda. Importing it loads no CUDA library."""

from tinymatrix._kernels import CUDA_REQUIREMENT, compile_all
from tinymatrix._matmul import Method
from tinymatrix._matrix import Matrix
from tinymatrix._network import Network

__all__ = ["CUDA_REQUIREMENT", "Matrix", "Method", "Network", "compile_all"]
