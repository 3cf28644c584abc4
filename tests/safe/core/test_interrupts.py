"""Whatever a signal handler does, wherever it runs, the program carries on. `interrupts.py` has the checks.

By default each point is tried once, in the first kind of call that has it. With EVERY_POINT=1, as in CI,
KeyboardInterrupt is raised each time that each kind passes one. The calls that a handler makes take turns
at the points, unless EVERY_COMBINATION=1 is set.
"""

import contextlib
import json
import signal
import subprocess
import sys
from collections import deque

import pytest

from dynacuda._signals import unless_interrupt
from dynacuda.safe._launch import _debug_reports
from tests.conftest import FAKE, ROOT

if not hasattr(signal, "setitimer"):
    pytest.skip("needs POSIX signals", allow_module_level=True)

from tests.safe.core import interrupts
from tests.safe.core.calls import KINDS

each_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture(scope="module")
def prove(pytestconfig):
    """Passes a request to a process of `interrupts.py`, which is replaced once it has found a fault."""
    fake = pytestconfig.stash.get(FAKE, None)
    command = [sys.executable, "-Xfaulthandler", "-m", interrupts.__name__, *([fake.path] if fake else [])]
    running = []

    def stop():
        while running:
            with running.pop() as process:
                process.kill()

    def ask(request):
        if not running:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            running.append(subprocess.Popen(command, cwd=ROOT, text=True, **pipes))
        faults = ["the process died"]
        try:
            print(request, file=running[0].stdin, flush=True)
            if answer := running[0].stdout.readline():
                faults = json.loads(answer)
        finally:
            if faults:
                stop()
        if faults:
            pytest.fail("\n".join(faults), pytrace=False)

    yield ask
    stop()


def test_the_points_are_entries_ends_of_c_calls_and_loops():
    source = "def call():\n    for _ in (1, 2):\n        x = 1\n    sorted(())\n    x = 2\n"
    namespace, seen = {}, []
    exec(compile(source, "<example>", "exec"), namespace)
    previous = signal.getsignal(signal.SIGUSR1)
    interrupts.run_tripped(namespace["call"], lambda frame: seen.append(frame.f_lineno))
    signal.signal(signal.SIGUSR1, previous)
    assert len(seen) == 4
    assert (seen[0], seen[-1]) == (1, 4)


def test_a_clause_tells_a_handlers_exception_from_its_blocks_own():
    def time_out(*arguments):
        raise TimeoutError

    def catches(kind, function, *arguments):
        with contextlib.suppress(TimeoutError):
            try:
                function(*arguments)
            except unless_interrupt(kind):
                return True
        return False

    previous = signal.signal(signal.SIGUSR1, lambda *_: time_out())
    try:
        assert catches(OSError, time_out)
        assert not catches(ValueError, time_out)
        assert not catches(OSError, signal.raise_signal, signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, previous)


@pytest.mark.stand_in
@each_kind
def test_ctrl_c_at_each_point(prove, kind):
    prove(f"interrupt {kind}")


@pytest.mark.stand_in
@each_kind
def test_an_ordinary_exception_at_each_point(prove, kind):
    prove(f"ordinary {kind}")


@pytest.mark.stand_in
@each_kind
def test_a_handler_that_uses_the_stream_at_each_point(prove, kind):
    prove(f"reenter {kind}")


def test_an_interrupt_loses_no_place_for_a_debug_report(device, stream, fake, monkeypatch):
    """The sweeps count the driver's objects, so they would not miss a part of a page."""
    places = _debug_reports._PAGE_BYTES // _debug_reports._SPACING

    def report():
        monkeypatch.setattr(_debug_reports, "_pages", {})
        monkeypatch.setattr(_debug_reports, "_free", deque())
        _debug_reports.new_report(stream._resource.queue, None)

    device.trim()
    for point in interrupts.interrupt_each_point(report, _debug_reports.__file__):
        device.trim()
        assert len(_debug_reports._free) == places * len(_debug_reports._pages), f"at point {point}"
    device.trim()
    assert point > 10
    assert _debug_reports._pages


@pytest.mark.stand_in
@pytest.mark.parametrize("kind", ["launch_warm", "fill", "record"])
def test_timed_interrupts_arrive(prove, kind):
    prove(f"timed {kind} 100")


@pytest.mark.gpu
@each_kind
def test_a_thousand_timed_interrupts_arrive_on_a_gpu(prove, kind):
    prove(f"timed {kind} 1000")
