"""Reading and making DLPack capsules."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any

import numpy as np

from .._allocation._dtypes import as_dtype
from .._allocation._layout import Layout
from .._allocation._span import Span

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13

_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_NAMES = {
    **{(0, bits): f"int{bits}" for bits in (8, 16, 32, 64)},
    **{(1, bits): f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{(2, bits): f"float{bits}" for bits in (16, 32, 64)},
    **{(5, bits): f"complex{bits}" for bits in (64, 128)},
    **{(code, 8): f"float8_{name}" for code, name in enumerate(_FLOAT8, 7)},
    (4, 16): "bfloat16",
    (6, 8): "bool",
}
_CODES = {name: code for code, name in _NAMES.items()}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_contents = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> tuple[_Tensor, bool]:
    """The tensor in a capsule, and whether it is read-only."""
    if _is_named(capsule, b"dltensor"):
        return _Tensor.from_address(_contents(capsule, b"dltensor")), False
    if not _is_named(capsule, b"dltensor_versioned"):
        raise TypeError(f"__dlpack__ returned {capsule!r}, which is not an unused DLPack capsule")
    versioned = _Versioned.from_address(_contents(capsule, b"dltensor_versioned"))
    if versioned.major != 1:
        raise BufferError(f"__dlpack__ returned DLPack {versioned.major}.{versioned.minor}, not 1.x")
    return versioned.tensor, bool(versioned.flags & 1)


def take(producer: Any, stream: int | None, *, is_readonly: bool = False) -> tuple[object, int, Layout]:
    """A capsule from `producer`, with its tensor's address and layout. With no `stream`, the host reads it.

    The capsule is left unconsumed, so dropping it runs the producer's deleter, exactly once.
    """
    try:
        capsule = producer.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:  # The protocol's way of saying that a producer knows only legacy capsules.
        capsule = producer.__dlpack__(stream=stream)
    tensor, is_flagged = _open(capsule)
    if stream is None and tensor.device_type not in (CPU, CUDA_HOST):
        raise TypeError(
            f"this {type(producer).__name__} is not on the host but on DLPack device type "
            f"{tensor.device_type}; a GPU array needs a __dlpack_device__ that says CUDA"
        )
    name = _NAMES.get((tensor.code, tensor.bits))
    if name is None or tensor.lanes != 1:
        raise TypeError(
            f"no dtype matches DLPack type {tensor.code} with {tensor.bits} bits and {tensor.lanes} lanes"
        )
    dtype = as_dtype(name)
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    strides = (
        tuple(step * dtype.itemsize for step in tensor.strides[: len(shape)]) if tensor.strides else None
    )
    layout = Layout(shape, dtype, strides, is_readonly or is_flagged)
    return capsule, tensor.data + tensor.byte_offset, layout


class _Carrier(np.ndarray[Any, Any]):
    cargo: object


def give(span: Span, device: tuple[int, int], *, versioned: bool) -> object:
    """A capsule that keeps `span` alive.

    NumPy makes it for a dummy array, and the tensor inside is then overwritten. That gives it a deleter
    written in C, which unlike a Python callback is safe while an exception is set and at exit.
    """
    layout = span.layout
    itemsize = layout.dtype.itemsize
    if layout.dtype.name not in _CODES:
        raise BufferError(f"DLPack has no type for {layout.dtype}; export a view with another dtype")
    if any(stride % itemsize for stride in layout.strides):
        raise BufferError(f"DLPack cannot express the strides {layout.strides}; export a copy")
    versioned = versioned and np.lib.NumpyVersion(np.__version__) >= "2.1.0"
    if layout.is_readonly and not versioned:
        raise BufferError("a read-only array needs a consumer of DLPack 1.0 and NumPy 2.1; export a copy")
    vector = c_int64 * len(layout.shape)
    shape, strides = vector(*layout.shape), vector(*(stride // itemsize for stride in layout.strides))
    carrier = _Carrier(1, np.uint8)
    carrier.cargo = (span, shape, strides)
    carrier.flags.writeable = not layout.is_readonly
    capsule = carrier.__dlpack__(max_version=(1, 0)) if versioned else carrier.__dlpack__()
    tensor, _ = _open(capsule)
    tensor.data, tensor.byte_offset = span.ptr, 0
    tensor.device_type, tensor.device_id = device
    tensor.code, tensor.bits = _CODES[layout.dtype.name]
    tensor.ndim, tensor.shape, tensor.strides = len(layout.shape), shape, strides
    return capsule
