"""The base class of everything that can be closed."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn, Protocol, Self, TypeVar

from ..._errors import ClosedError
from ._context_state import context_of
from ._release import Release, drain, dropped, waiting
from ._resource import Resource

if TYPE_CHECKING:
    from .._objects._device import Device


T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class _Holder(Protocol[T_co]):
    @property
    def _resource(self) -> T_co | None: ...


class Handle:
    """A CUDA object that is released when it is closed or collected, after the work that uses it.

    To wrap another library's object, pass its `handle` and the function that destroys it, and list the
    `Handle` in `reads` or `writes` of `Stream.enqueue`. `release(handle)` is called once, with `device`
    current, at a time when it may block. `keep` lives until then, and must not refer to this handle.
    """

    __slots__ = ("_resource", "__weakref__")
    _resource: object
    """`None` once closed. Each subclass declares its own type."""

    def __init__(
        self, handle: int, release: Callable[[int], object] | None, *, device: Device, keep: object = None
    ) -> None:
        if isinstance(keep, Handle):
            keep = (keep, keep._live())
        context, handle = context_of(device), operator.index(handle)
        self._resource = resource = Resource(
            Release(context, release, handle, keep=keep, blocks=True, once=True)
        )
        resource.handle = handle
        # A program that never synchronizes would otherwise pile these releases up.
        if len(waiting) > 256:
            drain("always", 2)

    @property
    def handle(self) -> int:
        """The C handle. What is done with it lies outside the safety promise."""
        return int(self._live().handle)  # type: ignore[attr-defined]

    @property
    def closed(self) -> bool:
        """Whether `close()` was called."""
        return self._resource is None

    def close(self) -> None:
        """Give the object up without waiting for the GPU. What already depends on it keeps working."""
        self._resource = None
        if dropped or waiting:
            drain("if idle", 8)

    def __enter__(self) -> Self:
        self._live()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"this {type(self).__name__} belongs to this process and cannot be pickled or copied")

    def __repr__(self) -> str:
        return f"<{type(self).__name__}{' (closed)' if self.closed else ''}>"

    def _live(self: _Holder[T]) -> T:
        resource = self._resource
        if resource is None:
            raise ClosedError(f"this {type(self).__name__} is closed")
        return resource

    def _used_resources(self) -> list[Resource]:
        """What is used by work that lists this handle in `reads` or `writes`."""
        resource = self._live()
        if not isinstance(resource, Resource):
            raise TypeError(f"a {type(self).__name__} cannot be listed in reads= or writes=")
        return [resource]

    @classmethod
    def _wrap(cls, resource: object) -> Self:
        self = cls.__new__(cls)
        self._resource = resource
        return self
