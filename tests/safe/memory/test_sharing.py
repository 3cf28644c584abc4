"""Arrays in several processes."""

import multiprocessing
import pickle

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import memory
from tests.safe.kernels import add

pytestmark = pytest.mark.any_driver


def worker(first, same, connection):
    """Answers with what it sees, changes it, and sends it back."""
    x = first.open()
    connection.send((x.to_numpy(), same.open().ptr == x.ptr))
    row = connection.recv().open()
    connection.send(row.to_numpy())
    row.fill(-1)
    connection.send(memory.share(row))
    last = connection.recv()
    connection.send("received")
    connection.recv()
    connection.send(last.open().to_numpy())


def test_two_processes_use_one_array_in_turn(device, stream, is_real):
    def receive():
        assert here.poll(60)
        return here.recv()

    host, spawn = np.arange(256, dtype="int32").reshape(4, 64), multiprocessing.get_context("spawn")
    x, (here, there) = memory.shareable((4, 64), "int32"), spawn.Pipe()
    x.copy_from(host)
    child = spawn.Process(target=worker, args=(memory.share(x), memory.share(x), there), daemon=True)
    child.start()
    there.close()
    seen, is_mapped_once = receive()
    assert (seen == host).all() and is_mapped_once

    add(x[2], x[2], 5, pause=300_000, stream=stream)
    here.send(memory.share(x[2]))
    np.testing.assert_array_equal(receive(), host[2] + (5 if is_real else 0))
    assert receive().open().ptr == x[2].ptr
    host[2] = -1
    np.testing.assert_array_equal(x.to_numpy(), host)

    # The sender may free an array that the receiver has not opened yet.
    with memory.shareable(3, "float32") as y:
        y.fill(2.5)
        here.send(memory.share(y))
    assert receive() == "received"
    device.trim()
    here.send("freed")
    np.testing.assert_array_equal(receive(), [2.5] * 3)
    child.join(60)
    assert child.exitcode == 0


def test_pickling_waits_for_the_work_before_sharing(stream, fake):
    x = memory.shareable(16, "int32")
    x.fill(1, stream=stream)
    fake.clear_calls()
    shared = memory.share(x)
    assert not [name for name in fake.calls() if "Synchronize" in name]
    pickle.loads(pickle.dumps(shared))
    fake.access(x.ptr, 64, write=True)


def test_a_claim_keeps_the_view_and_outlives_the_array(device, stream):
    with memory.shareable((4, 4), "int16") as x:
        x.fill(6, stream=stream)
        shared = pickle.loads(pickle.dumps(memory.share(x[1].broadcast_to((2, 4)))))
    again = shared.open()
    assert (again.shape, again.strides, again.is_readonly) == ((2, 4), (0, 2), True)
    shared.close()
    device.trim()
    assert (again[0].to_numpy() == 6).all()


def test_mistakes_are_named(stream):
    with pytest.raises(ValueError, match=r"memory\.shareable"):
        memory.share(stream.empty(4, "int32"))
    x = memory.shareable(4, "int32")
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(x)
    with memory.share(x) as shared:
        pass
    with pytest.raises(dc.ClosedError):
        shared.open()


@pytest.mark.stand_in
def test_a_sender_that_has_exited_is_named(python):
    code = """
        import pickle
        from dynacuda.safe import memory
        print(pickle.dumps(memory.share(memory.shareable(1, "int8"))).hex())
    """
    with pytest.raises(dc.Error, match="sender must still be running"):
        pickle.loads(bytes.fromhex(python(code).stdout))
