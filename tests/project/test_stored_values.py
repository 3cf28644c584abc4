"""Public values pickle under public names, and what an earlier release stored still opens."""

import pickle
import re
from pathlib import Path

import pytest

import dynacuda as dc
from dynacuda.safe import memory, profile
from dynacuda.sys import OUT, Parameter, Version, driver

STORED = Path(__file__).with_name("stored") / "values-2814525.pickle"
OUT_AND_RECORDING = STORED.with_name("out-and-recording-2814525.pickle")
pytestmark = pytest.mark.any_driver


def test_values_pickled_by_release_2814525_open_whole():
    values = pickle.loads(STORED.read_bytes())
    assert values["device"] is dc.Device(0)
    for name, expected in {
        "memory_info": dc.MemoryInfo(3, 8),
        "version": Version(12, 4),
        "statistics": memory.Statistics(1, 2, 3),
        "activity": profile.Activity("kernel", "k", 5, 7, 0, 13, 0, (2, 1, 1), (32, 1, 1)),
    }.items():
        assert (type(values[name]), values[name]) == (type(expected), expected)
    config, signature, parameter = values["config"], values["signature"], values["c_parameter"]
    assert (type(config), config.versions, config.fallback) == (dc.Config, {"cudnn": "9"}, "latest")
    assert "versions.cudnn='9'" in repr(config)
    assert signature == dc.compile("__global__ void k(const float *x, int n) {}", arch="sm_90")["k"].signature
    assert (type(parameter), parameter.name, parameter.type) == (Parameter, "Flags", "unsigned int")
    assert (type(values["error"]), values["error"].code) == (dc.CudaError, 700)


def test_out_and_a_recording_pickled_by_release_2814525_open_whole():
    values = pickle.loads(OUT_AND_RECORDING.read_bytes())
    assert len(dc.devices()) == driver.checked.cuDeviceGetCount(values["out"])
    assert pickle.loads(pickle.dumps(values["out"])) is OUT
    assert (type(values["out_list"]), repr(values["out_list"])) == (type(OUT), "OUT(4)")
    recording = values["recording"]
    assert type(recording) is profile.Recording
    assert recording.activities == (profile.Activity("kernel", "k", 5, 7, 0, 13, 0, (2, 1, 1), (32, 1, 1)),)
    assert "2 records" in recording.summary()


@pytest.mark.parametrize(("path", "count"), [(STORED, 9), (OUT_AND_RECORDING, 3)])
def test_they_open_in_a_process_that_has_imported_nothing(python, path, count):
    result = python(f"import pickle; print(len(pickle.load(open({str(path)!r}, 'rb'))))")
    assert result.stdout.split() == [str(count)], result.stderr


def test_new_pickles_name_no_private_module():
    again = pickle.dumps([pickle.loads(path.read_bytes()) for path in (STORED, OUT_AND_RECORDING)], 2)
    modules = set(re.findall(rb"c(dynacuda[\w.]*)\n", again))
    assert modules == {b"dynacuda", b"dynacuda.sys", b"dynacuda.safe.memory", b"dynacuda.safe.profile"}
