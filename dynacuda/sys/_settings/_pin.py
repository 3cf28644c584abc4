"""Pins: the releases that a setting such as "12", "12.4" or ">=12.4,<14" allows."""

from __future__ import annotations

from ..._errors import ConfigError
from ..._signals import unless_interrupt
from .._declared._declarations import versions
from .._libraries import KNOWN_LIBRARIES
from .._version import Version

_UNBOUNDED = Version(10**6)


class Pin:
    """The releases from `low` up to, but without, `high`. `origin` says who asked for them."""

    def __init__(self, value: object, library: str, origin: str) -> None:
        facts = KNOWN_LIBRARIES.get(library)  # None if the config file says that it will be defined.
        separate = facts is None or facts.kind == "separate"
        if isinstance(value, float) and separate:
            raise ConfigError(f"{origin}: write {value} as a string; as a float, 9.10 is the same as 9.1.")
        self.text = ".".join(map(str, value)) if isinstance(value, tuple) else str(value).strip(" \t\r\n\"'")
        self.origin = origin
        self.low, self.high = Version(0), _UNBOUNDED
        try:
            for clause in self.text.split(","):
                self._narrow(clause.strip())
        except unless_interrupt(ValueError):
            raise ConfigError(
                f'{origin}: {self.text!r:.80} is not a version. Write a major release ("12"), '
                'a release ("12.4") or a range (">=12.4,<14").'
            ) from None
        if self.low >= self.high:
            raise ConfigError(f"{origin}: no version can be {self.text!r:.80}.")
        if facts and not facts.definition:  # A user's table need not list the releases that it serves.
            self._require_known(versions(library if separate else "driver"), library if separate else "CUDA")

    def _narrow(self, clause: str) -> None:
        number = clause.lstrip("<>=~")
        operator = clause[: len(clause) - len(number)]
        number = number.strip().lower().removeprefix("v").removesuffix(".x").removesuffix(".*")
        first = Version.parse(number)
        after = Version(first.major, first.minor + 1) if "." in number else Version(first.major + 1)
        if operator not in ("", "=", "==", "~=", ">=", ">", "<=", "<"):
            raise ValueError(operator)
        if operator == "~=" and number.count(".") < 2:
            after = Version(first.major + 1)
        # Pins go by release, and 12.4 holds versions on both sides of 12.4.1.
        patch = number.split(".")[2:3]
        if patch and (operator == ">" or (operator == "<" and int(patch[0]))):
            operator += "="
        if not operator.startswith("<"):
            self.low = max(self.low, after if operator == ">" else first)
        if not operator.startswith(">"):
            self.high = min(self.high, first if operator == "<" else after)

    def _require_known(self, known: tuple[Version, ...], title: str) -> None:
        if any(map(self.allows, known)):
            return
        if self.text.startswith(">") and self.low > known[-1]:
            return
        wanted = self.low if self.low.major else self.high
        best = min(known, key=lambda v: abs(1000 * (v.major - wanted.major) + v.minor - wanted.minor))
        later = f" To ask for a later one, write a range: '>={self.low}'." if self.low > known[-1] else ""
        raise ConfigError(
            f"{self.origin}: {self.text!r:.80} is not a known {title} release. The nearest is {best}; "
            f"dynacuda knows {known[0]} to {known[-1]}.{later}"
        )

    def allows(self, version: Version) -> bool:
        return self.low <= version < self.high

    def allows_major(self, major: int) -> bool:
        return self.low.major <= major and Version(major) < self.high

    def __str__(self) -> str:
        return f"{self.text} ({self.origin})"
