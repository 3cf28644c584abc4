"""The base class of everything that can be closed."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, Self

from ..._errors import ClosedError
from ._context_state import context_of
from ._release import drain, waiting
from ._resource import Resource, own

if TYPE_CHECKING:
    from .._objects._device import Device


class Handle:
    """A CUDA object that is released when it is closed or collected, after the work that uses it.

    To wrap another library's object, pass its `handle` and the function that destroys it, and list the
    `Handle` in `reads` or `writes` of `Stream.enqueue`. `release(handle)` is called once, with `device`
    current, at a time when it may block. `keep` lives until then, and must not refer to this handle.
    """

    __slots__ = ("_resource", "__weakref__")
    _resource: Any

    def __init__(
        self, handle: int, release: Callable[[int], object] | None, *, device: Device, keep: object = None
    ) -> None:
        if isinstance(keep, Handle):
            keep = (keep, keep._live())
        self._resource = own(
            context_of(device), operator.index(handle), release and once(release), keep=keep, blocks=True
        )
        # A program that never synchronizes would otherwise pile these releases up.
        if len(waiting) > 256:
            drain("always", 2)

    @property
    def handle(self) -> int:
        """The C handle. What is done with it lies outside the safety promise."""
        return int(self._live().handle)

    @property
    def closed(self) -> bool:
        """Whether `close()` was called."""
        return self._resource is None

    def close(self) -> None:
        """Give the object up without waiting for the GPU. What already depends on it keeps working."""
        self._resource = None
        if waiting:
            drain("if idle", 8)

    def __enter__(self) -> Self:
        self._live()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} belongs to this process and cannot be pickled or copied")

    def __repr__(self) -> str:
        return f"<{type(self).__name__}{' (closed)' if self.closed else ''}>"

    def _live(self) -> Any:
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


def once(release: Callable[[int], object]) -> Callable[[int], None]:
    """A failed release is tried again, which is safe only for the driver's own functions."""
    remaining = [release]

    def call(handle: int) -> None:
        if remaining:
            remaining.pop()(handle)

    return call
