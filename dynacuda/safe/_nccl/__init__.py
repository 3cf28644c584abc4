"""The parts of `dynacuda.safe.nccl`."""
