import pytest

from dynacuda.compat import driver


def ok(returned):
    status, *values = returned
    assert status is driver.CUresult.CUDA_SUCCESS
    return values[0] if len(values) == 1 else values


@pytest.fixture
def cu(device):
    """The driver's module, with a new context current."""
    ok(driver.cuInit(0))
    older = driver.CUDA_VERSION < 13000
    context = ok(driver.cuCtxCreate(0, 0) if older else driver.cuCtxCreate(None, 0, 0))
    yield driver
    ok(driver.cuCtxSynchronize())
    ok(driver.cuCtxDestroy(context))
