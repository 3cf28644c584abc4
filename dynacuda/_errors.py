"""The exceptions that dynacuda raises. Extra facts are attributes, so each one pickles as it is."""

import sys


class Error(Exception):
    """Base of dynacuda's own exceptions."""


class ConfigError(Error):
    """A setting is malformed, or contradicts a library that is already in use."""


class LibraryNotFoundError(Error):
    """No usable copy of a CUDA library was found, or none that meets the pin."""


class SymbolNotFoundError(Error, AttributeError):
    """The loaded release of a library has no such function or constant."""


class UnsupportedError(Error):
    """This GPU, driver or library release lacks a feature. The message says what the feature needs."""


class ClosedError(Error):
    """A handle was used after `close()`."""


class StateError(Error):
    """The call is not allowed here or now: in a host callback, after a fork, or inside another call."""


class CaptureError(StateError):
    """A capture in progress forbids the call, or the call needs a capture and there is none."""


class CommunicationError(Error):
    """Another rank has died or did not answer in time, or NCCL failed. The communicator is lost."""


class CompileError(Error):
    """Compiling or linking failed. `log` is the compiler's output."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class BoundsError(Error, IndexError):
    """A kernel in debug mode tried an access that its launch does not allow. The access was not made.

    `argument` names the array, and `index` and `size` count its elements. What is unknown is `None`.
    """

    kernel: str | None = None
    file: str | None = None
    line: int | None = None
    thread: tuple[int, int, int] | None = None
    block: tuple[int, int, int] | None = None
    argument: str | None = None
    index: int | None = None
    size: int | None = None


class CudaError(Error):
    """The C function `function` returned the status `code`, whose C name is `name`."""

    def __init__(self, message: str, code: int = 0, name: str = "", function: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.name = name
        self.function = function


class OutOfMemoryError(CudaError, MemoryError):
    """The device, or the host on its behalf, has too little free memory."""


# Each pickles as a member of the package, which gets it now: when `except dynacuda.Error` first runs in a
# finalizer at exit, it is too late for the package's `__getattr__` to import anything.
_package = sys.modules[__name__.rpartition(".")[0]]
for _name in _package.__all__:
    if _name in globals():
        globals()[_name].__module__ = _package.__name__
        setattr(_package, _name, globals()[_name])
CommunicationError.__module__ = f"{_package.__name__}.safe.nccl"
