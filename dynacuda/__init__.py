"""CUDA's driver, compilers and math libraries, in every release from 11.4, from one pure-Python wheel.

Importing it loads nothing: the safe layer, NumPy and CUDA itself each come on first use.
"""

from os.path import abspath as _abspath

__version__ = "0.1.0"
# An archive on `sys.path` keeps its relative path, which a later first use could not follow after a `chdir`.
__path__[:] = map(_abspath, __path__)

__all__ = [
    "Array",
    "BoundLaunch",
    "BoundsError",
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
    "Field",
    "Graph",
    "Handle",
    "Kernel",
    "LaunchOptions",
    "LibraryNotFoundError",
    "MemoryInfo",
    "OutOfMemoryError",
    "Parameter",
    "ProbeResult",
    "Program",
    "Report",
    "ShapeLike",
    "Signature",
    "StateError",
    "Stream",
    "StreamLike",
    "SymbolNotFoundError",
    "Timing",
    "Tuned",
    "UnsupportedError",
    "asarray",
    "autotune",
    "benchmark",
    "compile",
    "config",
    "configure",
    "devices",
    "doctor",
    "is_available",
    "link",
    "load_program",
    "probe",
    "reinterpret",
    "stream_for",
    "strided",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._diagnosis._doctor import Report, doctor
    from ._diagnosis._probe import ProbeResult, probe
    from ._errors import (
        BoundsError,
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
    from .safe import (
        Array,
        BoundLaunch,
        Context,
        CType,
        Device,
        Event,
        Field,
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
        Timing,
        Tuned,
        asarray,
        autotune,
        benchmark,
        compile,
        devices,
        is_available,
        link,
        load_program,
        reinterpret,
        stream_for,
        strided,
    )
    from .sys._loading import configure
    from .sys._settings._config import Config, config
else:
    # Where each name lives that is neither an exception nor the safe layer's.
    _HOMES = {
        "Config": ".sys._settings._config",
        "ProbeResult": "._diagnosis._probe",
        "Report": "._diagnosis._doctor",
        "config": ".sys._settings._config",
        "configure": ".sys._loading",
        "doctor": "._diagnosis._doctor",
        "probe": "._diagnosis._probe",
    }

    def __getattr__(name):
        from importlib import import_module

        if name in ("safe", "sys"):
            return import_module(f"{__name__}.{name}")
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = "._errors" if name.endswith("Error") else _HOMES.get(name, ".safe")
        value = getattr(import_module(home, __name__), name)
        if not type(value).__module__.endswith("mock"):  # Which would outlast the patch of its home.
            globals()[name] = value
        return value

    def __dir__():
        return [*__all__, "__version__", "safe", "sys"]
