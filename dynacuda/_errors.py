"""The exceptions that dynacuda raises. Extra facts are attributes, so each one pickles as it is."""


class Error(Exception):
    """Base of dynacuda's own exceptions."""

    __module__ = "dynacuda"


class ConfigError(Error):
    """A setting is malformed, or contradicts a library that is already in use."""

    __module__ = "dynacuda"


class LibraryNotFoundError(Error):
    """No usable copy of a CUDA library was found, or none that meets the pin."""

    __module__ = "dynacuda"


class SymbolNotFoundError(Error, AttributeError):
    """The loaded release of a library has no such function or constant."""

    __module__ = "dynacuda"


class UnsupportedError(Error):
    """This GPU, driver or library release lacks a feature. The message says what the feature needs."""

    __module__ = "dynacuda"


class ClosedError(Error):
    """A handle was used after `close()`."""

    __module__ = "dynacuda"


class CommunicationError(Error):
    """Another rank has died or did not answer in time, or NCCL failed. The communicator is lost."""

    __module__ = "dynacuda.safe.nccl"


class CompileError(Error):
    """Compiling or linking failed. `log` is the compiler's output."""

    __module__ = "dynacuda"

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class CudaError(Error):
    """The C function `function` returned the status `code`, whose C name is `name`."""

    __module__ = "dynacuda"

    def __init__(self, message: str, code: int = 0, name: str = "", function: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.name = name
        self.function = function


class OutOfMemoryError(CudaError, MemoryError):
    """The device, or the host on its behalf, has too little free memory."""

    __module__ = "dynacuda"
