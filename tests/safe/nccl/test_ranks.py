"""Several processes on one GPU, which talk over the loopback interface."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import nccl

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("real_nccl")]
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples" / "all_reduce.py"
LOOPBACK = {
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_RAS_ENABLE": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "HYDRA_IFACE": "lo",
    "FI_TCP_IFACE": "lo",
    "FI_SOCKETS_IFACE": "lo",
    "UCX_NET_DEVICES": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}
PATIENCE = 200


@pytest.fixture
def real_nccl(monkeypatch):
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    try:
        dc.sys.nccl.address("ncclGetVersion")
    except dc.LibraryNotFoundError:
        pytest.skip("needs NCCL")


def run(folder, *commands):
    """Runs the commands, each with its own variables, side by side. Returns what they printed."""
    logs = [folder / f"{index}.log" for index in range(len(commands))]
    processes = []
    for log, (command, variables) in zip(logs, commands, strict=True):
        with log.open("w") as file:
            options = {
                "env": os.environ | variables,
                "stdout": file,
                "stderr": file,
                "start_new_session": True,
            }
            processes.append(subprocess.Popen([str(word) for word in command], **options))
    deadline = time.monotonic() + PATIENCE
    while (
        None in (codes := [one.poll() for one in processes])
        and not any(codes)
        and time.monotonic() < deadline
    ):
        time.sleep(0.05)
    for one in processes:
        if one.poll() is None:
            os.killpg(one.pid, signal.SIGABRT)  # For which Python prints its stacks.
            one.wait()
    output = "\n".join(log.read_text() for log in logs)
    print(output)
    assert codes == [0] * len(codes)
    return output


def ranks(scenario, size, folder):
    script = [sys.executable, "-X", "faulthandler", Path(__file__).with_name("ranks.py"), scenario]
    return run(
        folder, *(([*script, rank, size, folder], {"NCCL_HOSTID": f"r{rank}"}) for rank in range(size))
    )


def test_two_ranks_agree_with_numpy(tmp_path):
    assert ranks("operations", 2, tmp_path).count("threads agree") == 2


def test_errors_rather_than_hangs_when_peers_are_absent_silent_late_or_killed_on_purpose(tmp_path):
    output = ranks("losses", 2, tmp_path)
    for subject in ("creating the communicator", "starting an operation", "a queued operation"):
        assert f"{subject} did not finish within 1 s" in output
    assert "NCCL rank 1 of 2 failed" in output


def test_every_survivor_gets_an_error_when_a_third_rank_is_silent_on_purpose(tmp_path):
    output = ranks("loss", 3, tmp_path)
    assert all(f"NCCL rank {rank} of 3 failed" in output for rank in range(2))


@needs_torch
def test_torch_groups_of_either_backend_make_communicators(tmp_path):
    assert "sharing the unique id did not finish within 1 s" in ranks("torch", 2, tmp_path)


def assert_summed(output):
    assert all(f"rank {rank} of 2: [0.0, 3.0, 6.0, 9.0]" in output for rank in range(2))


@needs_torch
def test_the_example_runs_under_torchrun(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = (
        [shutil.which("torchrun")]
        if shutil.which("torchrun")
        else [sys.executable, "-m", "torch.distributed.run"]
    )
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    assert_summed(run(tmp_path, ([*torchrun, *options, EXAMPLE], {})))


def test_the_example_runs_under_mpirun(tmp_path):
    pytest.importorskip("mpi4py")
    if not shutil.which("mpirun"):
        pytest.skip("needs mpirun")
    open_mpi = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
    }
    assert_summed(run(tmp_path, (["mpirun", "-n", 2, sys.executable, EXAMPLE], open_mpi)))


def test_tensors_are_ordered_with_pytorchs_stream(device):
    torch = pytest.importorskip("torch")
    (comm,) = nccl.Communicator.from_devices([device])
    with comm, device.create_stream() as stream:
        x, out = torch.zeros(1000, device="cuda"), torch.zeros(1000, device="cuda")
        comm.all_reduce(x, out=out, stream=stream)
        torch.cuda._sleep(50_000_000)
        x += 3
        comm.all_reduce(x, out=out, stream=stream)
        np.testing.assert_array_equal(out.cpu(), np.full(1000, 3))


def test_destroying_a_communicator_does_not_spoil_a_capture(device, stream):
    (comm,) = nccl.Communicator.from_devices([device])
    x, thread = comm.all_reduce(stream.zeros(4, "int32")), comm._link().watchdog.thread
    stream.synchronize()
    comm.close()
    with stream.capture() as graph:
        x.fill(1)
        thread.join(30)
        assert not thread.is_alive()
    graph.launch()
    np.testing.assert_array_equal(x.to_numpy(), [1, 1, 1, 1])
