"""The points at which a handler's exception is known to do harm, which docs/safety.md lists.

The sweeps of `interrupts.py` pass them by. `test_interrupts.py` raises at them alone, and expects to fail.
"""

import dis
import functools
import linecache
import sys

KIND_THAT_SHOWS = {"buffer": "upload_medium", "symbol": "vector_cold", "release": "event_waits"}
if sys.version_info[:2] == (3, 14):
    KIND_THAT_SHOWS |= {"collector": "collect_cycle"}


def known_fault(stack, exception):
    """The name of the fault that `exception` meets at a point, given as (code, offset) pairs, or None."""
    if any(code.co_name == "new_report" for code, _ in stack):
        return "report"
    return _fault_at(*stack[0], exception)


@functools.cache
def _fault_at(code, offset, exception):
    *_, at = (each for each in dis.get_instructions(code) if each.offset <= offset)
    line = linecache.getline(code.co_filename, at.positions.lineno or 0)
    matches = {
        "buffer": code.co_name == "_buffer" and "(_BYTES" in line and issubclass(exception, ValueError),
        "symbol": code.co_name == "address" and "dll[symbol]" in line and exception is AttributeError,
        "release": code.co_name == "_attempt" and "waiting.pop" in line,
        "collector": code.co_name == "_collections" and at.opname == "JUMP_BACKWARD",
    }
    return next((name for name in KIND_THAT_SHOWS if matches[name]), None)
