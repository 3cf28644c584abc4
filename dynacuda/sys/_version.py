"""Release numbers."""

from __future__ import annotations

from .._public_names import public


@public(".sys")
class Version(tuple[int, int]):
    """A release as (major, minor). It compares like that tuple and prints as "12.4"."""

    __slots__ = ()

    def __new__(cls, major: int, minor: int = 0) -> Version:
        return super().__new__(cls, (major, minor))

    @classmethod
    def parse(cls, text: str) -> Version:
        """Read "12" (as 12.0), "12.4" or "12.4.1" (as 12.4). Anything else raises `ValueError`."""
        parts = text.strip().split(".")
        if not all(map(str.isascii, parts)) or not all(map(str.isdigit, parts)):
            raise ValueError(f"{text!r} is not a version such as '12' or '12.4'")
        return cls(*map(int, parts[:2]))

    @property
    def major(self) -> int:
        """The 12 of 12.4."""
        return self[0]

    @property
    def minor(self) -> int:
        """The 4 of 12.4."""
        return self[1]

    def __getnewargs__(self) -> tuple[int, int]:
        return self[0], self[1]

    def __str__(self) -> str:
        return f"{self[0]}.{self[1]}"

    def __repr__(self) -> str:
        return f"Version({self[0]}, {self[1]})"
