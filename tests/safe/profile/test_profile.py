"""Ranges, records and reports, without a GPU."""

import ctypes
import io
import itertools
import json
import os
import signal
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dynacuda as dc
from dynacuda.safe import profile
from dynacuda.safe.profile import Activity
from dynacuda.safe.profile import _collector as collector
from dynacuda.safe.profile import _report as report
from dynacuda.sys import OUT, declarations, versions
from tests import wheels
from tests.safe.core import interrupts
from tests.stand_ins import StandIn

SOURCE = Path(__file__).with_name("tools.c")
NVTX_WHEELS = ["nvidia-nvtx-cu12==12.4.127", "nvidia-nvtx==13.0.85"]
ANNOTATED = """
    from dynacuda.safe import profile

    @profile.range("%s \\0 \\ud800")
    def work():
        profile.mark("half")
        raise KeyError

    try:
        work()
    except KeyError:
        pass
"""


@pytest.fixture
def cupti(request, fake, tmp_path, monkeypatch):
    stand_in = StandIn("cupti", SOURCE, tmp_path, f"-DVERSION={getattr(request, 'param', 130000)}")
    stand_in.set("ticks_per_ns", 1)
    monkeypatch.setattr(collector, "cupti", stand_in.library)
    collector._tables.cache_clear()
    yield stand_in
    collector._tables.cache_clear()
    assert stand_in.get("enabled") == 0


def deliver(cupti, kind, record_type, ticks, **fields):
    library, index = cupti.library, cupti.get("count")
    record = library.cast(
        f"{record_type} *", ctypes.addressof(ctypes.c_char.in_dll(cupti.dll, "records")) + 512 * index
    )
    now = library.checked.cuptiGetTimestamp(OUT)
    fields |= {
        "kind": getattr(library, f"CUPTI_ACTIVITY_KIND_{kind}"),
        "start": now,
        "end": ticks and now + ticks,
    }
    for name, value in fields.items():
        setattr(record, name, value)
    cupti.set("count", index + 1)


def test_with_no_listener_no_library_is_loaded(python):
    check = "from dynacuda.sys import driver, nvtx; assert repr([driver, nvtx]).count('not loaded') == 2"
    result = python(f"{ANNOTATED}\n    {check}", env={"NVTX_INJECTION64_PATH": None})
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    "wheel",
    [None, *(pytest.param(name, marks=pytest.mark.downloads) for name in NVTX_WHEELS)],
)
def test_a_tool_gets_ranges_and_marks_as_text(wheel, python, tmp_path):
    path = StandIn("nvtx", SOURCE, tmp_path, "-DVERSION=0").path
    library = {"DYNACUDA_CUDA_ROOT": wheels.install(wheel)} if wheel else {"DYNACUDA_NVTX_PATH": path}
    result = python(ANNOTATED, env={"NVTX_INJECTION64_PATH": path, **library})
    assert result.stdout.splitlines() == [r"push %s \0 \ud800", "mark half", "pop"], result.stderr


def test_a_tool_without_nvtx_gets_one_warning(python, tmp_path):
    result = python(ANNOTATED, env={"NVTX_INJECTION64_PATH": "tool", "DYNACUDA_NVTX_PATH": tmp_path / "none"})
    assert (result.returncode, result.stderr.count("will see no ranges")) == (0, 1)


@pytest.mark.parametrize("call", [profile.range, profile.mark])
def test_a_name_must_be_text_even_when_nothing_listens(call):
    with pytest.raises(TypeError, match="a name is a str"):
        call(print)


@pytest.mark.parametrize(
    ("release", "kernel", "copy"),
    [("11.7", 7, 5), ("11.8", 8, 5), ("12.0", 9, 5), ("12.8", 9, 6), ("13.0", 10, 6), ("13.4", 13, 7)],
)
def test_each_release_is_read_by_its_own_records(release, kernel, copy):
    api = declarations("cupti", release)
    assert collector.record_type(api, "Kernel") == f"CUpti_ActivityKernel{kernel}"
    assert collector.record_type(api, "Memcpy") == f"CUpti_ActivityMemcpy{copy}"


@pytest.mark.parametrize(("family", "fields"), collector.FAMILIES.values())
def test_the_fields_read_never_move_so_a_guessed_release_does_no_harm(family, fields):
    apis = [declarations("cupti", str(release)) for release in versions("cupti")]
    offsets = {
        tuple(api.offsetof(collector.record_type(api, family), name) for name in fields) for api in apis
    }
    assert len(offsets) == 1


@pytest.mark.parametrize(
    ("cupti", "kernel", "ticks_per_ns"), [(22, 9, 1), (130000, 10, 1), (130500, 13, 3)], indirect=["cupti"]
)
def test_records_become_a_table_and_a_trace(cupti, kernel, ticks_per_ns, tmp_path, capsys):
    cupti.set("ticks_per_ns", ticks_per_ns)
    cupti.set("dropped", 2)
    name = cupti.library.new("char[]", b"_Z5clearIfEvPT_")
    shape = {f"{what}{axis}": n for what in ("grid", "block") for n, axis in enumerate("XYZ", 2)}
    with profile.record(trace=tmp_path / "trace.json") as recording:
        with profile.range("step"):
            deliver(
                cupti,
                "CONCURRENT_KERNEL",
                f"CUpti_ActivityKernel{kernel}",
                3000 * ticks_per_ns,
                name=name,
                **shape,
            )
            deliver(cupti, "MEMCPY", "CUpti_ActivityMemcpy5", 1000 * ticks_per_ns, copyKind=2, bytes=5000)
            deliver(cupti, "MEMSET", "CUpti_ActivityMemset4", 0)
            deliver(cupti, "DRIVER", "CUpti_ActivityAPI", 5)
            time.sleep(0.05)
        profile.mark("end")
        with pytest.raises(dc.Error, match="after its `with` block"):
            recording.summary()
    assert [item.name for item in recording.activities] == [
        "step",
        "clear<float>(float*)",
        "copy device to host",
        "end",
    ]
    launch, copy = recording.activities[1:3]
    assert (launch.duration_ns, copy.duration_ns) == pytest.approx((3000, 1000), rel=0.01)
    assert (launch.grid, launch.block, copy.nbytes) == ((2, 3, 4), (2, 3, 4), 5000)
    table = capsys.readouterr().out.splitlines()
    assert table[2].split() == ["25.0", "0.001", "1", "1.0", "5.0", "copy", "device", "to", "host"]
    assert table[-1].startswith("3 records were lost")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["ph"] for event in events if event["ph"] != "M"] == ["X", "X", "X", "i"]


def test_ranges_may_recurse_and_straddle_the_recording(cupti):
    @profile.range("deep")
    def descend(depth):
        return depth and descend(depth - 1)

    early, late = profile.range("early"), profile.range("late")
    early.__enter__()
    with profile.record(summary=False) as recording:
        early.__exit__(None, None, None)
        descend(2)
        late.__enter__()
    late.__exit__(None, None, None)
    assert [item.name for item in recording.activities] == ["deep"] * 3
    assert "No GPU work" in recording.summary()


def test_a_failed_recording_leaves_room_for_the_next(cupti, tmp_path, capsys):
    with pytest.raises(FileNotFoundError), profile.record(trace=tmp_path / "none" / "trace.json"):
        pytest.fail("the block ran")
    with pytest.raises(dc.Error, match="already in progress"), profile.record() as outer, profile.record():
        pytest.fail("the block ran")
    assert (outer.activities, capsys.readouterr().out) == ((), "")
    cupti.set("refusal", 39)
    with pytest.raises(dc.Error, match="another profiler"), profile.record():
        pytest.fail("the block ran")
    cupti.set("refusal", 0)
    with profile.record():
        pass


@pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="Windows has no such signal")
@pytest.mark.filterwarnings("error")
def test_an_interrupt_at_any_point_arrives_and_leaves_room_for_the_next(cupti, stream, monkeypatch):
    read, freed = collector.Collector.read, []

    def read_unless_freed(self, buffer, size):
        if int(cupti.library.cast("uintptr_t", buffer)) in collector._buffers:
            return read(self, buffer, size)
        freed.append(buffer)
        return []

    monkeypatch.setattr(collector.Collector, "read", read_unless_freed)

    def record():
        with profile.record(summary=False) as recording:
            if cupti.get("count") == 0:
                deliver(cupti, "MEMSET", "CUpti_ActivityMemset4", 5, bytes=8)
        return recording

    record()
    for point in interrupts.interrupt_each_point(record, os.path.dirname(profile.__file__)):
        assert not (cupti.get("enabled") or collector._buffers), f"at point {point}"
        assert not freed, f"a freed buffer was read at point {point}"
        assert [item.kind for item in record().activities] == ["fill"]
        stream.synchronize()


def trace_of(activities):
    file = io.StringIO()
    report.write_trace(activities, file)
    return [event for event in json.loads(file.getvalue())["traceEvents"] if event["ph"] != "M"]


@given(st.text() | st.sampled_from(['"}]', "\x1b[2J", "a\nb", "{0} %s", "x" * 999]))
def test_names_stay_text(name):
    activities = [Activity("kernel", name, 0, 5, 0, 7)]
    assert [event["name"] for event in trace_of(activities)] == [name]
    _, row = report.summary(activities, 0).split("\n")
    assert row.isprintable() and len(row) < 130


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.sampled_from([None, 0]))))
def test_events_on_one_track_never_overlap_partly(spans):
    spans.sort(key=lambda span: (span[0], -span[1]))
    events = trace_of(
        [Activity("range", "", 1000 * start, 1000 * length, gpu, 7) for start, length, gpu in spans]
    )
    assert len(events) == len(spans)
    for first, second in itertools.combinations(events, 2):
        if first["tid"] == second["tid"]:
            assert not second["ts"] < first["ts"] + first["dur"] < second["ts"] + second["dur"]
