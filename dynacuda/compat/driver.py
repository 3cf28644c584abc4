"""The driver API, as `cuda.bindings.driver` presents it. Each name is made on first use."""

from ._namespace import Namespace as _Namespace

_namespace = _Namespace("driver", globals())
__getattr__ = _namespace.find
__dir__ = _namespace.names
