"""Whether some libraries can be used, for packages in which CUDA is optional."""

from __future__ import annotations

from .._errors import ConfigError
from .._public_names import public
from ..sys._discovery import _gpus
from ..sys._libraries import KNOWN_LIBRARIES, row_of
from ..sys._settings._blame import warn_if_due_to_a_setting
from ..sys._settings._config import config
from ._examination import Examination

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._examination import Record


@public()
class ProbeResult:
    """The answer of `probe`. It is true if every library can be used."""

    reason: str
    """Why not, for the first library that cannot be used. Empty if all can."""
    fix: str
    """What the user can do about it. Empty if all can be used."""

    def __init__(self, reason: str = "", fix: str = "") -> None:
        self.reason = reason
        self.fix = fix

    def __bool__(self) -> bool:
        return not self.reason

    def __str__(self) -> str:
        return f"{self.reason} {self.fix}" if self.reason else "Every library can be used."

    def __repr__(self) -> str:
        return f"<ProbeResult {bool(self)}: {self}>"


@public()
def probe(*libraries: str) -> ProbeResult:
    """Whether these libraries, by default "driver" and "nvrtc", can be used together under the settings.

    It never starts CUDA, so the process can still fork, and it leaves the default libraries unchosen. It does
    not tell whether the driver sees a GPU: `is_available` does. If a setting is why the answer is no, it also
    gives a `RuntimeWarning`. Only a name that is no library's raises.
    """
    for name in libraries:
        if not isinstance(name, str):
            raise TypeError(f'probe() takes names, as in probe("driver", "nvrtc"), not {name!r:.80}.')
    wanted = {name: row_of(name, "probe(): ") for name in libraries or ("driver", "nvrtc")}
    try:
        examination = Examination(config()._settings)
    except ConfigError as error:
        warn_if_due_to_a_setting(error, "dynacuda.probe() is false")
        return ProbeResult(str(error), "Correct or remove that setting.")
    # Named or not, the driver limits the others.
    for name, facts in ({"driver": KNOWN_LIBRARIES["driver"]} | wanted).items():
        record = examination.examine(facts)
        if name == "nvrtc" and name in examination.libraries:
            must_run = "driver" in wanted and _gpus.may_be_too_old(examination.driver)
            examination.examine_compiler(_gpus.architectures() if must_run else [])
        if name in wanted and not (result := _verdict(examination, name, record)):
            if name in examination.failures:
                warn_if_due_to_a_setting(examination.failures[name], "dynacuda.probe() is false")
            return result
    return ProbeResult()


def _verdict(examination: Examination, name: str, record: Record) -> ProbeResult:
    for problem in examination.problems:
        if (problem["severity"], problem["subject"]) == ("error", name):
            return ProbeResult(f"{name}: {problem['message']}", problem["fix"])
    if record["path"] is None:
        unfit = "".join(f" {other['path']}: {other['reason']}." for other in record["passed_over"][:1])
        return ProbeResult(f"No usable {name} library was found.{unfit}", record["fix"])
    return ProbeResult()
