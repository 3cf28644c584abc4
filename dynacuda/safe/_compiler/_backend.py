"""What a build asks of a compiler. NVRTC and nvcc each answer in a file of their own."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ..._errors import UnsupportedError
from ...sys._version import Version
from ._request import Request, arch_number


class Output(NamedTuple):
    """`lowered` has the symbol for each name expression."""

    log: str
    ptx: str | None
    cubin: bytes | None
    ltoir: bytes | None
    lowered: dict[str, str]


class Reads(NamedTuple):
    """What the preprocessor opens."""

    files: list[str]
    """The files on disk, each named by the folder that it was found in and the name that asked for it."""
    of_libraries: set[str]
    """Those of them that belong to CUDA or to the host's compiler."""
    folders: list[str]
    """The ones that are searched."""
    is_complete: bool
    """False if the list may not be whole, or if the options have effects that a cache hit would skip."""
    supplied: Sequence[str] = ()
    """The names of the standard headers that dynacuda stood in for."""


class Backend(Protocol):
    """One compiler, for the length of one build."""

    name: str
    version: Version

    def identity(self) -> list[object]:
        """All that tells this compiler's output from another's, as plain data."""

    def architectures(self) -> list[int]:
        """The numbers of those that it can compile for."""

    def preprocess(self, request: Request, scratch: Callable[[], str]) -> Reads:
        """Comes before `run`. `scratch` makes an empty folder that lasts as long as the build."""

    def run(self, request: Request, suffix: str, expressions: Sequence[str]) -> Output:
        """Compiles the request's source followed by `suffix`, or raises `CompileError`."""


def choose_arch(backend: Backend, request: Request) -> str:
    """The architecture to compile for, given those that the compiler knows."""
    numbers = backend.architectures()
    wanted = arch_number(request.arch)
    if wanted in numbers:
        return request.arch
    older = [number for number in numbers if number < wanted]
    if request.lower and older:
        return f"compute_{max(older)}"
    known = ", ".join(f"sm_{number}" for number in numbers)
    raise UnsupportedError(
        f"{backend.name} {backend.version} cannot compile for {request.arch}, which needs "
        f"{'a newer' if older else 'an older'} {backend.name} if it exists. This one knows {known}."
    )
