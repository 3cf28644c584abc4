"""Handles that own their resources, order work across streams and check their arguments."""

from .._first_use import on_first_use as _on_first_use
from .._public_names import keep_pickles_loading as _keep_pickles_loading
from ._allocation._layout import ShapeLike
from ._core._handle import Handle
from ._interop._stream_choice import StreamLike
from ._objects import _as_c_values as _as_c_values
from ._objects._array import Array, asarray
from ._objects._compile import compile, link
from ._objects._context import Context
from ._objects._device import Device, MemoryInfo, devices, is_available
from ._objects._event import Event
from ._objects._stream import Stream, stream_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._compiler._signature import CType, Field, Parameter, Signature
    from ._launch._bound import BoundLaunch
    from ._launch._waivers import reinterpret, strided
    from ._objects._graph import Graph
    from ._objects._kernel import Kernel, LaunchOptions
    from ._objects._program import Program, load_program
    from ._tuning._autotune import Tuned, autotune
    from ._tuning._benchmark import Timing, benchmark
else:
    __getattr__ = _on_first_use(
        globals(),
        {
            "._compiler._signature": "CType Field Parameter Signature",
            "._launch._bound": "BoundLaunch",
            "._launch._waivers": "reinterpret strided",
            "._objects._graph": "Graph",
            "._objects._kernel": "Kernel LaunchOptions",
            "._objects._program": "Program load_program",
            "._tuning._autotune": "Tuned autotune",
            "._tuning._benchmark": "Timing benchmark",
        },
    )

    def __dir__():
        return [*{*globals(), *__all__} - {"TYPE_CHECKING"}]


_keep_pickles_loading(".safe._device", ".safe", "Device", "MemoryInfo")
_keep_pickles_loading(".safe._memory_pool", ".safe.memory", "Statistics")
_keep_pickles_loading(".safe._profile", ".safe.profile")
_keep_pickles_loading(".safe._profile.activity", ".safe.profile", "Activity")
_keep_pickles_loading(".safe._signature", ".safe", "CType", "Parameter", "Signature")

__all__ = [
    "Array",
    "BoundLaunch",
    "CType",
    "Context",
    "Device",
    "Event",
    "Field",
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
    "Timing",
    "Tuned",
    "asarray",
    "autotune",
    "benchmark",
    "compile",
    "devices",
    "is_available",
    "link",
    "load_program",
    "reinterpret",
    "stream_for",
    "strided",
]
