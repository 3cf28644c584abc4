"""The public classes, from `Device` to `Kernel`."""

from typing import TYPE_CHECKING

from ..._first_use import on_first_use

# The ways into whole features, which a program that does not use them need not load, and those that
# lead back up from an array or a stream.
if TYPE_CHECKING:
    from .._copy._convert import converted
    from .._launch._bound import Binding, BoundLaunch
    from ._conditional import conditional
    from ._device import Device
    from ._graph import Graph, capture
    from ._kernel import Kernel, kernel_of
    from ._program import Program, is_debug, program_of
    from ._stream import stream_of
else:
    __getattr__ = on_first_use(
        globals(),
        {
            ".._copy._convert": "converted",
            ".._launch._bound": "Binding BoundLaunch",
            "._conditional": "conditional",
            "._device": "Device",
            "._graph": "Graph capture",
            "._kernel": "Kernel kernel_of",
            "._program": "Program is_debug program_of",
            "._stream": "stream_of",
        },
    )

__all__ = [
    "Binding",
    "BoundLaunch",
    "Device",
    "Graph",
    "Kernel",
    "Program",
    "capture",
    "conditional",
    "converted",
    "is_debug",
    "kernel_of",
    "program_of",
    "stream_of",
]
