"""Reading and making DLPack capsules."""

from __future__ import annotations

import ctypes
import functools
import struct
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

import numpy as np

from ..._signals import unless_interrupt
from .._allocation._dtypes import DType, as_dtype
from .._allocation._layout import Layout
from .._core._interrupts import is_interrupt
from ._foreign_memory import checked_layout

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
_READ_ONLY, _IS_COPIED = 1, 2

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


_HAS_VERSIONS = tuple(map(int, np.__version__.split(".")[:2])) >= (2, 1)
_TENSOR = struct.Struct("@QiiiBBHPPQ")
"""`_Tensor`, to be written in one step."""
_FLAGS_AND_TENSOR = struct.Struct("@QQiiiBBHPPQ")
_FLAGS_AT = _Versioned.flags.offset
_Bytes = ctypes.c_char * ctypes.sizeof(_Versioned)


class Taken(NamedTuple):
    capsule: object
    """It is left unconsumed, so dropping it runs the producer's deleter, exactly once."""
    device: tuple[int, int]
    ptr: int
    layout: Layout


def _open(capsule: object) -> tuple[_Tensor, int]:
    """The tensor in a capsule, and its flags."""
    if _is_named(capsule, b"dltensor"):
        return _Tensor.from_address(_contents(capsule, b"dltensor")), 0
    if not _is_named(capsule, b"dltensor_versioned"):
        raise TypeError(f"__dlpack__ returned {capsule!r}, which is not an unused DLPack capsule")
    versioned = _Versioned.from_address(_contents(capsule, b"dltensor_versioned"))
    if versioned.major != 1:
        raise BufferError(f"__dlpack__ returned DLPack {versioned.major}.{versioned.minor}, not 1.x")
    return versioned.tensor, versioned.flags


def address_in(capsule: object) -> int:
    tensor, _ = _open(capsule)
    return int(tensor.data + tensor.byte_offset)


def take(producer: Any, stream: int | None, *, is_readonly: bool = False) -> Taken:
    """What `producer` exports. With no `stream`, the host reads it.

    What it can export only as a copy is read-only, since a write to that would be lost.
    """
    try:
        capsule = producer.__dlpack__(stream=stream, max_version=(1, 1), copy=False)
    except (TypeError, BufferError) as error:
        if is_interrupt(error):
            raise
        is_readonly |= isinstance(error, BufferError)
        try:
            capsule = producer.__dlpack__(stream=stream, max_version=(1, 1))
        except unless_interrupt(TypeError):
            # The protocol's way of saying that a producer knows only legacy capsules.
            capsule = producer.__dlpack__(stream=stream)
    tensor, flags = _open(capsule)
    if stream is None and tensor.device_type not in (CPU, CUDA_HOST):
        raise TypeError(
            f"this {type(producer).__name__} is not on the host but on DLPack device type "
            f"{tensor.device_type}; a GPU array needs a __dlpack_device__ that says CUDA"
        )
    dtype, ndim = _dtype(tensor.code, tensor.bits, tensor.lanes), tensor.ndim
    shape = tuple(tensor.shape[:ndim]) if ndim else ()
    strides = tuple([step * dtype.itemsize for step in steps[:ndim]]) if (steps := tensor.strides) else None
    is_readonly |= bool(flags & (_READ_ONLY | _IS_COPIED))
    ptr = tensor.data and tensor.data + tensor.byte_offset
    if stream is None and (ptr or 0 in shape):  # The host reads at any alignment.
        layout = Layout(shape, dtype, strides, is_readonly)
    else:
        layout = checked_layout(producer, ptr, shape, dtype, strides, is_readonly)
    return Taken(capsule, (tensor.device_type, tensor.device_id), ptr, layout)


@functools.cache
def _dtype(code: int, bits: int, lanes: int) -> DType:
    name = _NAMES.get((code, bits))
    if name is None or lanes != 1:
        raise TypeError(f"no dtype matches DLPack type {code} with {bits} bits and {lanes} lanes")
    return as_dtype(name)


@functools.lru_cache(64)
def _code(dtype: DType) -> tuple[int, int] | None:
    return _CODES.get(dtype.name)  # NumPy works a name out in Python.


class _Carrier(np.ndarray[Any, Any]):
    __slots__ = ("cargo",)
    cargo: object


def give(
    keep: object, ptr: int, layout: Layout, device: tuple[int, int], is_versioned: bool, is_copy: bool
) -> object:
    """A capsule that keeps `keep` alive.

    NumPy makes it for a dummy array, and the tensor inside is then overwritten. That gives it a deleter
    written in C, which unlike a Python callback is safe while an exception is set and at exit.
    """
    vectors, fields = _description(layout)
    carrier = _Carrier(1, "B")
    carrier.cargo = keep, vectors
    if is_versioned and _HAS_VERSIONS:
        capsule = carrier.__dlpack__(max_version=(1, 0))
        header = _Bytes.from_address(_contents(capsule, b"dltensor_versioned"))
        flags = layout.is_readonly * _READ_ONLY | is_copy * _IS_COPIED
        _FLAGS_AND_TENSOR.pack_into(header, _FLAGS_AT, flags, ptr, *device, *fields)
    elif layout.is_readonly:
        raise BufferError("a read-only array needs a consumer of DLPack 1.0 and NumPy 2.1; export a copy")
    else:
        capsule = carrier.__dlpack__()
        _TENSOR.pack_into(_Bytes.from_address(_contents(capsule, b"dltensor")), 0, ptr, *device, *fields)
    return capsule


@functools.lru_cache(1024)
def _description(layout: Layout) -> tuple[object, tuple[int, ...]]:
    """A tensor's fields from `ndim` on, and the memory that they point to."""
    shape, strides, dtype = layout.shape, layout.strides, layout.dtype
    if (code := _code(dtype)) is None:
        raise BufferError(f"DLPack has no type for {dtype}; export a view with another dtype")
    if any(stride % dtype.itemsize for stride in strides):
        raise BufferError(f"DLPack cannot express the strides {strides}; export a copy")
    ndim = len(shape)
    vectors = (c_int64 * (2 * ndim + 1))(*shape, *(stride // dtype.itemsize for stride in strides))
    address = ctypes.addressof(vectors)
    return vectors, (ndim, *code, 1, address, address + 8 * ndim, 0)
