"""Comparing two checkouts. Nothing here depends on how long anything takes."""

import shutil

import pytest

from benchmarks import against
from benchmarks.rows import GROUPS, Row
from benchmarks.trial import Job, Schedule

ROUND_TRIP = "4 KiB to the device and back"


@pytest.mark.parametrize(
    ("ours", "options", "expected"),
    [
        ([2e-6, 2e-6, 2e-6], {}, "| Work | µs | 2.00 | 1.00 | 2.00 ±0.00 | **worse** |"),
        ([0.8e-6, 1.1e-6, 1.6e-6], {}, "| Work | µs | 1.10 | 1.00 | 1.10 ±0.20 | same |"),
        ([5e-7] * 3, {"unit": "GB/s", "amount": 1e-6}, "| Work | GB/s | 2.00 | 1.00 | 0.50 ±0.00 | better |"),
    ],
)
def test_a_row_differs_only_beyond_its_spread(ours, options, expected):
    assert against.line(Row("Work", {}, Job, Schedule(1, 3), 1, **options), ours, [1e-6] * 3) == expected


def test_a_worker_can_tell_every_row_from_the_others():
    for rows in GROUPS.values():
        assert len({(row.title, row.nbytes) for row in rows()}) == len(rows())


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """Compares the named rows with a copy of the package, to which `change` is added."""
    monkeypatch.setattr(against, "PAIRS", 1)
    shutil.copytree(against.ROOT / "dynacuda", tmp_path / "other" / "dynacuda")

    def run(change, *titles):
        with open(tmp_path / "other" / "dynacuda" / "__init__.py", "a", encoding="utf-8") as file:
            file.write(change)
        groups = {name: [row for row in rows() if row.title in titles] for name, rows in GROUPS.items()}
        return list(against.compare(tmp_path / "other", groups, tmp_path))[2:]

    return run


@pytest.mark.stand_in
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("from . import Array\nArray.copy_from = lambda *_: None", "ValueError: the result is wrong"),
        ("import os\nfrom . import Array\nArray.copy_from = lambda *_: os._exit(7)", "exit status 7"),
    ],
)
def test_a_row_that_fails_names_its_checkout_and_the_next_row_runs(compare, tmp_path, change, reason):
    failed, following = compare(change, ROUND_TRIP, "Raw call")
    assert f"**failed** in {tmp_path / 'other'}: {reason}" in failed
    assert following.startswith("| Raw call | µs |") and "±" in following


@pytest.mark.stand_in
def test_a_new_process_imports_the_checkout_that_is_being_timed(compare, tmp_path):
    (line,) = compare("import sys\nif len(sys.argv) == 1:\n    __all__.clear()", "Import")
    assert f"**failed** in {tmp_path / 'other'}: ValueError: the result is wrong" in line


def test_a_folder_that_is_no_checkout_is_refused(python, tmp_path):
    arguments = ["--against", str(tmp_path)]
    result = python(f"import sys; from benchmarks.__main__ import main; sys.argv[1:] = {arguments}; main()")
    assert result.returncode == 2 and "is no checkout of dynacuda" in result.stderr
