"""Every CUDA library, in every CUDA release, from one pure-Python wheel.

Importing it loads nothing: the safe layer, NumPy and CUDA itself each come on first use.
"""

from ._errors import (
    CaptureError,
    ClosedError,
    CompileError,
    ConfigError,
    CudaError,
    Error,
    LibraryNotFoundError,
    OutOfMemoryError,
    StateError,
    SymbolNotFoundError,
    UnsupportedError,
)

__version__ = "0.1.0"

__all__ = [
    "Array",
    "BoundLaunch",
    "CType",
    "CaptureError",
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
    "StateError",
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
    from .safe import (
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
    from .sys._loading import configure
    from .sys._settings._config import Config, config
else:

    def __getattr__(name):
        from importlib import import_module

        if name in ("safe", "sys"):
            return import_module(f"{__name__}.{name}")
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        settings = ".sys._settings._config"
        home = {"Config": settings, "config": settings, "configure": ".sys._loading"}.get(name, ".safe")
        value = globals()[name] = getattr(import_module(home, __name__), name)
        return value

    def __dir__():
        return [*__all__, "__version__", "safe", "sys"]
