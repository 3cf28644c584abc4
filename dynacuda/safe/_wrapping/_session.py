"""A library's handle for one stream, and the descriptors that go with it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack

from ...sys import OUT
from ...sys._calls._library import Library
from .._core._handle import Handle
from .._objects._device import Device
from .._objects._stream import Stream


class Session(Handle):
    """The handle that `{prefix}Create` makes. List it in `writes`, and get it from `on`."""

    __slots__ = ("_set_stream", "_stream")

    def __init__(self, library: Library, prefix: str, device: Device) -> None:
        create, destroy, self._set_stream = (
            getattr(library.checked, prefix + verb) for verb in ("Create", "Destroy", "SetStream")
        )
        self._stream: int | None = None
        super().__init__(create(OUT), destroy, device=device)

    def on(self, raw_stream: int) -> int:
        """The C handle, set to the stream that `enqueue` gave."""
        handle = self.handle
        if raw_stream != self._stream:
            self._set_stream(handle, raw_stream)
            self._stream = raw_stream
        return handle


def session_of(stream: Stream, library: Library, prefix: str) -> Session:
    return stream._cached((Session, prefix), lambda: Session(library, prefix, stream.device))


class Descriptors(Handle):
    """C objects that are destroyed together, the last made first."""

    __slots__ = ("_cleanup",)

    def __init__(self, device: Device, keep: object = None) -> None:
        self._cleanup = cleanup = ExitStack()
        super().__init__(0, lambda _: cleanup.close(), device=device, keep=keep)

    def own(self, descriptor: int, destroy: Callable[[int], object]) -> int:
        self._cleanup.callback(destroy, descriptor)
        return descriptor
