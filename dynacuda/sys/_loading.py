"""`configure`, `load`, `define`, and the default libraries.

Discovery and ctypes are imported when a library is first wanted: a module may need only its constants.
"""

from __future__ import annotations

import os

from .._errors import ConfigError, LibraryNotFoundError
from .._signals import unless_interrupt
from ._calls._library import Library
from ._declared import _declarations, _table
from ._discovery import _opened
from ._libraries import KNOWN_LIBRARIES, LibraryFacts, row_of
from ._settings import _config
from ._settings._config import LibraryRequest
from ._version import Version

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ctypes
    from collections.abc import Iterable, Mapping

    from ._defining import ReadVersion
    from ._discovery._library_file import LibraryFile
    from ._settings._config import Fallback, Settings, StrPath, VersionLike


def configure(
    *,
    cuda_version: VersionLike | None = None,
    versions: Mapping[str, VersionLike] | None = None,
    fallback: Fallback | None = None,
    root: StrPath | None = None,
    paths: Mapping[str, StrPath] | None = None,
    cache_dir: StrPath | None = None,
    debug: bool | None = None,
) -> None:
    """Choose the default libraries. Settings that are left out stay as they are.

    This is for applications: a package states its needs with `dynacuda.sys.load`. Raises `ConfigError`, and
    changes nothing, if a setting is malformed or contradicts a default library that is already in use.
    """
    given: dict[str, object] = {"cuda_version": cuda_version, "fallback": fallback, "root": root}
    given |= {"cache_dir": cache_dir, "versions": versions, "paths": paths, "debug": debug}
    changes = _config.validated(
        {key: value for key, value in given.items() if value is not None}, "configure()"
    )
    with _opened.lock:
        _require_no_conflict(changes)
        _config.configured.update(changes)


def _require_no_conflict(changes: Settings) -> None:
    before = _config.config()._settings
    for name, file in _opened.defaults.items():
        old, new = (
            LibraryRequest(KNOWN_LIBRARIES[name], before),
            LibraryRequest(KNOWN_LIBRARIES[name], before | changes),
        )
        if conflict := file.conflict(old, new):
            raise ConfigError(
                f"configure() comes too late: {name} is already in use from {file}, and {conflict}. "
                "Call it before the first use of that library."
            )


def load(
    name: str,
    *,
    version: VersionLike | None = None,
    path: StrPath | None = None,
    root: StrPath | None = None,
    handle: int | ctypes.CDLL | None = None,
    fallback: Fallback | None = None,
) -> Library:
    """Open a library without changing the default one.

    `version` is a pin such as "12", "12.4" or ">=12.4,<14". Give at most one of `path` (an exact file),
    `root` (one installation) and `handle` (a library that the host has opened). What is left out comes from
    the settings. Raises `LibraryNotFoundError`, listing what was found, if nothing fits.
    """
    from ._discovery._search import LibrarySearch

    facts = row_of(name)
    if sum(place is not None for place in (path, root, handle)) > 1:
        raise ConfigError("load() takes only one of path=, root= and handle=.")
    if root is not None and facts.kind == "driver":
        raise ConfigError(f"{name} comes with the display driver and is under no root. Use path=.")
    given: dict[str, object] = {"root": root, "fallback": fallback}
    given |= {
        key: {name: value} for key, value in (("versions", version), ("paths", path)) if value is not None
    }
    arguments = _config.validated({key: value for key, value in given.items() if value is not None}, "load()")
    settings = configured = _config.config()._settings
    if path is not None or root is not None or handle is not None:
        # The caller has said which copy it wants, and arguments beat settings.
        settings = {key: value for key, value in settings.items() if key == "fallback"}
    request = LibraryRequest(facts, settings | arguments)
    library = Library(facts)
    if handle is not None:
        library._bind(_adopt(request, handle), request)
        return library
    _load_needs(facts)
    with _opened.lock:
        major = 0 if version or root else shared_major(_opened.defaults.values())
        search = LibrarySearch(request, _driver_release(facts, configured), major)
        file = search.run(prefer=LibraryRequest(facts, settings) if version else None)
        _opened.private.update(search.opened)
    library._bind(file, request)
    _warn(search.warning)
    return library


def define(
    table: StrPath, *, folders: Iterable[StrPath] = (), read_version: ReadVersion | None = None
) -> Library:
    """The default copy of the library that `table`, from `dynacuda bindgen`, describes. It loads nothing yet.

    The library is looked for in `folders` and beside the table, and then where CUDA's are. From now on its
    name also works in `load`, `declarations` and the settings. `read_version` asks an open `ctypes.CDLL` for
    its release, such as "2.1"; without it, the file's name tells. The same table gives the same library.
    """
    from ._defining import facts_of

    if isinstance(folders, (str, os.PathLike)):
        raise TypeError("folders= takes a list of folders, not one.")
    path = os.path.abspath(table)
    read = _table.stored(path)
    facts = facts_of(read, [*map(os.path.abspath, folders), os.path.dirname(path)], read_version)
    name = facts.name
    with _opened.lock:
        if name in KNOWN_LIBRARIES:
            if _declarations._table(name)._text == read._text:
                return DEFAULTS[name]
            raise ConfigError(f"{path}: another library is named {name!r}. Give bindgen another --name.")
        if unknown := list(filter(lambda need: need not in KNOWN_LIBRARIES, read.head.get("needs", []))):
            raise ConfigError(f"{path}: {name} needs {unknown[0]!r}, which is not built in. Define it first.")
        _declarations._tables[name] = read
        DEFAULTS[name] = library = Library(facts, bind_default)
        KNOWN_LIBRARIES[name] = facts
        _config.add_variables(name)
    return library


def _adopt(request: LibraryRequest, handle: int | ctypes.CDLL) -> LibraryFile:
    import ctypes

    from ._discovery import _os
    from ._discovery._dependencies import identify, open_parts
    from ._discovery._library_file import LibraryFile

    name = request.facts.name
    value = handle._handle if isinstance(handle, ctypes.CDLL) else handle
    if not isinstance(value, int):
        raise TypeError(f"handle= takes a ctypes.CDLL, or an int from dlopen or LoadLibrary, not {handle!r}.")
    dll = _os.adopt(value)
    if dll is None:
        raise LibraryNotFoundError(f"Cannot load {name}: {value:#x} is not the handle of an open library.")
    file = LibraryFile(request.facts, _os.path_of(dll), "handle in load()")
    try:
        identify(file, dll)
        if miss := file.missed_pin(request):
            raise OSError(miss)
        open_parts(file)
    except unless_interrupt(OSError) as error:
        _os.close(dll)
        raise LibraryNotFoundError(f"Cannot load {name} from the handle of {file}: {error}.") from None
    return file


def _load_needs(facts: LibraryFacts) -> None:
    """A user's library links to CUDA's by soname, and the system's loader does not look in wheels."""
    for name in facts.definition.after if facts.definition else ():
        bind_default(DEFAULTS[name])


def bind_default(library: Library) -> None:
    from ._discovery._library_file import usual_driver

    _load_needs(library._facts)
    warning = ""
    with _opened.lock:
        if "path" in vars(library):  # Another thread got here first.
            return
        facts, settings = library._facts, _config.config()._settings
        request = LibraryRequest(facts, settings)
        if (file := usual_driver(request)) is None:
            from ._discovery._search import LibrarySearch

            search = LibrarySearch(
                request, _driver_release(facts, settings), shared_major(_opened.defaults.values())
            )
            file, warning = search.run(), search.warning
        library._bind(file, request)
        _opened.defaults[file.facts.name] = file
        _opened.private.discard(os.path.realpath(file.path))
    _warn(warning)


DEFAULTS = {name: Library(facts, bind_default) for name, facts in KNOWN_LIBRARIES.items()}


def _driver_release(facts: LibraryFacts, settings: Settings) -> Version | None:
    from ._discovery._search import driver_release

    return None if facts.kind == "driver" else driver_release(settings)


def shared_major(defaults: Iterable[LibraryFile]) -> int:
    """The CUDA major that these default libraries hold the others to, or 0."""
    for file in defaults:
        if file.facts.kind in ("toolkit", "separate") and len(file.majors) == 1 and not file.singled_out:
            return min(file.majors)
    return 0


def _warn(message: str) -> None:
    if message:
        import warnings

        warnings.warn(message, RuntimeWarning, stacklevel=3)
