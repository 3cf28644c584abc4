"""Every CUDA library, in every CUDA release, from one pure-Python wheel."""

__version__ = "0.1.0"
