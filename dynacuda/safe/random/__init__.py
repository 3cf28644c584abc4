"""Random numbers by cuRAND, on the GPU or on the host."""

from ._generator import Generator
from ._host import HostGenerator

__all__ = ["Generator", "HostGenerator"]
