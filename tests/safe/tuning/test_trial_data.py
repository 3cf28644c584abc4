"""What `autotune` puts back."""

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import memory, tma
from dynacuda.safe.texture import CudaArray, Surface

pytestmark = pytest.mark.any_driver
ONE = {"grid": 1, "block": 1}
ON_SURFACE = (
    "__global__ void k(cudaSurfaceObject_t s) { surf2Dwrite(surf2Dread<float>(s, 0, 0) + 1, s, 0, 0); }"
)
AT_ADDRESS = "__global__ void k(unsigned long long y) { *(float *)y += 1; }"


def tune(source, argument, **options):
    launch = {**ONE, **options}
    tuned = dc.autotune(source, "k", (argument,), launch, macros={"A": [0, 1]}, cache=False, debug=False)
    assert [type(outcome) for _, outcome in tuned.trials] == [dc.Timing] * 2, tuned.trials


def spoil(emulate, array):
    emulate(lambda *arguments, **options: array.copy_from(array.to_numpy() + 1))


@pytest.mark.parametrize("how", ["argument", "listed surface", "listed array"])
def test_texels_are_put_back(stream, emulate, how):
    host = np.arange(16, dtype="float32").reshape(4, 4)
    image = CudaArray.from_array(host, stream=stream)
    surface = Surface(image)
    spoil(emulate, image)
    if how == "argument":
        tune(ON_SURFACE, surface)
    else:
        tune(
            ON_SURFACE, surface.handle, writes=[surface if how == "listed surface" else image], stream=stream
        )
    assert (image.to_numpy() == host).all()


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("is_listed", [False, True])
def test_another_librarys_pinned_array_is_put_back(stream, emulate, is_listed):
    y = memory.pinned(4, "float32")
    y.as_numpy()[:] = 3
    spoil(emulate, y)
    if is_listed:
        tune(AT_ADDRESS, y.ptr, writes=[Foreign(y)], stream=stream)
    else:
        tune("__global__ void k(float *y) { *y += 1; }", Foreign(y), stream=stream)
    assert y.to_numpy().tolist() == [3] * 4


@pytest.mark.parametrize("how", ["tensor map", "generator"])
def test_what_is_listed_is_put_back(stream, emulate, how):
    if how == "tensor map" and stream.device.compute_capability < (9, 0):
        pytest.skip("needs compute capability 9.0")
    y = stream.zeros((8, 8), "float32")
    spoil(emulate, y)
    tune(
        AT_ADDRESS, y.ptr, writes=[tma.tiled(y, (8, 8))] if how == "tensor map" else iter([y]), stream=stream
    )
    assert not y.to_numpy().any()
