"""Sum an array across processes, under either launcher:

torchrun --nproc-per-node 2 examples/all_reduce.py
mpirun -n 2 python examples/all_reduce.py
"""

import os

import numpy as np

import dynacuda as dc
from dynacuda.safe import nccl


def choose_device(local_rank, local_size):
    gpus = dc.devices()
    if local_size > len(gpus):
        # NCCL refuses two ranks on one GPU, unless they seem to be on two machines. Good only for trying out.
        os.environ["NCCL_HOSTID"] = f"rank-{local_rank}"
        os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    return gpus[local_rank % len(gpus)]


if "TORCHELASTIC_RUN_ID" in os.environ:
    import torch.distributed

    torch.distributed.init_process_group("gloo")
    device = choose_device(int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"]))
    comm = nccl.Communicator.from_torch(device=device, timeout=60)
    torch.distributed.destroy_process_group()
elif {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"} & os.environ.keys():
    from mpi4py import MPI

    machine = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED)
    device = choose_device(machine.rank, machine.size)
    comm = nccl.Communicator.from_mpi(MPI.COMM_WORLD, device=device, timeout=60)
else:
    device = dc.Device(0)
    (comm,) = nccl.Communicator.from_devices([device])

with comm, device.create_stream() as stream:
    x = stream.to_device(np.arange(4, dtype="float32") * (comm.rank + 1))
    total = comm.all_reduce(x).to_numpy()
    np.testing.assert_array_equal(total, np.arange(4) * sum(range(1, comm.size + 1)))
    print(f"rank {comm.rank} of {comm.size}: {total.tolist()}\n", end="")
