from pathlib import Path

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe._tuning import _autotune

SOURCE = """
template <int STEP> __global__ void add(const int *x, int *y, int n) {
    static_assert(STEP != 3, "no three");
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    for (long long start = clock64(); clock64() - start < PAUSE;) {}
    if (i < n) y[i] += x[i] * STEP;
}"""


def tune(stream, **options):
    x, y = stream.to_device(np.arange(100, dtype="int32")), stream.to_device(np.ones(100, "int32"))
    options = {
        "space": {"STEP": [1, 2, 3], "block": [32, 2048]},
        "macros": {"PAUSE": [4000000, 0]},
        **options,
    }
    return dc.autotune(SOURCE, "add<{STEP}>", (x, y, 100), {"total_threads": 100}, **options), x, y


@pytest.mark.gpu
def test_the_fastest_right_candidate_wins_and_the_arrays_are_restored(stream, capsys):
    tuned, x, y = tune(stream, reference={"y": 1 + 2 * np.arange(100)}, cache=False)
    assert tuned.config == {"STEP": 2, "block": 32, "PAUSE": 0}
    assert y.to_numpy().tolist() == [1] * 100
    tuned.kernel(x, y, 100, **tuned.options)
    assert y[99].item() == 199
    printed = capsys.readouterr().err
    for words in ("[12/12]", "wrong result: y[1] is 2, not 3", "no three", "2048 threads"):
        assert words in printed


@pytest.fixture
def timed(monkeypatch):
    """The test driver has no clock worth comparing, so later trials count as faster."""
    trials = []

    def measure(call, stream, reset):
        call()
        trials.append(call)
        return dc.Timing(1 / len(trials), 0, ())

    monkeypatch.setattr(_autotune, "measure", measure)
    return trials


@pytest.mark.stand_in
def test_failing_candidates_are_skipped_and_the_winner_is_remembered_for_its_key(stream, timed):
    tuned, _, _ = tune(stream, key="remembered", progress=False)
    assert tuned.config == {"STEP": 2, "block": 32, "PAUSE": 0}
    assert tuned.options == {"block": 32, "total_threads": 100}
    assert [isinstance(outcome, dc.Timing) for _, outcome in tuned.trials].count(True) == len(timed) == 4
    again, _, _ = tune(stream, key="remembered")
    assert (again.config, again.trials, len(timed)) == (tuned.config, (), 4)
    assert tune(stream, key="another", progress=False)[0].trials


@pytest.mark.stand_in
def test_an_interrupted_search_restores_the_arrays(stream, monkeypatch):
    y = stream.zeros(100, "int32")

    def measure(call, stream, reset):
        y.fill(5)
        raise KeyboardInterrupt

    monkeypatch.setattr(_autotune, "measure", measure)
    with pytest.raises(KeyboardInterrupt):
        dc.autotune(SOURCE, "add<1>", (y, y, 100), {"total_threads": 100}, macros={"PAUSE": [0]}, cache=False)
    assert not y.to_numpy().any()


@pytest.mark.any_driver
@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"space": {"STEP": [3]}}, ValueError, "none of the 2 candidates(.|\n)*no three"),
        ({"space": {"TILE": [1]}}, ValueError, "the field 'STEP'"),
        ({"space": {"STEP": 1}}, TypeError, "a list of values"),
        ({"space": {"STEP": [1], "PAUSE": [1]}}, ValueError, "both in space and in macros"),
        ({"space": {"STEP": range(10**6)}}, ValueError, "at most 10,000"),
        ({"macros": {"A B": [1]}}, ValueError, "no name for a macro"),
        ({"reference": {"z": 0}}, ValueError, "names no array"),
        ({"reference": {1: np.zeros(3)}}, ValueError, r"the shape \(3,\)"),
    ],
)
def test_a_mistake_is_explained(stream, options, kind, words):
    with pytest.raises(kind, match=words):
        tune(stream, progress=False, **options)


@pytest.mark.gpu
def test_a_second_process_reuses_the_matrix_examples_tuning(python, tmp_path):
    script = Path(__file__).parents[3] / "examples/matrix/tune.py"
    code = f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
    first, second = (python(code, env={"DYNACUDA_CACHE_DIR": tmp_path}) for _ in range(2))
    assert first.returncode == second.returncode == 0, first.stderr + second.stderr
    assert "[4/4]" in first.stderr and "wrong" not in first.stderr and not second.stderr
    assert first.stdout.split("\n")[0] == second.stdout.split("\n")[0]


@pytest.mark.stand_in
def test_a_winner_is_not_reused_by_a_search_that_checks_or_runs_otherwise(stream, timed):
    one = {"space": {"STEP": [1], "block": [32]}, "macros": {"PAUSE": [0]}, "progress": False, "key": "plain"}
    tune(stream, **one)
    assert not tune(stream, **one)[0].trials
    with pytest.raises(ValueError, match="wrong result"):
        tune(stream, reference={"y": np.full(100, -1)}, **one)


def test_the_default_key_has_the_integers_of_a_struct():
    assert _autotune._default_key([{"n": 10, "size": (1, 2)}]) != _autotune._default_key(
        [{"n": 10, "size": (1, 3)}]
    )


@pytest.mark.gpu
@pytest.mark.parametrize("counter", ["count", "&variable"])
def test_each_run_of_a_kernel_that_appends_starts_afresh(stream, counter):
    source = f"""__device__ int variable;
    __global__ void append(int *out, int *count) {{ out[atomicAdd({counter}, 1)] = 1; }}"""
    room, count = stream.zeros(1 << 16, "int32"), stream.zeros(1, "int32")
    tuned = dc.autotune(
        source, "append", (room[:64], count), {"total_threads": 64}, space={"block": [32, 64]}, cache=False
    )
    assert not room.to_numpy().any() and count.item() == 0
    tuned.kernel(room[:64], count, **tuned.options)
    assert np.flatnonzero(room.to_numpy()).tolist() == list(range(64))


OVERRUN = "__global__ void put(int *x) { x[AT] = 1; }"


@pytest.mark.gpu
def test_debug_mode_skips_a_candidate_that_misses(stream):
    arguments = OVERRUN, "put", (stream.zeros(4, "int32"),), {"grid": 1, "block": 1}
    tuned = dc.autotune(*arguments, macros={"AT": [4, 3]}, debug=True, key="modes")
    assert tuned.config == {"AT": 3} and "BoundsError" in tuned.trials[0][1]
    assert dc.autotune(*arguments, macros={"AT": [2]}, debug=True, key="modes").trials
    assert dc.autotune(*arguments, macros={"AT": [2]}, debug=False, key="modes").trials


@pytest.mark.gpu
def test_a_fault_names_the_candidate(python):
    result = python(f"""
import dynacuda as dc
x = dc.Device(0).create_stream().zeros(4, "int32")
try:
    dc.autotune({OVERRUN!r}, "put", (x,), dict(grid=1, block=1), macros=dict(AT=[0, 1 << 40]), debug=False)
except dc.CudaError as error:
    print(error.__notes__)
""")
    assert f"autotune was trying AT={1 << 40}" in result.stdout, result.stderr
