"""Handles that own their resources, order work across streams and check their arguments."""

from dynacuda.safe._array import Array, asarray
from dynacuda.safe._context import Context
from dynacuda.safe._device import Device, MemoryInfo, devices, is_available
from dynacuda.safe._event import Event
from dynacuda.safe._graph import Graph
from dynacuda.safe._handle import Handle
from dynacuda.safe._kernel import Kernel, LaunchOptions
from dynacuda.safe._launch import BoundLaunch
from dynacuda.safe._layout import ShapeLike
from dynacuda.safe._program import Program, compile, link, load_program
from dynacuda.safe._signature import CType, Parameter, Signature
from dynacuda.safe._stream import Stream, StreamLike, stream_for

__all__ = [
    "Array",
    "BoundLaunch",
    "CType",
    "Context",
    "Device",
    "Event",
    "Graph",
    "Handle",
    "Kernel",
    "LaunchOptions",
    "MemoryInfo",
    "Parameter",
    "Program",
    "ShapeLike",
    "Signature",
    "Stream",
    "StreamLike",
    "asarray",
    "compile",
    "devices",
    "is_available",
    "link",
    "load_program",
    "stream_for",
]
