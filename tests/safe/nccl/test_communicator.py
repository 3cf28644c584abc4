"""Checks, ordering, lifetimes and timeouts, on the test driver and a stand-in for NCCL."""

import ctypes
import gc
import os
import pickle
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import nccl
from dynacuda.safe._core._process import process
from dynacuda.safe.nccl import CommunicationError, Communicator
from dynacuda.safe.nccl import _calls as calls
from dynacuda.safe.nccl import _communicator as communicators
from dynacuda.safe.nccl import _operations as launch
from dynacuda.safe.nccl import _reductions as reductions
from dynacuda.safe.nccl import _watchdog as watchdog
from dynacuda.sys import versions
from tests.safe.core import interrupts
from tests.stand_ins import StandIn

pytestmark = pytest.mark.stand_in
IN_PROGRESS, REMOTE_ERROR = 7, 6


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    built = {}

    def of_release(major, minor):
        if (major, minor) not in built:
            source, folder = Path(__file__).with_name("nccl.c"), tmp_path_factory.mktemp("nccl")
            built[major, minor] = StandIn("nccl", source, folder, f"-DVERSION={major}{minor:02}01")
        return built[major, minor]

    return of_release


@pytest.fixture
def library(request, build, fake, monkeypatch):
    stand_in = build(*getattr(request, "param", (2, 28)))
    stand_in.connect("declare", ctypes.cast(fake.library.fake_access, ctypes.c_void_p).value)
    for name in ("status", "operations", "created", "aborted", "destroyed"):
        stand_in.set(name, 0)
    for module in (communicators, calls, launch, reductions, watchdog):
        monkeypatch.setattr(module, "nccl", stand_in.library)
    monkeypatch.setattr(process, "failures", [])
    yield stand_in
    fake.finish()
    gc.collect()
    eventually(lambda: not watchdog._running)
    assert stand_in.get("created") == stand_in.get("aborted") + stand_in.get("destroyed")


@pytest.fixture
def comm(library, device):
    with join(device) as joined:
        yield joined


def join(device, **options):
    return Communicator.from_unique_id(nccl.unique_id(), device=device, **{"rank": 1, "size": 2, **options})


def eventually(condition):
    calls.wait_until(condition, 30, "the test's condition")


def get_stuck(comm):
    """As the GPU leaves things while an operation waits for a peer."""
    comm._link().watchdog.words[watchdog.BUSY] = 1


@pytest.mark.parametrize("library", [*versions("nccl"), (2, 99)], indirect=True, ids=str)
def test_every_release_gets_its_own_config(comm, library, stream):
    comm.all_reduce(stream.zeros(3, "float32"))
    assert library.get("operations") == 1


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"rank": 2}, ValueError, "rank must be from 0 to 1"),
        ({"size": 0}, ValueError, "size"),
        ({"timeout": 0}, ValueError, "timeout"),
        ({"timeout": float("nan")}, ValueError, "timeout"),
        ({"timeout": None}, TypeError, "seconds"),
        ({"device": 0}, TypeError, "Device"),
        ({"unique_id": b"short"}, ValueError, "5 bytes"),
        ({"unique_id": "text"}, TypeError, "bytes"),
    ],
)
def test_bad_settings_create_nothing(library, device, options, error, words):
    with pytest.raises(error, match=words):
        Communicator.from_unique_id(
            **{"unique_id": nccl.unique_id(), "rank": 0, "size": 2, "device": device, **options}
        )
    assert library.get("created") == 0


@pytest.mark.parametrize("ordinals", [[], [0, 0]])
def test_local_devices_must_differ(library, ordinals):
    with pytest.raises(ValueError, match="each listed once"):
        Communicator.from_devices(map(dc.Device, ordinals))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda c, x: c.all_reduce(x, out=x[1:]), ValueError, "shape"),
        (lambda c, x: c.all_reduce(x, out=x.view("int32")), TypeError, "int32"),
        (lambda c, x: c.all_reduce(x, op="add"), ValueError, "'sum'"),
        (lambda c, x: c.all_reduce(x.view("int16")), TypeError, "cannot reduce int16"),
        (lambda c, x: c.all_reduce(x.view("int32"), op="mean"), TypeError, "not 'mean'"),
        (lambda c, x: c.all_reduce(x.view("complex64"), op="prod"), TypeError, "not 'prod'"),
        (lambda c, x: c.all_reduce(np.zeros(3)), TypeError, "not a GPU array"),
        (
            lambda c, x: c.all_reduce(x.copy(stream=dc.Device(1).default_stream)),
            ValueError,
            "array is on device 1",
        ),
        (
            lambda c, x: c.all_reduce(x, stream=dc.Device(1).default_stream),
            ValueError,
            "stream is on device 1",
        ),
        (lambda c, x: c.reduce(x, root=2), ValueError, "root"),
        (lambda c, x: c.broadcast(x.broadcast_to((2, 4))), ValueError, "read-only"),
        (lambda c, x: c.all_gather(x, out=x), ValueError, r"\(2, 4\)"),
        (lambda c, x: c.reduce_scatter(x), ValueError, "2 entries"),
        (lambda c, x: c.send(x, peer=-1), ValueError, "peer"),
        (lambda c, x: c.send(x, peer=1), ValueError, "to itself"),
        (lambda c, x: c.receive(x.broadcast_to(4), peer=0), ValueError, "read-only"),
        (lambda c, x: c.close() or c.send(x, peer=0), dc.ClosedError, "closed"),
    ],
)
def test_bad_arguments_never_reach_nccl(comm, library, stream, call, error, words):
    with pytest.raises(error, match=words):
        call(comm, stream.zeros(4, "float32"))
    assert library.get("operations") == 0


def test_operations_stay_inside_their_arrays_and_are_ordered(comm, library, device, stream):
    other = device.create_stream()
    x = other.zeros((2, 256), "complex64")
    results = [
        comm.all_reduce(x, stream=stream),
        comm.reduce(x, root=1),
        comm.broadcast(x, stream=stream),
        comm.all_gather(x),
        comm.reduce_scatter(x, stream=stream),
        comm.receive(x, peer=0),
    ]
    assert comm.reduce(x, root=0) is comm.send(x, peer=0, stream=stream) is None
    assert [result.to_numpy(stream=other).shape for result in results] == [
        *[(2, 256)] * 3, (2, 2, 256), (256,), (2, 256)
    ]  # fmt: skip
    assert library.get("operations") == 8


def test_a_group_orders_work_queued_inside_it_and_keeps_what_is_closed(library, device, stream):
    comm, other = join(device), device.create_stream()
    x, y = stream.zeros(256, "int32"), other.zeros(256, "int32")
    with nccl.group():
        comm.send(x, peer=0)
        with nccl.group():
            comm.receive(y, peer=0)
        x.fill(1, stream=device.create_stream())
        for handle in (x, other, comm):
            handle.close()
        assert library.get("operations") == 0
    assert (library.get("operations"), library.get("destroyed")) == (2, 0)
    y.fill(2, stream=device.create_stream())


def test_a_group_spans_communicators_that_share_an_allocation(comm, library, device, stream):
    x = stream.zeros((2, 256), "int32")
    with join(device) as second, nccl.group():
        comm.receive(x[0], peer=0, stream=device.create_stream())
        second.receive(x[1], peer=0, stream=device.create_stream())
    x.fill(1)
    assert library.get("operations") == 2


def test_groups_over_local_devices_do_not_deadlock_with_copies_between_them(library):
    comms = Communicator.from_devices(dc.devices())
    arrays = [comm.device.create_stream().zeros(256, "int32") for comm in reversed(comms)][::-1]

    def reduce(order):
        for _ in range(50):
            with nccl.group():
                for rank in order:
                    comms[rank].all_reduce(arrays[rank], out=arrays[rank])
            arrays[order[0]].copy_from(arrays[order[1]])

    threads = [threading.Thread(target=reduce, args=[order], daemon=True) for order in ([0, 1], [1, 0])]
    for thread in threads:
        thread.start()
    eventually(lambda: not any(thread.is_alive() for thread in threads))
    assert library.get("operations") == 200


def test_an_exception_drops_the_groups_operations(comm, library, stream):
    x = stream.zeros(4, "int32")
    with pytest.raises(KeyError), nccl.group():
        comm.all_reduce(x)
        raise KeyError
    comm.all_reduce(x)
    assert library.get("operations") == 1


def test_a_group_refuses_dependent_operations_but_not_interleaved_ones(comm, library, stream):
    x = stream.zeros((4, 2), "int32")
    with pytest.raises(ValueError, match="operations 1 and 2"), nccl.group():
        comm.all_reduce(comm.all_reduce(x))
    assert library.get("operations") == 0
    with nccl.group():
        comm.send(x[:, 0], peer=0)
        comm.send(x[:, 0], peer=0)
        comm.receive(x[:, 1], peer=0)
    assert library.get("operations") == 3


def test_a_graph_keeps_its_communicator(library, device, stream):
    x = stream.zeros(4, "int32")
    with join(device) as comm, stream.capture() as graph:
        comm.all_reduce(x, out=x)
    graph.launch()
    stream.synchronize()
    assert not any(dog.is_released for dog in watchdog._running)
    graph.close()
    stream.synchronize()
    eventually(lambda: library.get("destroyed"))


@pytest.mark.parametrize("library", [(2, 18), (2, 28)], indirect=True)
@pytest.mark.parametrize(
    ("status", "words"), [(IN_PROGRESS, "within 0.05 s"), (REMOTE_ERROR, "socket closed")]
)
def test_a_failed_creation_is_aborted_and_harms_nothing(library, device, status, words):
    library.set("status", status)
    with pytest.raises(CommunicationError, match=words) as caught:
        join(device, timeout=0.05)
    assert library.get("aborted") == 1
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    device.synchronize()


def test_an_operation_that_cannot_connect_is_aborted(library, device, stream):
    with join(device, timeout=0.2) as comm:
        library.set("status", IN_PROGRESS)
        with pytest.raises(CommunicationError, match=r"within 0\.2 s"):
            comm.all_reduce(stream.zeros(4, "int32"))
        eventually(lambda: library.get("aborted"))
    stream.synchronize()


def test_after_a_timeout_every_wait_raises_until_the_communicator_is_closed(library, device, stream, caplog):
    comm, x = join(device, timeout=0.2), stream.zeros(1 << 15, "int32")
    with stream.capture() as graph:
        comm.all_reduce(x, out=x)
    graph.launch()
    event = stream.record()
    get_stuck(comm)
    eventually(lambda: library.get("aborted"))
    waits = [stream.synchronize, device.synchronize, event.synchronize, x.to_numpy, x[:1].to_numpy]
    for use in [
        *waits,
        lambda: stream.is_done,
        lambda: event.is_done,
        graph.launch,
        lambda: comm.all_reduce(x),
    ]:
        with pytest.raises(CommunicationError, match="rank 1 of 2 failed: a queued operation"):
            use()
    assert "rank 1 of 2 failed" in caplog.text
    comm.close()
    for wait in waits:
        wait()


def test_closing_first_does_not_hide_a_failure(library, device, stream):
    with join(device, timeout=600) as comm:
        result = comm.all_reduce(stream.zeros(4, "int32"))
        get_stuck(comm)
        library.set("status", REMOTE_ERROR)
        eventually(lambda: library.get("aborted"))
    with pytest.raises(CommunicationError, match="socket closed"):
        result.to_numpy()


def test_an_idle_communicator_never_times_out(library, device, stream):
    with join(device, timeout=0.1) as comm:
        result = comm.all_reduce(stream.zeros(4, "int32"))
        time.sleep(0.3)
        result.to_numpy()
    assert library.get("aborted") == 0


def test_a_silent_mpi_root_is_an_error(library, device):
    class Silent:
        Is_inter = Test = staticmethod(lambda: False)
        Get_rank = staticmethod(lambda: 1)

        def Ibcast(self, buffer, root):
            return self

    with pytest.raises(CommunicationError, match="sharing the unique id did not finish"):
        Communicator.from_mpi(Silent(), device=device, timeout=0.05)


def test_exit_with_a_live_communicator_is_quiet(library, python):
    code = """
        import dynacuda as dc
        from dynacuda.safe import nccl
        comms = nccl.Communicator.from_devices(dc.devices())
    """
    result = python(code, env={"DYNACUDA_NCCL_PATH": library.path})
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="Windows has no such signal")
def test_no_interrupt_leaves_a_group_open(library):
    def group():
        with calls.grouped():
            pass

    for point in interrupts.interrupt_each_point(group, os.path.dirname(dc.__file__)):
        assert library.dll.forget_last_group() == 0, f"at point {point}"
    assert library.dll.forget_last_group() == 0
