"""What each process of test_ranks.py does: `python ranks.py SCENARIO RANK SIZE FOLDER`."""

import itertools
import os
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import nccl

scenario, rank, size, folder = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4])
device = dc.Device(0)
stream = device.create_stream()
serials = itertools.count()
same = np.testing.assert_array_equal
REDUCERS = {"sum": np.sum, "prod": np.prod, "min": np.min, "max": np.max, "mean": np.mean}


def exchange(value=b""):
    """Waits for all ranks, and returns rank 0's value."""
    paths = [folder / f"{serial}-{other}" for serial in [next(serials)] for other in range(size)]
    (folder / f"draft-{rank}").write_bytes(value)
    (folder / f"draft-{rank}").rename(paths[rank])
    while not all(path.exists() for path in paths):
        time.sleep(0.01)
    return paths[0].read_bytes()


def join(timeout=60):
    identity = exchange(b"" if rank else nccl.unique_id())
    return nccl.Communicator.from_unique_id(identity, rank=rank, size=size, device=device, timeout=timeout)


def everyones(shape, dtype, seed=0):
    """Small whole numbers, which every dtype reduces exactly."""
    values = np.random.default_rng(seed).integers(0, 4, (2, size, *shape))
    return (values[0] + 1j * values[1] if "complex" in dtype else values[0]).astype(dtype)


def laid_out(host, layout):
    if layout == "transposed":
        return stream.to_device(host.T.copy()).T
    if layout == "strided":
        return stream.to_device(np.stack([host, host], -1))[..., 1]
    return stream.to_device(host)


def operations():
    comm = join()
    peer = 1 - rank
    assert (comm.rank, comm.size, comm.device) == (rank, size, device)
    for check in (dtypes, shapes, in_place, groups, graphs, threads):
        check(comm, peer)
        print(check.__name__, "agree", flush=True)
    comm.close()


def dtypes(comm, peer):
    integers = itertools.product(["int8", "uint8", "int32", "uint32", "int64", "uint64"], list(REDUCERS)[:4])
    floats = ["float16", "float32", "float64"]
    try:
        import ml_dtypes  # noqa: F401
    except ImportError:
        pass
    else:
        floats += ["bfloat16"]
        if device.compute_capability >= (9, 0) and dc.sys.nccl.version >= (2, 24):
            floats += ["float8_e4m3fn"]
    others = [("complex64", "sum"), ("complex128", "mean"), ("bool", "max"), ("bool", "min")]
    for dtype, op in [*integers, *itertools.product(floats, REDUCERS), *others]:
        data = everyones((33,), dtype)
        result = comm.all_reduce(stream.to_device(data[rank]), op=op).to_numpy()
        same(result.astype("complex128"), REDUCERS[op](data.astype("complex128"), 0), f"{dtype} {op}")


def shapes(comm, peer):
    cases = itertools.product(
        [(), (0,), (1,), (3, 0), (7, 5), (300_001,)], ["plain", "transposed", "strided"]
    )
    for seed, (shape, layout) in enumerate(cases):
        data, root = everyones(shape, "float32", seed), seed % size

        def blank(shape, layout=layout):
            return laid_out(np.full(shape, -1, "float32"), layout)

        x = laid_out(data[rank], layout)
        same(comm.all_reduce(x, out=blank(shape)).to_numpy(), data.sum(0))
        same(comm.all_gather(x, out=blank(data.shape)).to_numpy(), data)
        reduced = comm.reduce(x, root=root, op="max")
        if rank == root:
            same(reduced.to_numpy(), data.max(0))
            comm.send(x, peer=peer)
        else:
            assert reduced is None
            same(comm.receive(blank(shape), peer=peer).to_numpy(), data[peer])
        same(comm.broadcast(x, root=root).to_numpy(), data[root])
        data = everyones((size, *shape), "float32", seed)
        same(
            comm.reduce_scatter(laid_out(data[rank], layout), out=blank(shape)).to_numpy(), data.sum(0)[rank]
        )


def in_place(comm, peer):
    data = everyones((size, 1000), "int32")
    x = stream.to_device(data[rank])
    same(comm.reduce_scatter(x, out=x[rank]).to_numpy(), data.sum(0)[rank])
    same(comm.all_gather(x[rank], out=x).to_numpy(), data.sum(0))
    same(comm.all_reduce(x, out=x).to_numpy(), size * data.sum(0))
    flat = stream.to_device(data[rank].ravel())
    same(comm.all_reduce(flat[:-1], out=flat[1:]).to_numpy(), data.sum(0).ravel()[:-1])


def groups(comm, peer):
    from tests.safe import kernels

    second, other = join(), device.create_stream()
    data = everyones((size, 64), "int32")
    x, landed = other.zeros((size, 64), "int32"), stream.zeros((size, 64), "int32")
    for _ in range(2):  # Only the second round is quick enough to overtake a missing wait.
        x.fill(0)
        kernels.add(stream.to_device(data[rank].ravel()), x.reshape(-1), 0, pause=kernels.SLOW, stream=other)
        with nccl.group():
            for index in range(size):
                comm.send(x[index], peer=index, stream=stream)
                comm.receive(landed[index], peer=index, stream=other)
        same(landed.to_numpy(), data[:, rank])
        with nccl.group():
            comm.all_reduce(x[0].copy(), out=landed[0], stream=stream)
            second.all_reduce(x[1], out=landed[1], stream=other)
            stream.to_device(np.full(64, 9, "int32"))  # It would reuse the copy's memory, were that freed.
        same(landed.to_numpy(stream=device.create_stream()), data.sum(0))


def graphs(comm, peer):
    x = stream.zeros(100, "float32")
    with stream.capture() as graph:
        total = comm.all_reduce(x)
    for value in (1, 5):
        x.fill(value + rank)
        graph.launch()
        same(total.to_numpy(), np.full(100, 2 * value + 1))


def threads(comm, peer):
    x = stream.to_device(np.ones(3, "int32"))
    for _ in range(3):
        thread = threading.Thread(target=lambda: comm.all_reduce(x, out=x))
        thread.start()
        thread.join()
    same(x.to_numpy(), [8, 8, 8])


def fails_soon(action):
    start = time.monotonic()
    with pytest.raises(nccl.CommunicationError) as caught:
        action()
    waited = time.monotonic() - start
    print(f"after {waited:.1f} s: {caught.value}", flush=True)
    assert waited < 60


def absent():
    identity = nccl.unique_id()
    fails_soon(lambda: nccl.Communicator.from_unique_id(identity, rank=0, size=2, device=device, timeout=1))


def hurry(comm):
    comm._link().watchdog.timeout = 1  # Short only from here on: connecting can be slow on a busy machine.


def lose_peer(wait, *, is_killed=False, is_connected=True):
    """The last rank dies or falls silent, while the others are in `wait(comm, x)`."""
    with join() as comm:
        x = stream.zeros(1000, "float32")
        if is_connected:
            comm.all_reduce(x).to_numpy()
        hurry(comm)
        exchange()
        if rank < size - 1:
            fails_soon(lambda: wait(comm, x))
            for later in (x.to_numpy, device.synchronize, lambda: comm.all_reduce(x)):
                fails_soon(later)
        elif is_killed:
            os._exit(0)
        if not is_killed:
            exchange()
    same(stream.to_device(np.arange(3)).to_numpy(), [0, 1, 2])


def late():
    """Rank 1 arrives after rank 0 has given up, and must not take what the aborted kernel left for a sum."""
    comm, x = join(), stream.to_device(np.full(1000, 1, "int32"))
    comm.all_reduce(x).to_numpy()
    hurry(comm)
    x.fill(10 + rank)
    for turn in range(size):
        exchange()
        if turn == rank:
            fails_soon(lambda: print(np.unique(comm.all_reduce(x).to_numpy())))
    comm.close()


def through_torch():
    import torch.distributed as distributed

    distributed.init_process_group("nccl", init_method=f"file://{folder}/store", rank=rank, world_size=size)
    with nccl.Communicator.from_torch(device=device, timeout=60) as comm:
        same(comm.all_gather(stream.to_device(np.array(rank))).to_numpy(), [0, 1])
    last, both = distributed.new_group([1], backend="gloo"), distributed.new_group(backend="gloo")
    if rank == 0:
        with pytest.raises(ValueError, match="not a member"):
            nccl.Communicator.from_torch(last, device=device)
    else:
        assert nccl.Communicator.from_torch(last, device=device, timeout=60).size == 1
        fails_soon(lambda: nccl.Communicator.from_torch(both, device=device, timeout=1))
    exchange()
    os._exit(0)  # PyTorch would wait for the broadcast that was left unanswered.


def read(comm, x):
    comm.all_reduce(x).to_numpy()


def synchronize(comm, x):
    comm.all_reduce(x, out=x)
    stream.synchronize()


def flood(comm, x):
    comm.all_reduce(x, out=x)
    for _ in range(5000):  # Enough to fill the driver's queue, so that queueing itself blocks.
        x.fill(0)
    comm.all_reduce(x, out=x)
    stream.synchronize()


def replay(comm, x):
    with stream.capture() as graph:
        comm.all_reduce(x, out=x)
    graph.launch()
    fails_soon(stream.synchronize)
    graph.launch()


def losses():
    """In a row, since starting processes is slow. So each also shows that the last was survived."""
    if rank == 0:
        absent()
    lose_peer(read, is_connected=False)
    for wait in (read, flood, replay):
        lose_peer(wait)
    late()
    lose_peer(synchronize, is_killed=True)


{"operations": operations, "losses": losses, "loss": lambda: lose_peer(read), "torch": through_torch}[
    scenario
]()
