"""Recording with the real CUPTI."""

import json
import threading

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import profile
from tests.safe import kernels

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def _cupti():
    try:
        dc.sys.cupti.address("cuptiGetVersion")
    except dc.LibraryNotFoundError:
        pytest.skip("needs CUPTI")


def of_kind(recording, kind):
    return [item for item in recording.activities if item.kind == kind]


def record_a_slow_kernel(stream, **options):
    x = stream.zeros(256, "int32")
    kernels.add(x, x)
    with profile.record(**options) as recording, profile.range("step"):
        x.fill(0)
        x.copy_from(np.arange(256, dtype="int32"))
        kernels.add(x, x, pause=20_000)
        x.to_numpy()
    (kernel,), (step,) = of_kind(recording, "kernel"), of_kind(recording, "range")
    assert (kernel.name, kernel.grid, kernel.block, kernel.device) == ("slow_add", (4, 1, 1), (64, 1, 1), 0)
    slack = 1_000_000  # The GPU's clock and the host's are matched only roughly.
    assert 19_500_000 < kernel.duration_ns < step.duration_ns + slack
    assert step.start_ns - slack < kernel.start_ns < step.start_ns + step.duration_ns - 19_000_000
    return recording


def test_kernels_and_copies_are_recorded_printed_and_written(stream, tmp_path, capsys):
    recording = record_a_slow_kernel(stream, trace=tmp_path / "trace.json")
    moved = [(item.name, item.nbytes) for item in recording.activities if item.nbytes]
    assert moved == [("fill", 1024), ("copy host to device", 1024), ("copy device to host", 1024)]
    assert "slow_add" in capsys.readouterr().out
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sorted(event["cat"] for event in events if event["ph"] == "X") == [
        *("copy", "copy", "fill", "kernel", "range")
    ]


def test_every_launch_of_threads_and_graphs_is_counted(device, stream):
    x = stream.zeros(1, "int32")
    with stream.capture() as graph:
        kernels.store(x, 1)

    def launch():
        y = device.create_stream().zeros(1, "int32")
        for _ in range(5000):
            kernels.store(y, 1)

    with profile.record(summary=False) as recording:
        threads = [threading.Thread(target=launch) for _ in range(3)]
        for thread in threads:
            thread.start()
        for _ in range(10):
            graph.launch()
        for thread in threads:
            thread.join()
    assert len(of_kind(recording, "kernel")) == 15_010
    assert len({item.track for item in of_kind(recording, "kernel")}) == 4


def test_template_kernels_have_readable_names(stream):
    program = dc.compile(
        "template <class T> __global__ void clear(T *x) { *x = 0; }", instantiate=["clear<float>"]
    )
    with profile.record(summary=False) as recording:
        program["clear<float>"](stream.empty(1, "float32"), grid=1, block=1)
    assert [item.name for item in of_kind(recording, "kernel")] == ["clear<float>(float*)"]


def test_it_takes_turns_with_pytorchs_profiler(python):
    pytest.importorskip("torch")
    result = python("""
        import torch, dynacuda as dc
        from dynacuda.safe import profile
        from tests.safe.profile.test_recording import record_a_slow_kernel

        x = torch.ones(100, device="cuda")
        with profile.record() as recording:
            x += 1
        assert "elementwise" in recording.activities[0].name
        with torch.profiler.profile() as theirs:
            (x + 1).cpu()
        assert any("elementwise" in event.name for event in theirs.events())
        record_a_slow_kernel(dc.Device(0).create_stream())
    """)
    assert result.returncode == 0, result.stdout + result.stderr


def test_exit_during_a_recording_is_quiet(python):
    result = python("""
        import dynacuda as dc
        from dynacuda.safe import profile

        block = profile.record()
        block.__enter__()
        dc.Device(0).create_stream().zeros(10, "int32")
    """)
    assert (result.returncode, result.stderr) == (0, "")
