"""A warning for calls that answer False instead of raising, when the cause is a setting."""

from __future__ import annotations

from ..._errors import ConfigError
from ..._signals import unless_interrupt


def warn_if_due_to_a_setting(error: Exception, answer: str) -> None:
    """Call it from the public function itself. Otherwise a typing mistake would pass for a missing GPU."""
    if not isinstance(error, ConfigError) and not getattr(error, "_is_due_to_a_setting", False):
        return
    import sys
    import warnings

    try:
        warnings.warn(f"{answer} because of a setting. {error}", RuntimeWarning, stacklevel=3)
    except unless_interrupt(RuntimeWarning) as warning:
        # Warnings are errors here, but these calls promise an answer.
        caller = sys._getframe(2)
        warnings.showwarning(warning, RuntimeWarning, caller.f_code.co_filename, caller.f_lineno)
