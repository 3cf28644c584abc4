"""Every CUDA library, in every CUDA release, from one pure-Python wheel.

Importing it loads nothing: the safe layer, NumPy and CUDA itself each come on first use.
"""

from dynacuda._errors import (
    ClosedError,
    CompileError,
    ConfigError,
    CudaError,
    Error,
    LibraryNotFoundError,
    OutOfMemoryError,
    SymbolNotFoundError,
    UnsupportedError,
)

__version__ = "0.1.0"

__all__ = [
    "Array",
    "BoundLaunch",
    "CType",
    "ClosedError",
    "CompileError",
    "Config",
    "ConfigError",
    "Context",
    "CudaError",
    "Device",
    "Error",
    "Event",
    "Graph",
    "Handle",
    "Kernel",
    "LaunchOptions",
    "LibraryNotFoundError",
    "MemoryInfo",
    "OutOfMemoryError",
    "Parameter",
    "Program",
    "ShapeLike",
    "Signature",
    "Stream",
    "StreamLike",
    "SymbolNotFoundError",
    "UnsupportedError",
    "asarray",
    "compile",
    "config",
    "configure",
    "devices",
    "is_available",
    "link",
    "load_program",
    "stream_for",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dynacuda.safe import (
        Array,
        BoundLaunch,
        Context,
        CType,
        Device,
        Event,
        Graph,
        Handle,
        Kernel,
        LaunchOptions,
        MemoryInfo,
        Parameter,
        Program,
        ShapeLike,
        Signature,
        Stream,
        StreamLike,
        asarray,
        compile,
        devices,
        is_available,
        link,
        load_program,
        stream_for,
    )
    from dynacuda.sys._config import Config, config, configure
else:

    def __getattr__(name):
        from importlib import import_module

        if name in ("safe", "sys"):
            return import_module(f"dynacuda.{name}")
        if name not in __all__:
            raise AttributeError(f"module 'dynacuda' has no attribute {name!r}")
        home = "dynacuda.sys._config" if name in ("Config", "config", "configure") else "dynacuda.safe"
        value = globals()[name] = getattr(import_module(home), name)
        return value

    def __dir__():
        return [*__all__, "__version__", "safe", "sys"]
