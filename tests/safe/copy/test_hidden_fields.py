"""A write to an array that shows only some fields of its memory leaves the others."""

import types

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import memory

XYZ = np.dtype([("x", "i4"), ("y", "i4"), ("z", "i4")])
XZ = XYZ[["x", "z"]]
NEW = np.array([(1, 2)] * 4, XZ)


def through_interface(whole):
    fields = {**whole.__cuda_array_interface__, "descr": XZ.descr}
    return dc.asarray(types.SimpleNamespace(keep=whole, __cuda_array_interface__=fields))


VIEWS = {
    "view": lambda whole: whole.view(XZ),
    "reshaped view": lambda whole: whole.view(XZ).reshape(2, 2)[:].reshape(4).view(XZ),
    "interface": through_interface,
    "pointer": lambda whole: dc.Array.unsafe_from_pointer(whole.ptr, 4, XZ, stream=whole.stream, keep=whole),
}
WRITES = {
    "upload": lambda part, stream: part.copy_from(NEW),
    "copy": lambda part, stream: part.copy_from(stream.to_device(NEW)),
    "fill": lambda part, stream: part.fill((1, 2)),
    "zero fill": lambda part, stream: part.fill((0, 0)),
}


def expected(write):
    return [(0, 7, 0) if write == "zero fill" else (1, 7, 2)] * 4


@pytest.mark.gpu
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("view", VIEWS)
def test_a_view_of_device_memory(stream, view, write):
    whole = stream.to_device(np.full(4, 7, XYZ))
    WRITES[write](VIEWS[view](whole), stream)
    assert whole.to_numpy().tolist() == expected(write)


@pytest.mark.gpu
@pytest.mark.parametrize("write", WRITES)
def test_registered_memory(stream, write):
    records = np.full(4, 7, XYZ)
    part = memory.register(records[["x", "z"]])
    WRITES[write](part, stream)
    part.as_numpy()
    assert records.tolist() == expected(write)


@pytest.mark.any_driver
@pytest.mark.parametrize("write", ["upload", "copy", "zero fill"])
def test_one_element_needs_no_kernel(stream, write):
    whole = stream.to_device(np.full(1, 7, XYZ))
    part = whole.view(XZ)
    if write == "zero fill":
        part.fill((0, 0))
    else:
        part.copy_from(NEW[:1] if write == "upload" else stream.to_device(NEW[:1]))
    assert whole.to_numpy().tolist() == expected(write)[:1]
