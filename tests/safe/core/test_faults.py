"""Each driver call of a typical workflow fails in turn."""

import itertools

import numpy as np
import pytest

import dynacuda as dc
from tests.safe import kernels


def workflow(device):
    program = dc.load_program(kernels.program().cubin)
    with device.create_stream() as stream, device.create_stream() as other:
        x = stream.to_device(np.arange(64, dtype="int32"))
        y = other.zeros(64, "int32")
        arguments = (x, y, np.int32(1), np.int32(64), np.int32(0))
        program["slow_add"](*arguments, total_threads=64, stream=other)
        step = program["slow_add"].bind(*arguments, total_threads=64, stream=stream)
        step()
        start = stream.record(timing=True)
        with stream.capture() as graph:
            step()
            y.copy_from(x.copy(stream=stream.fork()), stream=stream)
        graph.launch()
        stream.record(timing=True).elapsed_ms(start)
        return y.to_numpy().tolist()


@pytest.mark.parametrize("status", ["UNKNOWN", "OUT_OF_MEMORY"])
def test_a_failed_call_raises_a_typed_error_leaks_nothing_and_later_work_goes_on(
    fake, device, census, status
):
    workflow(device)
    before, raised = census(), set()
    for position in itertools.count(1):
        fake.fail(position, status)
        try:
            assert workflow(device) == list(range(64))
        except dc.CudaError as error:
            assert error.name == f"CUDA_ERROR_{status}"
            raised.add(error.function)
        failed = fake.stop_failing()
        if failed is None:
            break
        assert (census(), fake.violations()) == (before, []), f"after call {position}, {failed}"
    retried = {"cuLibraryLoadData", "cuLaunchKernelEx", "cuEventRecord"}
    assert "cuStreamEndCapture" in raised
    assert raised & retried == (set() if status == "OUT_OF_MEMORY" else retried)
    assert workflow(device) == list(range(64))
