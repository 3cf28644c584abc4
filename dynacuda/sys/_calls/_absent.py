"""What can still be said of a default library that this machine lacks."""

from __future__ import annotations

from ... import _errors
from .._declared._declarations import versions
from .._libraries import LibraryFacts
from .._settings._config import LibraryRequest, config
from .._version import Version


class LibraryNotFoundError(_errors.LibraryNotFoundError, AttributeError):
    """Also an AttributeError, so that `hasattr` answers and `mock.patch` works. It pickles as its base."""

    def __reduce__(self) -> tuple[object, ...]:
        return _errors.LibraryNotFoundError, self.args, vars(self)


def as_missing_attribute(error: _errors.LibraryNotFoundError) -> LibraryNotFoundError:
    missing = LibraryNotFoundError(*error.args)
    vars(missing).update(vars(error))
    missing.name = ""  # Or Python would end the message with a guess at a misspelling.
    return missing


def allowed_releases(facts: LibraryFacts) -> list[Version]:
    """The known releases that the library could turn out to be, oldest first."""
    pin, known = LibraryRequest(facts, config()._settings).pin, versions(facts.name)
    return [release for release in known if not pin or pin.allows(release)] or list(known)
