"""The plugin, in suites of its users."""

import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import dynacuda as dc
from dynacuda import testing

ROOT = Path(__file__).parents[2]
SUITE = """
import subprocess, sys
import pytest
import dynacuda as dc
from dynacuda.compat import driver
from dynacuda.testing import TestDriver

SOURCE = "struct P { int a; }; __global__ void copy(const float *x, float *y, P p) {}"
kept = []

def race():
    a, b = (dc.Device(0).create_stream() for _ in range(2))
    x = a.zeros(4, "float32")
    driver.cuMemsetD8Async(x.ptr, 0, 4, b.handle)
    b.synchronize()

@pytest.fixture
def racing_afterwards():
    yield
    race()

def test_a_race():
    race()

def test_a_race_in_a_fixture(racing_afterwards):
    pass

def test_a_race_that_is_taken(test_driver):
    race()
    assert "race: the write" in test_driver.take_violations()[-1]

def test_two_readers(test_driver):
    copy = dc.compile(SOURCE)["copy"]
    a, b = (dc.Device(0).create_stream() for _ in range(2))
    x, y, z = a.zeros(4, "float32"), a.empty(4, "float32"), b.empty(4, "float32")
    a.synchronize()
    copy(x, y, bytes(4), grid=1, block=4, stream=a)
    copy(x, z, b"abcd", grid=1, block=4, stream=b)
    assert [each.arguments for each in test_driver.launches()][1] == (x.ptr, z.ptr, b"abcd")

def test_records_start_empty(test_driver):
    assert not test_driver.launches() and not test_driver.calls()

def test_a_leak(test_driver):
    stream = dc.Device(0).create_stream()
    with test_driver.no_leaks():
        kept.append(stream.empty(1 << 20, "uint8"))

def test_no_leak(test_driver):
    with test_driver.no_leaks():
        stream = dc.Device(1).create_stream()
        x = stream.to_device(bytearray(1 << 23))
        with stream.capture() as graph:
            x.fill(1)
        graph.launch()
        x.to_numpy()
        del stream, x, graph

def test_failing_ends_with_its_block(test_driver):
    with test_driver.failing("cuMemGetInfo"):
        for _ in range(2):
            assert driver.cuMemGetInfo()[0].name == "CUDA_ERROR_UNKNOWN"
    assert dc.Device(0).memory_info().total

def test_failing_blocks_nest(test_driver):
    with test_driver.failing("cuMemGetInfo_v2", "CUDA_ERROR_OUT_OF_MEMORY"):
        with test_driver.failing("cuDeviceGetCount"):
            assert (driver.cuMemGetInfo()[0], driver.cuDeviceGetCount()[0]) == (2, 999)
        assert (driver.cuMemGetInfo()[0], driver.cuDeviceGetCount()[0]) == (2, 0)
    with pytest.raises(ValueError, match="name of a driver error"), test_driver.failing("cuInit", 2):
        pass

def test_failing_what_nobody_calls(test_driver):
    with test_driver.failing("cuMisspelt"):
        pass

def test_polling(test_driver):
    stream = dc.Device(0).create_stream()
    x = stream.zeros(4, "float32")
    assert driver.cuStreamQuery(stream.handle)[0].name == "CUDA_ERROR_NOT_READY"
    test_driver.finish()
    assert driver.cuStreamQuery(stream.handle) == (0,)

def test_a_subprocess():
    subprocess.run([sys.executable, "-c", "import dynacuda; assert len(dynacuda.devices()) == 2"], check=True)

@pytest.mark.gpu
def test_on_a_gpu():
    assert False
"""


@pytest.fixture
def run(request):
    """Runs pytest in a folder, as on a machine that has no driver unless this run uses a real one."""

    def run(folder, *options, **variables):
        env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        if "fake" in request.fixturenames:  # Compiling it once more would take seconds.
            env["TEST_DRIVER_LIBRARY"] = env.pop("DYNACUDA_DRIVER_PATH")
        env |= {"PYTHONPATH": os.pathsep.join([str(ROOT), env.get("PYTHONPATH", "")]), **variables}
        plain = ["-p", "no:cacheprovider", "-p", "no:hypothesispytest", "-v", "-rs", "--tb=short"]
        command = [sys.executable, "-m", "pytest", *plain, *options]
        result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        return result.stdout + result.stderr

    return run


def outcomes(output):
    return dict(re.findall(r"::test_(\w+) ([A-Z]+)", output))


def test_a_suite_fails_for_races_and_leaks_and_for_nothing_else(run, fake, tmp_path):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["dynacuda.testing"]')
    (tmp_path / "test_it.py").write_text(SUITE)
    output = run(tmp_path, "-W", "error", "--strict-markers")
    found = outcomes(output)
    assert len(found) == 13, output
    assert {name: outcome for name, outcome in found.items() if outcome != "PASSED"} == {
        "a_race": "FAILED",
        "a_race_in_a_fixture": "ERROR",
        "a_leak": "FAILED",
        "failing_what_nobody_calls": "FAILED",
        "on_a_gpu": "SKIPPED",
    }, output
    for words in (
        "dynacuda: the test driver",
        "saw misuse",
        "allocations +1, bytes +1048576",
        "called cuMisspelt",
    ):
        assert words in output


def test_a_suite_that_does_not_ask_is_left_alone(run, fake, tmp_path):
    (tmp_path / "test_it.py").write_text("""
import os, dynacuda.testing
def test_alone(pytestconfig):
    assert "DYNACUDA_DRIVER_PATH" not in os.environ and not hasattr(pytestconfig.option, "require_gpu")
""")
    assert outcomes(run(tmp_path)) == {"alone": "PASSED"}
    assert "pytest11" not in (ROOT / "pyproject.toml").read_text(encoding="utf-8")


def test_a_driver_that_was_chosen_earlier_is_reported(run, fake, tmp_path):
    (tmp_path / "conftest.py").write_text('import dynacuda; dynacuda.configure(paths={"driver": "other.so"})')
    assert "other.so was chosen while" in run(tmp_path, "-p", "dynacuda.testing")


def test_a_conftest_may_start_cuda(run, fake, tmp_path):
    (tmp_path / "conftest.py").write_text("import dynacuda; assert 'Test' in dynacuda.Device(0).name")
    (tmp_path / "test_it.py").write_text("def test_a(test_driver): pass")
    assert outcomes(run(tmp_path, "-p", "dynacuda.testing")) == {"a": "PASSED"}


@pytest.mark.stand_in
def test_clearing_pytests_cache_spares_the_driver(run, tmp_path):
    (tmp_path / "test_it.py").write_text("import dynacuda\ndef test_a(test_driver): assert dynacuda.probe()")
    options = "-p", "cacheprovider", "-p", "dynacuda.testing", "--cache-clear"
    output = run(tmp_path, *options, DYNACUDA_DRIVER_PATH="", TEST_DRIVER_LIBRARY="")
    assert outcomes(output) == {"a": "PASSED"}, output


def test_launches_that_were_dropped_are_reported(fake, stream):
    kernel, records = dc.compile("__global__ void k(int i) {}")["k"], testing.TestDriver(fake)
    for i in range(4096):
        kernel(i, grid=1, block=1, stream=stream)
    with warnings.catch_warnings(action="error"):
        assert len(records.launches()) == 4096
    kernel(0, grid=1, block=1, stream=stream)
    with pytest.warns(UserWarning, match="Of 4,097 launches, only the last 4,096"):
        records.launches()


def test_requiring_a_gpu_fails_where_there_is_none(run, fake, tmp_path):
    output = run(
        tmp_path,
        "-p",
        "dynacuda.testing",
        "--require-gpu",
        DYNACUDA_DRIVER_PATH=fake.path,
        TEST_DRIVER_DEVICES="0",
    )
    assert "there is no usable GPU" in output


@pytest.mark.stand_in
def test_with_no_compiler_the_tests_that_need_the_driver_skip(run, tmp_path):
    (tmp_path / "test_it.py").write_text("def test_a(test_driver): pass\ndef test_b(): pass")
    output = run(tmp_path, "-p", "dynacuda.testing", PATH="", TEST_DRIVER_LIBRARY="")
    assert outcomes(output) == {"a": "SKIPPED", "b": "PASSED"} and "the test driver" in output


def test_the_matrix_examples_suite_passes_with_no_gpu(run, fake):
    output = run(ROOT / "examples" / "matrix")
    assert sorted(outcomes(output).values()) == ["PASSED"] * 4 + ["SKIPPED"], output


@pytest.mark.gpu
def test_the_matrix_examples_suite_passes_on_a_gpu(run):
    output = run(ROOT / "examples" / "matrix", "--require-gpu")
    assert list(outcomes(output).values()) == ["SKIPPED"] * 4 + ["PASSED"], output


def test_settings_are_undone_even_by_an_error(tmp_path):
    before = repr(dc.config())
    with testing.settings(cache_dir=tmp_path, versions={"cutensor": "2"}):
        with pytest.raises(KeyError), testing.settings(versions={"cutensor": "1.7"}):
            dc.configure(fallback="latest")
            raise KeyError
        now = dc.config()
        assert (now.cache_dir, now.versions["cutensor"], now.fallback) == (str(tmp_path), "2", "none")
    with pytest.raises(dc.ConfigError), testing.settings(fallback="sometimes"):
        pass
    assert repr(dc.config()) == before
