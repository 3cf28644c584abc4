"""A driver called through plain ctypes, so that the test driver's own tests do not rest on dynacuda."""

import ctypes
from ctypes import byref, c_uint, c_uint64, c_void_p

from tests.driver.control import constants

OUT = object()
NON_BLOCKING = 1
GLOBAL, THREAD_LOCAL, RELAXED = range(3)

PTX = b"""
.version 7.8
.target sm_75
.address_size 64
// .entry commented_out()
.visible .global .align 4 .b8 table[8] = {1, 0, 0, 0, 2};
.visible .const .align 4 .f32 half = 0f3F000000;
.visible .entry copy(.param .u64 to, .param .u64 from) { ret; }
.visible .entry mixed(.param .u8 a, .param .align 16 .b8 b[48], .param .f64 c) .maxntid 64, 2, 1 { ret; }
"""


class DriverError(Exception):
    """Its text is the status's name without `CUDA_ERROR_`."""


def structure(**fields):
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


LaunchConfig = structure(shape=c_uint * 7, stream=c_void_p, attributes=c_void_p, count=c_uint)
NodeParameters = structure(function=c_void_p, shape=c_uint * 7, arguments=c_void_p, extra=c_void_p)


def pointers_to(*values):
    """The `void **` of 8-byte arguments."""
    words = (c_uint64 * len(values))(*values)
    table = (c_void_p * len(values))(*(ctypes.addressof(words) + 8 * i for i in range(len(values))))
    table.words = words
    return table


class Raw:
    """`cu.MemAlloc_v2(OUT, 64)` calls that exact symbol, raises on failure and returns the OUT slots.

    A str argument is the enumerator of that name.
    """

    def __init__(self, path):
        self.library = ctypes.CDLL(path)

    def __getattr__(self, name):
        function = getattr(self.library, "cu" + name)

        def call(*arguments):
            outputs = []

            def convert(value):
                if value is OUT:
                    outputs.append(c_uint64())
                    return byref(outputs[-1])
                value = constants()[value] if isinstance(value, str) else value
                return c_uint64(value) if isinstance(value, int) else value

            if status := function(*map(convert, arguments)):
                text = ctypes.c_char_p()
                self.library.cuGetErrorName(status, byref(text))
                raise DriverError(text.value.decode().removeprefix("CUDA_ERROR_"))
            return outputs[0].value if len(outputs) == 1 else tuple(slot.value for slot in outputs)

        return call

    def status(self, name, *arguments):
        try:
            getattr(self, name)(*arguments)
        except DriverError as error:
            return str(error)
        return "SUCCESS"

    def stream(self, flags=NON_BLOCKING):
        return self.StreamCreate(OUT, flags)

    def alloc(self, size=64):
        return self.MemAlloc_v2(OUT, size)

    def record(self, stream):
        event = self.EventCreate(OUT, 0)
        self.EventRecord(event, stream)
        return event

    def wait(self, stream, for_stream):
        event = self.record(for_stream)
        self.StreamWaitEvent(stream, event, 0)
        self.EventDestroy_v2(event)

    def write(self, pointer, stream, size=64, value=0):
        self.MemsetD8Async(pointer, value, size, stream)

    def read(self, pointer, stream, size=64):
        """Enqueues a copy to the host, and returns its buffer."""
        buffer = ctypes.create_string_buffer(size)
        self.MemcpyDtoHAsync_v2(buffer, pointer, size, stream)
        return buffer

    def fetch(self, pointer, stream, size=64):
        buffer = self.read(pointer, stream, size)
        self.StreamSynchronize(stream)
        return buffer.raw

    def function(self, name=b"copy", image=PTX):
        return self.ModuleGetFunction(OUT, self.ModuleLoadData(OUT, image), name)

    def load_library(self, image=PTX):
        return self.LibraryLoadData(OUT, image, None, None, 0, None, None, 0)

    def launch(self, function, stream, *arguments, grid=(1, 1, 1), block=(1, 1, 1), shared=0):
        self.LaunchKernel(function, *grid, *block, shared, stream, pointers_to(*arguments), None)

    def instantiate(self, stream):
        """Ends the stream's capture, and returns only the executable graph."""
        graph = self.StreamEndCapture(stream, OUT)
        executable = self.GraphInstantiateWithFlags(OUT, graph, 0)
        self.GraphDestroy(graph)
        return executable
