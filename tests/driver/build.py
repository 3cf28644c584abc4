"""The test driver's build, for scripts that run outside pytest."""

from dynacuda.testing._build import Unavailable, build, enumerators, find_header

__all__ = ["Unavailable", "build", "enumerators", "find_header"]
