import copy
import json
from dataclasses import make_dataclass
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
        ({"reference": {1: np.zeros(100, "i4,i4")}}, TypeError, "has the dtype"),
        ({"reference": np.zeros(100)}, TypeError, "reference is a dict such as .* ndarray"),
        ({"space": [1, 2]}, TypeError, "space is a dict"),
        ({"macros": ["PAUSE"]}, TypeError, "macros is a dict"),
        ({"tolerance": -1}, ValueError, "tolerance must be at least 0"),
        ({"tolerance": float("nan")}, ValueError, "tolerance must be at least 0"),
        ({"tolerance": "1e-3"}, TypeError, "tolerance is a number"),
    ],
)
def test_a_mistake_is_explained(stream, options, kind, words):
    with pytest.raises(kind, match=words):
        tune(stream, progress=False, **options)


@pytest.mark.any_driver
def test_pairs_serve_as_a_dict_and_no_tolerance_is_needed_without_a_reference(stream):
    tuned, *_ = tune(stream, progress=False, space=[("STEP", [1])], reference=[], tolerance=None)
    assert tuned.config["STEP"] == 1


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


PUT = "__global__ void put(int *x) { *x = 1; }"


def tune_put(stream, launch, space, size=4, **options):
    x = stream.zeros(size, "int32")
    return dc.autotune(PUT, "put", (x,), launch, space=space, **{"cache": False, **options})


@pytest.mark.any_driver
@pytest.mark.parametrize("option", ["grid", "total_threads"])
def test_a_candidate_that_launches_nothing_is_skipped(stream, timed, option):
    def launch(config):
        return {option: (1, 64 // config["block"]), "stream": stream}

    tuned = tune_put(stream, launch, {"block": [64, 128]})
    assert tuned.config == {"block": 64} and "launches nothing" in tuned.trials[1][1]
    with pytest.raises(ValueError, match="launches nothing"):
        tune_put(stream, launch, {"block": [128]})


@pytest.mark.stand_in
def test_an_empty_problem_has_a_winner_that_is_not_remembered(stream):
    for _ in range(2):
        tuned = tune_put(stream, {"total_threads": 0}, {"block": [32, 64]}, size=0, cache=True)
        assert tuned.config == {"block": 32} and tuned.trials


@pytest.mark.stand_in
@pytest.mark.parametrize("launch", [{"grid": 1, "block": 128}, lambda config: {"grid": 1, "block": 128}])
def test_a_block_that_the_launch_overrides_is_timed_once_and_told_truly(stream, timed, launch):
    options = {"cache": True, "key": ("overridden", callable(launch))}
    with pytest.warns(RuntimeWarning, match="nothing uses 'block'"):
        tuned = tune_put(stream, launch, {"block": [32, 64]}, **options)
    assert [config for config, _ in tuned.trials] == [tuned.config] == [{"block": 128}] and len(timed) == 1
    assert tune_put(stream, launch, {"block": [32, 64]}, **options).config == {"block": 128}
    assert len(tune_put(stream, {"grid": 1}, {"block": [32, 64]}, **options).trials) == 2


@pytest.mark.stand_in
def test_an_entry_that_nothing_uses_is_not_tuned(stream, timed):
    space = {"TILE": [8, 16], "block": [32, 64], "note": ["only one"]}
    with pytest.warns(RuntimeWarning, match="nothing uses 'TILE' in space.*macros") as caught:
        tuned = tune_put(stream, {"grid": 1}, space)
    assert tuned.config == {"TILE": 8, "block": 64, "note": "only one"} and len(timed) == 2
    assert caught[0].filename == __file__


@pytest.mark.stand_in
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "read",
    [
        lambda config: config["block"],
        lambda config: config.get("block"),
        lambda config: config.pop("block"),
        lambda config: (lambda block: block)(**config),
        lambda config: dict(config)["block"],
        lambda config: config.copy()["block"],
        lambda config: copy.deepcopy(config)["block"],
        lambda config: ({} | config)["block"],
        lambda config: max(config.values()),
        lambda config: json.loads(json.dumps(config))["block"],
        lambda config: int("{block}".format_map(config)),
        lambda config: 8 if config == {"block": 8} else 16,
        lambda config: 8 if "8" in f"{config}" else 16,
    ],
)
def test_a_function_may_read_an_entry_in_any_way(stream, timed, read):
    tuned = tune_put(stream, lambda config: {"grid": 1, "block": (read(config), 2)}, {"block": [8, 16]})
    assert (tuned.config, tuned.options["block"], len(timed)) == ({"block": 16}, (16, 2), 2)


@pytest.mark.stand_in
@pytest.mark.filterwarnings("error")
def test_an_entry_may_serve_only_the_arguments(stream, timed):
    x = stream.zeros(4, "int32")
    arguments = lambda config: (x[config["at"] :],)  # noqa: E731
    tuned = dc.autotune(PUT, "put", arguments, {"grid": 1, "block": 1}, space={"at": [0, 1]}, cache=False)
    assert tuned.config == {"at": 1}


@pytest.mark.stand_in
@pytest.mark.parametrize("how", ["bare", "nested", "dataclass", "records", "gpu"])
def test_keys_that_differ_deep_in_an_array_share_no_winner(stream, timed, how):
    wrap = {
        "bare": lambda array: array,
        "nested": lambda array: ("rows", {"lengths": [array]}),
        "dataclass": make_dataclass("Problem", ["lengths"]),
        "records": lambda array: array.view("i4,i4"),
        "gpu": lambda array: stream.to_device(array[1:]),
    }[how]

    def is_tuned(middle):
        array = np.zeros(5000, "int64")
        array[2500] = middle
        return bool(tune_put(stream, {"grid": 1}, {"block": [32]}, key=wrap(array), cache=True).trials)

    assert [is_tuned(1), is_tuned(2), is_tuned(1)] == [True, True, False]


@pytest.mark.stand_in
def test_arguments_and_launches_of_the_wrong_kind_are_explained(stream):
    x, one = stream.zeros(4, "int32"), {"grid": 1, "block": 1}
    for arguments in (x, lambda config: x):
        with pytest.raises(TypeError, match=r"arguments is a tuple such as \(x,\).* Array"):
            dc.autotune(PUT, "put", arguments, one)
    for launch in ((1, 1), lambda config: None):
        with pytest.raises(TypeError, match="launch is a dict"):
            dc.autotune(PUT, "put", (x,), launch)
    with pytest.raises(ValueError, match="takes a list of arrays"):
        dc.autotune(PUT, "put", (x,), {**one, "writes": x}, cache=False)
