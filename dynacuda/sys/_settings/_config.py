"""The settings in force: `configure` beats the environment, which beats the config file."""

from __future__ import annotations

import os

from ..._errors import ConfigError
from ..._public_names import public
from .._libraries import KNOWN_LIBRARIES, LibraryFacts, nearest, row_of
from . import _config_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container
    from typing import Literal, TypeAlias

    from ._pin import Pin

    StrPath: TypeAlias = str | os.PathLike[str]
    VersionLike: TypeAlias = str | int | float | tuple[int, int]
    Fallback: TypeAlias = Literal["none", "latest"]
    # A setting's name ("cuda_version", "paths.nvrtc") -> its value and where that came from.
    Settings: TypeAlias = dict[str, tuple[str, str]]

_PINNABLE = [*KNOWN_LIBRARIES, "nvcc"]
_VARIABLES = {
    "DYNACUDA_CUDA_VERSION": "cuda_version",
    "DYNACUDA_FALLBACK": "fallback",
    "DYNACUDA_CUDA_ROOT": "root",
    "DYNACUDA_CACHE_DIR": "cache_dir",
    "DYNACUDA_DEBUG": "debug",
    **{f"DYNACUDA_{name.upper()}_VERSION": f"versions.{name}" for name in _PINNABLE},
    **{f"DYNACUDA_{name.upper()}_PATH": f"paths.{name}" for name in _PINNABLE},
}
_FILE_KEYS = ["cuda-version", "fallback", "root", "cache-dir", "debug", "versions", "paths"]
_PATH_SETTINGS = ("root", "cache_dir", "paths")
_EXACT_ALLOCATIONS = "DYNACUDA_EXACT_ALLOCATIONS"
_ON, _OFF = ("1", "true", "on", "yes"), ("0", "false", "off", "no")

configured: Settings = {}
# What has been read holds for the process, so that `os.chdir` neither drops a pin nor moves a relative path.
# Files are kept by the value of DYNACUDA_CONFIG, and variables by their name and value.
_files_read: dict[str, tuple[str, Settings]] = {}
_variables_read: dict[tuple[str, str], str] = {}


@public()
class Config:
    """A snapshot of the settings in force. To change them, call `configure`."""

    cuda_version: str | None
    """The pin for every library that is versioned by CUDA release."""
    versions: dict[str, str]
    """Pins of single libraries, by library name."""
    fallback: str
    """What an unmet pin does: "none" raises, "latest" warns and takes the newest usable library."""
    root: str | None
    """The one installation that libraries are taken from."""
    paths: dict[str, str]
    """Exact files, by library name."""
    cache_dir: str | None
    """The folder of the kernel cache, if it is not the default one."""
    debug: bool = False
    """Whether programs are compiled and loaded in debug mode, unless the call says otherwise."""
    file: str | None
    """The config file that was read."""
    sources: dict[str, str]
    """Where each setting that is not a default came from, under keys such as "root" and "paths.nvrtc"."""

    def __init__(self, settings: Settings, file: str | None) -> None:
        values = {key: value for key, (value, _) in settings.items()}
        self.cuda_version = values.get("cuda_version")
        self.versions = _by_library(values, "versions.")
        self.fallback = values.get("fallback", "none")
        self.root = values.get("root")
        self.paths = _by_library(values, "paths.")
        self.cache_dir = values.get("cache_dir")
        self.debug = values.get("debug") == "true"
        self.file = file
        self.sources = {key: source for key, (_, source) in settings.items()}
        self._settings = settings

    def __repr__(self) -> str:
        shown = [f"{key}={value!r} from {source}" for key, (value, source) in self._settings.items()]
        return f"<Config: {'; '.join(shown) or 'all defaults'}>"


def _by_library(values: dict[str, str], start: str) -> dict[str, str]:
    return {key.removeprefix(start): value for key, value in values.items() if key.startswith(start)}


class LibraryRequest:
    """What the settings, and the arguments of `load` over them, ask of one library."""

    def __init__(self, facts: LibraryFacts, settings: Settings) -> None:
        self.facts = facts
        own, general = settings.get(f"versions.{facts.name}"), settings.get("cuda_version")
        # The general pin tells a separate library only which CUDA major to be built for.
        chosen = own or (None if facts.kind == "separate" else general)
        self.pin = _pin(chosen[0], facts.name, chosen[1]) if chosen else None
        self.cuda_pin = (
            _pin(general[0], "driver", general[1]) if general and facts.kind == "separate" else None
        )
        self.fallback = settings.get("fallback", ("none",))[0] == "latest"
        self.path = settings.get(f"paths.{facts.name}")
        self.root = None if facts.kind == "driver" or self.path else settings.get("root")
        # A library that was singled out neither follows the other defaults' CUDA major nor sets it.
        self.singled_out = bool(self.path or (own and facts.kind != "separate"))


def _pin(value: object, library: str, source: str) -> Pin:
    from ._pin import Pin  # Most processes have none.

    return Pin(value, library, source)


def config() -> Config:
    """The settings in force, and where each came from. Loads no library."""
    file, settings = _from_file()
    return Config(settings | _from_environment() | configured, file)


def validated(
    given: dict[str, object], source: str, folder: str = "", later: Container[str] = ()
) -> Settings:
    """Check settings and put them in one form. Relative paths start at `folder`.

    `later` names libraries that `define` may not have made yet.
    """
    settings: Settings = {}
    for key, value in given.items():
        if key not in ("versions", "paths"):
            where = f"{key.replace('_', '-') if folder else key} in {source}"
            settings[key] = _validated_value(key, value, where, folder), where
            continue
        if not hasattr(value, "items"):
            raise ConfigError(f"{key} in {source} must map library names to values, not be {value!r:.80}.")
        for name, item in value.items():
            where = f"{key}.{name!s:.80} in {source}"
            if str(name).replace("_", "-") in _FILE_KEYS:
                raise ConfigError(f"{where}: that is a setting of its own, and belongs above [{key}].")
            library = str(name).lower()
            is_known = library in _PINNABLE or library in later
            full = f"{key}.{library if is_known else row_of(library, f'{where}: ').name}"
            settings[full] = _validated_value(full, item, where, folder), where
    return settings


def _validated_value(key: str, value: object, where: str, folder: str = "") -> str:
    if key.startswith(_PATH_SETTINGS):
        path = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(path, str) or not path or "\0" in path:
            raise ConfigError(f"{where}: {value!r:.80} is not a path.")
        path = os.path.expanduser(path)
        if path[:2] in ("~", "~/", "~" + os.sep):
            raise ConfigError(f"{where}: {path!r:.80} starts with '~', but this user has no home folder.")
        return os.path.abspath(os.path.join(folder, path))
    if key == "debug":
        return str(_is_on(value, where)).lower()
    if key == "fallback":
        choice = str(value).strip().lower()
        if choice not in ("none", "latest"):
            raise ConfigError(f'{where}: {value!r:.80} is neither "none" nor "latest".')
        return choice
    library = key.partition(".")[2]
    return _pin(value, "driver" if library in ("", "nvcc") else library, where).text


def _is_on(value: object, where: str) -> bool:
    word = str(value).strip().lower()
    if word not in (*_ON, *_OFF):
        raise ConfigError(f"{where}: {value!r:.80} is neither on (1, true) nor off (0, false).")
    return word in _ON


def wants_exact_allocations() -> bool:
    """Only the environment can ask, as it is meant for one run under another tool."""
    return _is_on(os.environ.get(_EXACT_ALLOCATIONS, "").strip() or 0, _EXACT_ALLOCATIONS)


def _from_environment() -> Settings:
    settings: Settings = {}
    for variable, key in _VARIABLES.items():
        if text := os.environ.get(variable, "").strip():
            if (variable, text) not in _variables_read:
                _variables_read[variable, text] = _validated_value(key, text, variable)
            settings[key] = _variables_read[variable, text], variable
    return settings


def add_variables(library: str) -> None:
    """For a library that has just been defined. A new dict, since another thread may be reading the old."""
    global _VARIABLES
    start = f"DYNACUDA_{library.upper()}"
    _VARIABLES = _VARIABLES | {f"{start}_VERSION": f"versions.{library}", f"{start}_PATH": f"paths.{library}"}


def unknown_variables() -> dict[str, str]:
    """Environment variables that look like mistyped settings, each with the nearest real one."""
    known = [*_VARIABLES, "DYNACUDA_CONFIG", _EXACT_ALLOCATIONS]
    return {
        name: nearest(name, [variable.lower() for variable in known]).upper()
        for name in os.environ
        if name.startswith("DYNACUDA_") and name not in known
    }


def _from_file() -> tuple[str | None, Settings]:
    named = os.environ.get("DYNACUDA_CONFIG", "").strip()
    if named in _files_read:
        return _files_read[named]
    if named:
        path = os.path.abspath(os.path.expanduser(named))
        table = _config_file.read(path) or {}
    elif found := _config_file.find():
        path, table = found
    else:
        return None, {}
    given: dict[str, object] = {}
    later = table.pop("defined", [])
    if not isinstance(later, list):
        raise ConfigError(f'{path}: "defined" is a list of names, as in defined = ["npp"].')
    for key, value in table.items():
        if key.replace("_", "-") not in _FILE_KEYS:
            if key == "dynacuda":
                raise ConfigError(f"{path}: there is no table named 'dynacuda'. Drop that header.")
            meant = f"versions.{key}" if key in _PINNABLE else nearest(key, _FILE_KEYS)
            raise ConfigError(f"{path}: there is no setting named {key!r:.80}. Did you mean {meant!r}?")
        name = key.replace("-", "_")
        if name in given:
            raise ConfigError(f"{path}: {key!r} is set twice, once with '-' and once with '_'.")
        if name in _PATH_SETTINGS and not named:
            raise ConfigError(
                f"{path} sets {key!r}, but a config file that was merely found may not set a path, or "
                "entering a folder could load code from it. If you trust it, name it in DYNACUDA_CONFIG."
            )
        given[name] = value
    return _files_read.setdefault(
        named, (path, validated(given, path, os.path.dirname(path), [str(name).lower() for name in later]))
    )
