"""The benchmark's own logic. Nothing here depends on how long anything takes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks import jobs, table
from benchmarks.rows import Row
from benchmarks.run import judge
from benchmarks.trial import Job, Schedule, Trial, compete

DOCS = Path(__file__).parents[2] / "docs"


def counter(name, turns, *, step=1, fails_at=None):
    """A contestant whose result is how often it was called."""

    def run(calls):
        if turns.count(name) == fails_at:
            raise RuntimeError("broken")
        turns.append(name)

    return lambda: Trial(run, lambda: 10 * step * turns.count(name))


def race(entrants):
    return compete(entrants, Job((), lambda count, calls: count == calls), Schedule(10, 5), lambda: None)


def test_everyone_has_one_turn_a_round_in_changing_order():
    turns = []
    samples, errors = race({name: counter(name, turns) for name in "abc"})
    rounds = {"".join(turns[start : start + 3]) for start in range(0, 18, 3)}
    assert len(rounds) == 6 and all(sorted(each) == list("abc") for each in rounds)
    assert [len(figures) for figures in samples.values()] == [5, 5, 5] and not errors


def test_a_contestant_that_fails_or_is_wrong_gets_no_figure_and_the_others_do():
    turns = []
    samples, errors = race(
        {
            "absent": lambda: __import__("no_such_peer"),
            "late": counter("late", turns, fails_at=3),
            "wrong": counter("wrong", turns, step=2),
            "right": counter("right", turns),
        }
    )
    assert list(samples) == ["right"]
    assert errors == {
        "absent": "ModuleNotFoundError: No module named 'no_such_peer'",
        "late": "RuntimeError: broken",
        "wrong": "ValueError: the result is wrong",
    }


def test_a_copy_is_not_credited_with_a_rivals_output():
    def copier(source, out):
        return Trial(lambda calls: np.copyto(out, source), lambda: out)

    entrants = {"copier": copier, "idler": lambda source, out: Trial(lambda calls: None, lambda: out)}
    _, errors = compete(entrants, jobs.copy(4096), Schedule(1, 1), lambda: None)
    assert list(errors) == ["idler"]


def test_one_lost_launch_is_a_wrong_result():
    job = jobs.saxpy()
    y = 2 * 20_000 * job.inputs[0]
    assert job.is_right(y, 20_000) and not job.is_right(y, 20_001)


@pytest.mark.parametrize(
    ("options", "verdicts"),
    [
        ({"target": 0.85}, [("fast", 0.8, True)]),
        ({"target": 0.75, "also": (("C++",), 4.5)}, [("fast", 0.8, False), ("C++", 4, True)]),
        ({"target": 1.3, "amount": 1}, [("fast", 1.25, False)]),
        ({"target": 0, "unit": "ms", "is_difference": True}, [("fast", -1000, True)]),
    ],
)
def test_the_verdict_is_against_the_best_peers_median(options, verdicts):
    samples = {"dynacuda": [4, 4, 90], "slow": [0.5, 8, 8], "fast": [5, 5, 5], "C++": [1, 1, 1]}
    row = Row("Work", dict.fromkeys(samples), Job, Schedule(1, 3), **options)
    found = judge(row, samples)["verdicts"]
    assert [(each["against"], round(each["value"], 6), each["is_met"]) for each in found] == verdicts


def test_there_is_no_verdict_without_every_peer():
    row = Row("Work", dict.fromkeys(["dynacuda", "slow", "fast"]), Job, Schedule(1, 1), 0.85)
    assert judge(row, {"dynacuda": [1], "slow": [9]})["verdicts"] == []


def test_the_docs_show_the_recorded_run():
    results = json.loads((DOCS / "performance.json").read_text(encoding="utf-8"))
    assert table.markdown(results) in (DOCS / "performance.md").read_text(encoding="utf-8")


def test_publishing_replaces_only_the_results(tmp_path):
    pytest.importorskip("matplotlib")
    from benchmarks.publish import publish

    page = Path(shutil.copy(DOCS / "performance.md", tmp_path))
    published = page.read_text(encoding="utf-8")
    page.write_text(published.replace("| Launch, 4 arguments |", "| Stale |", 1), encoding="utf-8")
    publish(DOCS / "performance.json", tmp_path)
    assert page.read_text(encoding="utf-8") == published
    assert "Launch, 4 arguments" in (tmp_path / "performance.svg").read_text(encoding="utf-8")


@pytest.mark.stand_in
def test_the_overhead_mode_needs_no_gpu(python):
    code = "import sys; from benchmarks.__main__ import main; sys.argv[1:] = ['--overhead']; sys.exit(main())"
    result = python(code, env={"DYNACUDA_DRIVER_PATH": None})
    assert result.returncode == 0, result.stderr
    assert [line.split()[0] for line in result.stdout.splitlines()[:3]] == ["Launch,", "Launch,", "Bound"]
    assert result.stdout.count("x fast launch") == 2 and result.stdout.count("x with few") == 2


@pytest.mark.stand_in
def test_the_crowd_of_arrays_is_alive_while_a_batch_runs(python):
    result = python("""
        import gc, dynacuda as dc
        from benchmarks import growth

        with growth.among_arrays(500, "allocate").setting():
            print(sum(type(each) is dc.Array for each in gc.get_objects()))
    """)
    assert int(result.stdout) >= 500, result.stderr
