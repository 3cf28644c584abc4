"""The exceptions that dynacuda raises. Extra facts are attributes, so each one pickles as it is."""

from ._public_names import public


@public()
class Error(Exception):
    """Base of dynacuda's own exceptions."""


@public()
class ConfigError(Error):
    """A setting is malformed, or contradicts a library that is already in use."""


@public()
class LibraryNotFoundError(Error):
    """No usable copy of a CUDA library was found, or none that meets the pin."""


@public()
class SymbolNotFoundError(Error, AttributeError):
    """The loaded release of a library has no such function or constant."""


@public()
class UnsupportedError(Error):
    """This GPU, driver or library release lacks a feature. The message says what the feature needs."""


@public()
class ClosedError(Error):
    """A handle was used after `close()`."""


@public()
class StateError(Error):
    """The call is not allowed here or now: in a host callback, after a fork, or inside another call."""


@public()
class CaptureError(StateError):
    """A capture in progress forbids the call, or the call needs a capture and there is none."""


@public(".safe.nccl")
class CommunicationError(Error):
    """Another rank has died or did not answer in time, or NCCL failed. The communicator is lost."""


@public()
class CompileError(Error):
    """Compiling or linking failed. `log` is the compiler's output."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


@public()
class CudaError(Error):
    """The C function `function` returned the status `code`, whose C name is `name`."""

    def __init__(self, message: str, code: int = 0, name: str = "", function: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.name = name
        self.function = function


@public()
class OutOfMemoryError(CudaError, MemoryError):
    """The device, or the host on its behalf, has too little free memory."""
