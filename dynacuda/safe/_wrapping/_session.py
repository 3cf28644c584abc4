"""A library's handle for one stream, and the descriptors that go with it."""

from __future__ import annotations

from collections.abc import Callable

from ...sys import OUT
from ...sys._calls._library import Library
from .._core._handle import Handle
from .._core._resource import Resource, own
from .._objects._device import Device
from .._objects._stream import Stream


class LibraryHandle(Handle):
    """What `{prefix}Create` makes and `{prefix}Destroy` ends. Make it with the context current."""

    __slots__ = ()
    _resource: Resource | None

    def __init__(self, library: Library, prefix: str, device: Device) -> None:
        super().__init__(0, None, device=device)
        resource, calls = self._live(), library.checked
        resource.usage.is_optional = True
        resource.usage.function = getattr(calls, prefix + "Destroy")
        resource.create(getattr(calls, prefix + "Create"), OUT)


class Session(LibraryHandle):
    """A handle that remembers a stream. List it in `writes`, and get it from `on`."""

    __slots__ = ("_set_stream", "raw_stream")

    def __init__(self, library: Library, prefix: str, device: Device) -> None:
        self._set_stream = getattr(library.checked, prefix + "SetStream")
        self.raw_stream: int | None = None
        super().__init__(library, prefix, device)

    def on(self, raw_stream: int) -> int:
        """The C handle, set to the stream that `enqueue` gave."""
        handle = self.handle
        if raw_stream != self.raw_stream:
            self.raw_stream = None  # True after an interrupt, whether or not the library was told.
            self._move(handle, raw_stream)
            self.raw_stream = raw_stream
        return handle

    def _move(self, handle: int, raw_stream: int) -> None:
        self._set_stream(handle, raw_stream)


def session_of(stream: Stream, library: Library, prefix: str) -> Session:
    return stream._cached((Session, prefix), lambda: Session(library, prefix, stream.device))


class Descriptors(Handle):
    """C objects that are destroyed after the work that lists this handle, the last made first.

    `keep` outlives them all.
    """

    __slots__ = ("_parts",)
    _resource: Resource | None

    def __init__(self, device: Device, keep: object = None) -> None:
        self._parts: list[object] = [(keep, keep._live()) if isinstance(keep, Handle) else keep]
        super().__init__(0, None, device=device, keep=self._parts)

    def make(
        self,
        create: Callable[..., object],
        destroy: Callable[[int], object],
        *arguments: object,
        blocks: bool = False,
    ) -> int:
        """`create(*arguments)`, in which `OUT` stands for the new object. It needs the context.

        `blocks` says that `destroy` may wait for the GPU.
        """
        return self._add(destroy, None, blocks).create(create, *arguments).handle

    def own(self, descriptor: int, destroy: Callable[[int], object]) -> int:
        """The same for an object that exists, and that an interrupt could therefore have lost."""
        self._add(destroy, descriptor, blocks=True)
        return descriptor

    def close(self) -> None:
        self._parts = []
        super().close()

    def _add(self, destroy: Callable[[int], object], descriptor: int | None, blocks: bool) -> Resource:
        part = own(self._live().usage.context, destroy, descriptor, keep=self._parts[-1], blocks=blocks)
        self._parts.append(part)
        return part
