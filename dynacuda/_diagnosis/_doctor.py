"""The doctor's report on the driver, the GPUs, the settings and the libraries."""

from __future__ import annotations

import platform
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .. import __version__
from .._errors import ConfigError, Error, LibraryNotFoundError
from .._public_names import public
from ..sys import OUT
from ..sys._discovery._nvcc import find_nvcc, host_compiler
from ..sys._libraries import KNOWN_LIBRARIES
from ..sys._settings import _config
from ._examination import Examination
from ._report_text import report_lines


@public()
class Report(dict[str, Any]):
    """What `dynacuda doctor --json` prints, as a dict. `str` gives the text that `dynacuda doctor` prints."""

    @property
    def ok(self) -> bool:
        """Whether no problem is an error, so that the command's exit status is 0."""
        return all(problem["severity"] != "error" for problem in self["problems"])

    def __str__(self) -> str:
        return "\n".join(report_lines(self))


@public()
def doctor() -> Report:
    """The report of `dynacuda doctor` for this process, with its settings and the libraries that it uses.

    It opens every library and starts the driver, so call it for a bug report, and `probe` at start-up.
    """
    examination = Examination({})
    try:
        config = _config.config()
    except ConfigError as error:
        config = _config.Config({}, None)
        fix = "Correct it. This report goes on as if nothing were set."
        examination.note("error", "settings", str(error), fix)
    settings = examination.settings = config._settings
    for name, meant in _config.unknown_variables().items():
        examination.note("warning", "settings", f"{name} is not a setting.", f"Did you mean {meant}?")
    others = dict(KNOWN_LIBRARIES)
    libraries = {"driver": examination.examine(others.pop("driver"))}
    with ThreadPoolExecutor(1) as pool:  # Starting the driver takes as long as opening all the rest.
        gpus = pool.submit(_gpus, examination)
        examination.architectures = lambda: [int(gpu["arch"].removeprefix("sm_")) for gpu in gpus.result()]
        for name, facts in others.items():
            libraries[name] = examination.examine(facts)
    if "nvrtc" in examination.libraries:
        libraries["nvrtc"]["include_dirs"] = examination.libraries["nvrtc"]._include_dirs()
        examination.examine_compiler(examination.architectures())
    nvcc = _nvcc(examination)
    return Report(
        dynacuda=__version__,
        python=platform.python_version(),
        platform=f"{platform.system()} {platform.machine()}",
        gpus=gpus.result(),
        config_file=config.file,
        settings={key: {"value": value, "source": source} for key, (value, source) in settings.items()},
        libraries=libraries,
        nvcc=nvcc,
        # The driver's come from another thread, at any time.
        problems=sorted(examination.problems, key=lambda each: each["subject"] not in ("settings", "driver")),
    )


def _nvcc(examination: Examination) -> dict[str, Any] | None:
    """Few programs need it, so its absence is an error only if a setting asks for it."""
    try:
        nvcc = find_nvcc()
    except (ConfigError, LibraryNotFoundError) as error:
        if examination.settings.keys() & {"paths.nvcc", "versions.nvcc"}:
            examination.note("error", "nvcc", " ".join(str(error).split()), "Correct or remove that setting.")
        return None
    try:
        host = host_compiler()
    except LibraryNotFoundError as error:
        host = None
        examination.note("warning", "nvcc", 'Nothing can be compiled with backend="nvcc".', str(error))
    return {
        "path": nvcc.path,
        "version": str(nvcc.version),
        "why": f"from {nvcc.place}",
        "host_compiler": host,
    }


def _gpus(examination: Examination) -> list[dict[str, Any]]:
    if "driver" not in examination.libraries:
        return []
    driver = examination.libraries["driver"]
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
        examination.note("error", "driver", str(error), "Once nvidia-smi lists a GPU, run this again.")
    return gpus
