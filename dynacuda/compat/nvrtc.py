"""NVRTC, as `cuda.bindings.nvrtc` presents it. Each name is made on first use."""

from ._namespace import Namespace as _Namespace

_namespace = _Namespace("nvrtc", globals())
__getattr__ = _namespace.find
__dir__ = _namespace.names
