"""Runs a signal handler at each point of a call where CPython can, one run for each point.

No list of such points is kept here. A real signal is pending throughout the call, because its handler
trips it again as it returns, so the interpreter itself calls the handler wherever it looks for one.

A fault may leave a lock held for good, so this runs as a process of its own. It reads lines of
"MODE KIND", and answers each with a JSON list of faults. After a fault it must be started again.
"""

import _thread
import contextlib
import dis
import functools
import gc
import itertools
import json
import os
import random
import signal
import sys
import time
import traceback
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import dynacuda as dc
from tests.driver.control import Fake
from tests.safe import kernels
from tests.safe.core.calls import EVERY_COMBINATION, KINDS, LENGTH, Scene

PATIENCE = 60
MOST_FAULTS = 6
EVERY_POINT = bool(os.environ.get("EVERY_POINT"))
PACKAGE = str(Path(dc.__file__).parent) + os.sep
# These run dynacuda's `with` blocks and weak references, if it chooses to use them.
BORROWED = {contextlib.__file__, weakref.__file__, weakref.WeakSet.add.__code__.co_filename}
REENTERED = 99


class TimeoutOrValueError(TimeoutError, ValueError):
    """Is caught by a clause that names either."""


ORDINARY = [TimeoutOrValueError, AttributeError]
REENTRIES = {
    "to_numpy": lambda s: np.testing.assert_array_equal(s.spare.to_numpy(), 0),
    "a launch": lambda s: s.store(s.spare, REENTERED, 0, grid=2, block=2),
    "synchronize": lambda s: s.stream.synchronize(),
    "an allocation": lambda s: s.stream.empty(1000, "int32").close(),
    "closing an array": lambda s: s.victim.close(),
    "closing the stream": lambda s: s.stream.close(),
}


class Tripper:
    """`-tripper` makes the signal pending. After a call, CPython would run the handler at once."""

    __neg__ = staticmethod(functools.partial(_thread.interrupt_main, signal.SIGUSR1))


@functools.cache
def is_watched(file):
    is_generated = file.startswith("<") and not file.startswith("<frozen")
    return file.startswith(PACKAGE) or file in BORROWED or is_generated


def describe(stack):
    """Names a point, given as the (code, offset) of each frame from the innermost outwards."""

    def place(code, offset):
        line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
        return f"{'/'.join(Path(code.co_filename).parts[-2:])}:{line} ({code.co_name})"

    code, offset = stack[0]
    opcode = [each.opname for each in dis.get_instructions(code) if each.offset <= offset][-1]
    return f"{opcode} in " + " < ".join(place(*each) for each in stack[:6] if each[0].co_filename != __file__)


def stack_of(frame):
    return [(each.f_code, each.f_lasti) for each, _ in traceback.walk_stack(frame)]


def site_of(frame):
    """An instruction and its caller's, in a form that holds for code that each run generates anew."""
    return tuple(
        (each.f_code.co_qualname, each.f_code.co_firstlineno, each.f_lasti) for each in (frame, frame.f_back)
    )


def run_tripped(call, visit):
    """Run `call`, and `visit(frame)` at each of its points until that returns true or raises."""
    tripper = Tripper()

    def handler(number, frame):
        if visit and not (is_watched(frame.f_code.co_filename) and visit(frame)):
            -tripper  # noqa: B018

    signal.signal(signal.SIGUSR1, handler)
    try:
        -tripper  # noqa: B018
        call()
        time.sleep(0)  # An exception that a finalizer passed on arrives here at the latest.
    finally:
        visit = None  # The handler outlives this call, and must keep nothing alive.


def interrupt_each_point(call, place):
    """Interrupt `call` at each of its points in a file or folder in turn, and yield after each run."""

    def interrupt(frame):
        nonlocal remaining
        if frame.f_code.co_filename.startswith(place) and (remaining := remaining - 1) == -1:
            raise KeyboardInterrupt

    previous = signal.getsignal(signal.SIGUSR1)
    try:
        for point in itertools.count():
            remaining, has_arrived = point, False
            try:
                run_tripped(call, interrupt)
            except KeyboardInterrupt:
                has_arrived = True
            assert has_arrived == (remaining < 0), f"the interrupt at point {point} was lost"
            if not has_arrived:
                assert point > 2, "there was hardly a point to interrupt"
                return
            yield point
    finally:
        signal.signal(signal.SIGUSR1, previous)


class Prover:
    def __init__(self, fake):
        self.fake = fake
        self.thread = ThreadPoolExecutor(1)
        self.unraisable, self.faults = [], []
        self.where, self.seen, self.latest = "the start", set(), None
        sys.unraisablehook = lambda info: self.unraisable.append(f"{info.exc_value!r} in {info.object!r}")
        signal.signal(signal.SIGALRM, self.give_up)

    def give_up(self, number, frame):
        stacks = [frame, *(top for key, top in sys._current_frames().items() if key != _thread.get_ident())]
        inside = [top for top in stacks if is_watched(top.f_code.co_filename)] or stacks
        self.fault("it hangs at " + " and at ".join(describe(stack_of(top)) for top in inside))
        print(json.dumps(self.faults), flush=True)
        os._exit(1)

    def fault(self, text):
        self.faults.append(f"{self.where}: {text}")

    def prepare(self, kind):
        signal.alarm(PATIENCE)
        scene = Scene()
        scene.victim = scene.stream.empty(LENGTH, "int32")
        call = KINDS[kind](scene)
        self.latest = scene, call  # The one before dies only now, which leaves this call releases to run.
        if self.fake:
            self.fake.clear_calls()
            self.fake.clear_launches()
        return scene, call

    def work(self, scene):
        """The launches since `prepare`, but for a handler's, in a form that compares between scenes."""
        names = {getattr(scene, name).ptr.to_bytes(8, "little"): name for name in ("x", "y", "spare")}
        launches = Counter(
            (each.name, each.grid, each.block, *(names.get(a) if len(a) >= 8 else a for a in each.arguments))
            for each in self.fake.launches()
        )
        handlers = ("store", (2, 1, 1), (2, 1, 1), "spare", REENTERED.to_bytes(4, "little"), bytes(4))
        return launches - Counter([handlers])

    def transfers(self):
        calls = self.fake.calls().items()
        return sum(n for name, n in calls if name.startswith(("cuMemcpy", "cuMemset", "cuLaunchHostFunc")))

    def contents(self, scene):
        return [scene.x.to_numpy().tolist(), scene.y.to_numpy().tolist(), scene.host.tolist()]

    def thread_state(self):
        return self.fake and {"contexts": self.fake.context_depth(), "capture mode": self.fake.capture_mode()}

    def census(self):
        signal.alarm(PATIENCE)
        self.latest = None
        for _ in range(3):
            gc.collect()
            self.fake.finish()
            dc.Device(0).trim()
        return Counter(self.fake.live())

    def require_health(self, scene, state):
        """Raises if the process is unfit for another run."""
        assert self.thread_state() == state, f"the thread had {state}, and is left with {self.thread_state()}"
        streams = [stream for stream in (scene.stream, scene.other) if not stream.closed]
        assert not any(stream.is_capturing for stream in streams), "a stream is left capturing"

        def use():
            for stream in streams:
                scene.y.fill(1, stream=stream)
            scene.x.fill(1)
            scene.device.synchronize()
            with scene.other.capture():
                pass

        self.thread.submit(use).result()
        scene.y.fill(2)
        assert scene.y.to_numpy()[0] == 2, "the stream gives a wrong result"
        violations = self.fake.violations(clear=True) if self.fake else []
        assert not violations, violations

    def survey(self, kind):
        """Note what an undisturbed call does, and list its points.

        A point is a site, and which passing of it. Its place among all points would not do, since a call
        also tidies up after earlier ones, and so has more in some runs than in others.
        """
        self.where, points, passings = "with no signal", [], Counter()

        def note(frame):
            site = site_of(frame)
            passings[site] += 1
            points.append((site, passings[site]))

        for _ in range(10):  # The interpreter specializes code as it runs, which removes some points.
            scene, call = self.prepare(kind)
            points.clear()
            passings.clear()
            run_tripped(call, note)
            self.usual_work, self.usual_transfers = self.work(scene), self.transfers()
            self.usual_contents = self.contents(scene)
            self.require_health(scene, self.thread_state())
        return points

    def run_at(self, point, call, label, action):
        """Run `action(frame)` at a point of `call`. Returns what `call` raised."""
        site, remaining = point

        def visit(frame):
            nonlocal remaining
            if frame.f_lasti == site[0][-1] and site_of(frame) == site:
                remaining -= 1
            if not remaining:
                self.where = Place(label, stack_of(frame))
                action(frame)
            return not remaining

        try:
            run_tripped(call, visit)
        except BaseException as error:
            return error
        return None

    def interrupt(self, kind, point, exception):
        thrown = []

        def throw(frame):
            thrown.append(True)
            raise exception("from the handler")

        scene, call = self.prepare(kind)
        state = self.thread_state()
        error = self.run_at(point, call, exception.__name__, throw)
        if self.unraisable:
            self.fault(f"a finalizer swallowed {self.unraisable}")
            self.unraisable.clear()
        elif thrown and type(error) is not exception:
            self.fault(f"the caller got {error!r}")
        if (extra := self.work(scene) - self.usual_work) or self.transfers() > self.usual_transfers:
            self.fault(f"work was queued twice, or wrongly: {extra or self.fake.calls()}")
        # `error` and its frames are still alive, as they are in the `except` block that saves a checkpoint.
        self.require_health(scene, state)
        if error:
            error.__traceback__ = None

    def reenter(self, kind, point, name):
        def action(frame):
            with contextlib.suppress(dc.Error):
                REENTRIES[name](scene)

        scene, call = self.prepare(kind)
        state = self.thread_state()
        error = self.run_at(point, call, f"{name} from a handler", action)
        if error or self.unraisable:
            if self.unraisable or not (isinstance(error, dc.ClosedError) and scene.stream.closed):
                self.fault("".join(traceback.format_exception(error, limit=-4)) + str(self.unraisable))
            self.unraisable.clear()
        elif self.work(scene) != self.usual_work:
            self.fault(f"the call queued {self.work(scene)}, not {self.usual_work}")
        elif self.contents(scene) != self.usual_contents:
            self.fault(f"the call left {self.contents(scene)}, not {self.usual_contents}")
        self.require_health(scene, state)

    def sweep(self, mode, kind):
        points = self.survey(kind)
        attempt, choices = {
            "interrupt": (self.interrupt, [KeyboardInterrupt]),
            "ordinary": (self.interrupt, ORDINARY),
            "reenter": (self.reenter, list(REENTRIES)),
        }[mode]
        if not (EVERY_COMBINATION or (mode == "interrupt" and EVERY_POINT)):  # Each instruction once.
            firsts = {}
            for point in points:
                firsts.setdefault((mode, point[0][0]), point)
            # And by default only in the first kind of call that this process sees it in.
            points = [point for key, point in firsts.items() if EVERY_POINT or key not in self.seen]
            self.seen.update(firsts)
        if mode == "reenter" and not EVERY_COMBINATION:
            runs = list(zip(points, itertools.cycle(choices)))
        else:
            runs = list(itertools.product(points, choices))
        self.attempt_all([functools.partial(attempt, kind, *run) for run in runs])

    def attempt_all(self, runs):
        before = self.census()
        for run in runs:
            run()
            if len(self.faults) >= MOST_FAULTS:
                return
        if self.census() - before:
            self.find_leaks(runs)

    def find_leaks(self, runs):
        """Count after each run. What a process makes once and keeps does not show this second time."""
        count = self.census()
        for run in runs:
            run()
            run()  # This one has the releases of the first to run.
            before, count = count, self.census()
            if count - before:
                self.fault(f"it leaks {dict(count - before)}")
            if len(self.faults) >= MOST_FAULTS:
                return

    def timed(self, kind, count):
        """Interrupt a loop of calls by a real timer."""
        fired, generator = [], random.Random(0)

        def handler(number, frame):
            fired.append(frame)
            self.where = Place("a timed KeyboardInterrupt", stack_of(frame))
            signal.signal(signal.SIGALRM, self.give_up)
            signal.alarm(PATIENCE)
            raise KeyboardInterrupt

        def loop(call, delay):
            signal.signal(signal.SIGALRM, handler)
            signal.setitimer(signal.ITIMER_REAL, delay)
            while not fired:
                call()
            time.sleep(0)

        for _ in range(2):
            scene, call = self.prepare(kind)
            start = time.perf_counter()
            call()
            duration = time.perf_counter() - start
        for _ in range(count):
            scene, call = self.prepare(kind)
            state = self.thread_state()
            try:
                loop(call, generator.uniform(1e-6, duration + 50e-6))
            except KeyboardInterrupt:
                self.require_health(scene, state)
            else:
                return self.fault(f"it was lost {self.unraisable}")
            fired.clear()

    def answer(self, mode, kind, detail=None):
        try:
            if mode == "timed":
                self.timed(kind, int(detail))
            else:
                self.sweep(mode, kind)
        except Exception as error:
            self.fault("afterwards, " + "".join(traceback.format_exception(error, limit=-3)))
        signal.alarm(0)
        return self.faults


class Place:
    """Described only if there is a fault to report, since that is slow."""

    def __init__(self, label, stack):
        self.label, self.stack = label, stack

    def __str__(self):
        return f"{self.label} at {describe(self.stack)}"


def main(test_driver=None):
    fake = test_driver and Fake(test_driver)
    for name, positions in kernels.READS.items() if fake else ():
        fake.declare_reads(name, positions)
    Scene()
    gc.disable()  # A collection would move the points. One kind of call collects on purpose.
    gc.freeze()
    prover = Prover(fake)
    for line in sys.stdin:
        print(json.dumps(prover.answer(*line.split())), flush=True)
        gc.collect()
        gc.freeze()
    os._exit(0)  # After a fault, an orderly exit might wait for a lock.


if __name__ == "__main__":
    main(*sys.argv[1:])
