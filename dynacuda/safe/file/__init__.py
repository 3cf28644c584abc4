"""Reading and writing between files and GPU arrays, through cuFile (GPUDirect Storage)."""

from ._read_write import read, write

__all__ = ["read", "write"]
