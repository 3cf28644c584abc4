"""Opening libraries as the defaults would be opened, and judging what is found."""

from __future__ import annotations

from .._errors import LibraryNotFoundError
from ..sys import OUT, Library, Version, _loading, versions
from ..sys._discovery import _advice, _dependencies, _gpus, _headers, _opened
from ..sys._discovery._library_file import LibraryFile
from ..sys._discovery._search import LibrarySearch
from ..sys._libraries import LibraryFacts
from ..sys._settings._config import LibraryRequest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeAlias

    from ..sys._settings._config import Settings

    Record: TypeAlias = dict[str, Any]

# What is lost without each of the libraries that nearly every program needs.
_ESSENTIAL = {"driver": "run on a GPU", "nvrtc": "be compiled"}


class Examination:
    """It binds no default library, so `configure` can still follow. Examine the driver first."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.architectures: Callable[[], list[int]] = _gpus.architectures
        self.problems: list[Record] = []
        self.libraries: dict[str, Library] = {}
        self.failures: dict[str, LibraryNotFoundError] = {}

    @property
    def driver(self) -> Version | None:
        return self.libraries["driver"].version if "driver" in self.libraries else None

    def note(self, severity: str, subject: str, message: str, fix: str) -> None:
        self.problems.append({"severity": severity, "subject": subject, "message": message, "fix": fix})

    def examine(self, facts: LibraryFacts) -> Record:
        """The library's entry in the doctor's report."""
        request, file = LibraryRequest(facts, self.settings), None
        with _opened.lock:
            in_use = [*_opened.defaults.values(), *(library._file for library in self.libraries.values())]
            search = LibrarySearch(request, self.driver, _loading.shared_major(in_use))
            search.architectures = self.architectures
            try:
                file = _opened.defaults.get(facts.name) or search.run()
            except LibraryNotFoundError as error:
                self.failures[facts.name] = error
            others = search.passed_over(file)
            _opened.private.update(search.opened)
        record: Record = {"path": None, "version": None, "declarations": None, "why": None}
        record["passed_over"] = [
            {"path": other.path, "version": _release(other), "reason": other.reason} for other in others
        ]
        fix = _advice.fix(request, search.useful_major)
        if file is None:
            self._judge_absence(search, others, fix)
            return record | {"fix": fix}
        library = self.libraries[facts.name] = Library(facts)
        library._bind(file, request)
        why = f"from {file.place}"
        if search.warning:
            self.note("warning", facts.name, search.warning, fix)
        elif request.pin:
            why += f", for the pin {request.pin}"
        self._judge_release(library)
        declarations = str(library.declarations.version)
        return record | {
            "path": file.path,
            "version": _release(file),
            "declarations": declarations,
            "why": why,
        }

    def _judge_absence(self, search: LibrarySearch, others: list[LibraryFile], fix: str) -> None:
        request, name = search.request, search.facts.name
        if name not in _ESSENTIAL and not request.singled_out and f"versions.{name}" not in self.settings:
            # Another release's copy that lies about is no worse than none.
            others = [file for file in others if search.was_meant_for_use(file)]
        if others or request.singled_out:
            reason = f"{others[0]}: {others[0].reason}" if others else f"None meets the pin {request.pin}"
            self.note("error", name, f"No copy can be used. {reason}.", fix)
        elif name in _ESSENTIAL:
            self.note("warning", name, f"It was not found, so nothing can {_ESSENTIAL[name]}.", fix)

    def _judge_release(self, library: Library) -> None:
        name, major, driver = library._facts.name, min(library._file.majors, default=0), self.driver
        if driver and library._facts.kind != "tool" and major > driver.major:
            message = f"It is for CUDA {major}, and the driver runs only up to {driver}."
            self.note("error", name, message, f"Update the driver, or use libraries of CUDA {driver.major}.")
        if library.version > versions(name)[-1]:
            message = f"{library.version} is newer than dynacuda, which knows up to {versions(name)[-1]}."
            self.note("warning", name, message, "Upgrade dynacuda to reach what was added since.")

    def examine_compiler(self, architectures: list[int]) -> None:
        """Whether the NVRTC that was found is whole, and knows these GPUs."""
        nvrtc = self.libraries["nvrtc"]
        if not _dependencies.parts(nvrtc._file):
            self.note("error", "nvrtc", f"No builtins library lies beside {nvrtc.path}.", "Reinstall NVRTC.")
        missing = [
            headers
            for headers in (_headers.RUNTIME, _headers.CRT, _headers.CCCL)
            if not _headers.folder_of(headers, nvrtc.path, nvrtc.version)
        ]
        if missing:
            signs = " or ".join(headers.sign for headers in missing)
            commands = (_headers.how_to_install(headers, nvrtc.path, nvrtc.version) for headers in missing)
            message = f"It has no CUDA headers of its release with {signs}, so kernels cannot include those."
            self.note("warning", "nvrtc", message, f"To install them: {'; '.join(commands)}")
        if not architectures or not nvrtc.has("nvrtcGetSupportedArchs"):
            return
        known = nvrtc.checked.nvrtcGetSupportedArchs(OUT(nvrtc.checked.nvrtcGetNumSupportedArchs(OUT)))
        for number in sorted(set(architectures)):
            if number > max(known):
                message = f"It knows GPUs up to sm_{max(known)}, so sm_{number} gets kernels from older PTX."
                self.note("warning", "nvrtc", message, "Install a newer NVRTC.")
            elif number < min(known):
                major = 12 if number >= 50 else 11
                self.note(
                    "error" if max(architectures) < min(known) else "warning",
                    "nvrtc",
                    f"It knows GPUs from sm_{min(known)} on, so it cannot compile for sm_{number}.",
                    f"Install dynacuda with its extra [cu{major}], and set DYNACUDA_CUDA_VERSION={major}.",
                )


def _release(file: LibraryFile) -> str | None:
    return str(file.release) if file.release and file.release.major else None
