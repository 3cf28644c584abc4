"""Show the driver, the GPUs, the settings and the libraries, and what is wrong with them.

The exit status is 1 if something that is installed or set cannot be used. Being absent is no failure.
"""

from __future__ import annotations

import argparse
import json
import platform
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .. import __version__
from .._errors import ConfigError, Error, LibraryNotFoundError
from ..sys import OUT, Library, _loading, versions
from ..sys._discovery import _advice, _dependencies, _opened
from ..sys._discovery._library_file import LibraryFile
from ..sys._discovery._search import LibrarySearch
from ..sys._libraries import KNOWN_LIBRARIES, LibraryFacts
from ..sys._settings import _config

Record = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(args: argparse.Namespace) -> int:
    report = Examination().report()
    print(json.dumps(report, indent=2) if args.json else "\n".join(_lines(report)))
    return int(any(problem["severity"] == "error" for problem in report["problems"]))


class Examination:
    """Opens every library as the defaults would be opened, and notes what does not fit."""

    def __init__(self) -> None:
        self.problems: list[Record] = []
        self.libraries: dict[str, Library] = {}
        try:
            self.config = _config.config()
        except ConfigError as error:
            self.config = _config.Config({}, None)
            self.note(
                "error", "settings", str(error), "Correct it. This report goes on as if nothing were set."
            )

    def note(self, severity: str, subject: str, message: str, fix: str) -> None:
        self.problems.append({"severity": severity, "subject": subject, "message": message, "fix": fix})

    def report(self) -> Record:
        for name, meant in _config.unknown_variables().items():
            self.note("warning", "settings", f"{name} is not a setting.", f"Did you mean {meant}?")
        libraries = {"driver": self.examine(KNOWN_LIBRARIES["driver"])}
        with ThreadPoolExecutor(1) as pool:  # Starting the driver takes as long as opening all the rest.
            started = pool.submit(self.gpus)
            libraries |= {
                name: self.examine(facts) for name, facts in KNOWN_LIBRARIES.items() if name != "driver"
            }
        if "nvrtc" in self.libraries:
            libraries["nvrtc"]["include_dirs"] = self.libraries["nvrtc"]._include_dirs()
            self.examine_compiler(self.libraries["nvrtc"], started.result())
        settings = self.config._settings
        return {
            "dynacuda": __version__,
            "python": platform.python_version(),
            "platform": f"{platform.system()} {platform.machine()}",
            "gpus": started.result(),
            "config_file": self.config.file,
            "settings": {
                key: {"value": value, "source": source} for key, (value, source) in settings.items()
            },
            "libraries": libraries,
            "problems": self.problems,
        }

    def gpus(self) -> list[Record]:
        if "driver" not in self.libraries:
            return []
        driver = self.libraries["driver"]
        call, gpus = driver.checked, []
        try:
            call.cuInit(0)
            for index in range(call.cuDeviceGetCount(OUT)):
                device = call.cuDeviceGet(OUT, index)
                major = call.cuDeviceGetAttribute(
                    OUT, driver.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device
                )
                minor = call.cuDeviceGetAttribute(
                    OUT, driver.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device
                )
                name, memory = call.cuDeviceGetName(OUT(256), 256, device), call.cuDeviceTotalMem(OUT, device)
                gpus.append({"index": index, "name": name, "arch": f"sm_{major}{minor}", "memory": memory})
        except Error as error:
            self.note("error", "driver", str(error), "Once nvidia-smi lists a GPU, run this again.")
        return gpus

    def examine(self, facts: LibraryFacts) -> Record:
        request = _config.LibraryRequest(facts, self.config._settings)
        driver = self.libraries["driver"].version if "driver" in self.libraries else None
        search = LibrarySearch(
            request, driver, _loading.shared_major(lib._file for lib in self.libraries.values())
        )
        try:
            file = search.run()
        except LibraryNotFoundError:
            file = None
        others = search.passed_over(file)
        record: Record = {"path": None, "version": None, "declarations": None, "why": None}
        record["passed_over"] = [{"path": c.path, "version": _release(c), "reason": c.reason} for c in others]
        fix = _advice.fix(request, search.useful_major)
        if file is None:
            record["fix"] = fix
            if others or request.singled_out:
                reason = f"{others[0]}: {others[0].reason}" if others else f"None meets the pin {request.pin}"
                self.note("error", facts.name, f"No copy can be used. {reason}.", fix)
            elif facts.name in ("driver", "nvrtc"):
                lost = "run on a GPU" if facts.name == "driver" else "be compiled"
                self.note("warning", facts.name, f"It was not found, so nothing can {lost}.", fix)
            return record
        _opened.private.update(search.opened)  # So that each later library reports the place it came from.
        library = self.libraries[facts.name] = Library(facts)
        library._bind(file, request)
        why = f"from {file.place}" + (
            f", for the pin {request.pin}" if request.pin and not search.warning else ""
        )
        record |= {"path": file.path, "version": _release(file), "why": why}
        record["declarations"] = str(library.declarations.version)
        if search.warning:
            self.note("warning", facts.name, search.warning, fix)
        if driver and facts.kind != "tool" and min(file.majors, default=0) > driver.major:
            message = f"It is for CUDA {min(file.majors)}, and the driver runs only up to {driver}."
            self.note(
                "error", facts.name, message, f"Update the driver, or use libraries of CUDA {driver.major}."
            )
        if library.version > versions(facts.name)[-1]:
            message = (
                f"{library.version} is newer than dynacuda, which knows up to {versions(facts.name)[-1]}."
            )
            self.note("warning", facts.name, message, "Upgrade dynacuda to reach what was added since.")
        return record

    def examine_compiler(self, nvrtc: Library, gpus: list[Record]) -> None:
        if not _dependencies.parts(nvrtc._file):
            self.note("error", "nvrtc", f"No builtins library lies beside {nvrtc.path}.", "Reinstall NVRTC.")
        if not nvrtc._include_dirs():
            message = (
                "Its installation has no CUDA headers, so kernels cannot include cuda_fp16.h and the like."
            )
            self.note(
                "warning", "nvrtc", message, f"Install dynacuda with its extra [cu{nvrtc.version.major}]."
            )
        if gpus and nvrtc.has("nvrtcGetSupportedArchs"):
            newest = max(
                nvrtc.checked.nvrtcGetSupportedArchs(OUT(nvrtc.checked.nvrtcGetNumSupportedArchs(OUT)))
            )
            for arch in {gpu["arch"] for gpu in gpus if int(gpu["arch"][3:]) > newest}:
                message = f"It knows GPUs up to sm_{newest}, so kernels for {arch} are built from older PTX."
                self.note("warning", "nvrtc", message, "Install a newer NVRTC.")


def _release(file: LibraryFile) -> str | None:
    return str(file.release) if file.release and file.release.major else None


def _lines(report: Record) -> list[str]:
    lines = [f"dynacuda {report['dynacuda']}, Python {report['python']}, {report['platform']}"]

    def section(title: str, entries: list[str], otherwise: str) -> None:
        # Paths and names come from outside, and must not be able to steer the terminal.
        shown = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in entry) for entry in entries)
        lines.extend(["", title, *([f"  {entry}" for entry in shown] or [f"  {otherwise}"])])

    gpus = [f"{g['index']}: {g['name']}, {g['arch']}, {g['memory'] / 2**30:.1f} GiB" for g in report["gpus"]]
    section("GPUs", gpus, "none")
    settings = [f"{key} = {s['value']} (from {s['source']})" for key, s in report["settings"].items()]
    section("Settings", settings, "all defaults")
    entries = []
    for name, library in report["libraries"].items():
        if library["path"]:
            entries.append(f"{name:<11}{library['version']:<6}{library['path']} ({library['why']})")
            if library["declarations"] != library["version"]:
                entries.append(f"{'':<17}used with the declarations of {library['declarations']}")
        else:
            entries.append(f"{name:<11}{'-':<6}{library['fix']}")
        for other in library["passed_over"]:
            release = f" ({other['version']})" if other["version"] else ""
            entries.append(f"{'':<17}passed over {other['path']}{release}: {other['reason']}")
    section("Libraries", entries, "")
    problems = [
        line
        for problem in report["problems"]
        for line in (
            f"{problem['severity']}: {problem['subject']}: {problem['message']}",
            f"  {problem['fix']}",
        )
    ]
    section("Problems", problems, "none")
    return lines
