"""The parts of a generated launch that take PyTorch's, CuPy's and JAX's arrays, beside dynacuda's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._allocation._array_base import ArrayBase
from .._allocation._dtypes import DType
from .._allocation._layout import element_keys
from .._core._frameworks import imported
from .._core._held_arrays import hold
from .._interop import _cupy_arrays, _torch_tensors
from .._interop._foreign_arrays import borrow_jax

NAMES = {
    "ArrayBase": ArrayBase,
    "hold": hold,
    "admit": _torch_tensors.admit,
    "renew": _torch_tensors.renew,
    "hold_for": _cupy_arrays.hold_for,
    "borrow_jax": borrow_jax,
}
"""What the text below refers to."""

Mix = tuple[int, dict[int, str]]
"""A device, and by position whose array each pointer takes: "own", "none", "torch", "cupy" or "jax"."""
_IS = {
    "own": "isinstance(a{0}, ArrayBase)",
    "none": "a{0} is None",
    "torch": "type(a{0}) in TENSORS",
    "cupy": "type(a{0}) is CUPY",
    "jax": "type(a{0}) is JAX",
}
_CURRENT_QUEUE = {
    "torch": "queues{0}[torch_stream({0}) or 1]",
    "cupy": "queues{0}[cupy_stream({0}).ptr or 1]",
}
# The start of `_torch_tensors.inspect`.
TENSOR_LAYOUT = (
    "((k.layout if (s := {storage}) is k.storage() and len(s) == k.nbytes"
    " else renew(k, a{0}, p{0}, s, queue, {1}))"
    " if (k := queue.tensors.get(p{0} := {ptr})) is not None and not a{0}.is_nested and k.matches(a{0})"
    " else admit(a{0}, queue, {1}))"
)


def parts_for(
    ordinal: int,
    kinds: dict[int, str],
    reads: set[int],
    fits: Callable[[int, str], str],
    at_home: Callable[[int], str],
) -> dict[str, Any]:
    """For a launch on the current stream of PyTorch or CuPy, if it has their arrays.

    `fits` and `at_home` give the conditions that a pointer's layout, and an `Array` for it, must meet.
    """
    select = [_IS[kind].format(n) for n, kind in kinds.items()]
    layouts: list[str] = []
    ordered, holds = [], []
    pointers = {n: {"own": f"a{n}._ptr", "none": "0"}.get(kind, f"p{n}") for n, kind in kinds.items()}
    current = [_CURRENT_QUEUE[kind].format(ordinal) for kind in _CURRENT_QUEUE if kind in kinds.values()]
    own = [n for n, kind in kinds.items() if kind == "own"]
    if current:
        queue = current[0]
        layouts += ["(stream is None or stream._resource.stream_queue is queue)"]
        layouts += [f"{other} is queue" for other in current[1:]]
    else:
        queue = f"a{own[0]}._resource.owner.queue if stream is None else " if own else ""
        queue += "stream._resource.stream_queue"
    if "torch" in kinds.values():
        select.append("not dispatch_modes()")
    for n, kind in kinds.items():
        is_write = n not in reads
        if kind == "own":
            layouts.append(fits(n, f"a{n}._layout"))
            uses = f"(), (m{n},)" if is_write else f"(m{n},), ()"
            ordered.append(f"({at_home(n)} or not m{n}.is_foreign and claim(queue, {uses}))")
        elif kind == "torch":
            layout = TENSOR_LAYOUT.format(n, is_write, ptr=f"data_ptr(a{n})", storage=f"storage_of(a{n})")
            ordered.append(fits(n, layout))
        elif kind == "cupy":
            layouts.append(
                f"type(c{n} := (d := a{n}.data).mem) is POOLED and d.device_id == {ordinal}"
                f" and a{n}._c_contiguous and element_keys[a{n}.dtype] in accepted{n}"
                f" and not (p{n} := d.ptr) % a{n}.itemsize"
            )
            holds.append(f"hold_for(c{n}, queue)")
        elif kind == "jax":
            ordered.append(fits(n, f"(j{n} := borrow_jax(a{n}, queue))[2]"))
            pointers[n] = f"j{n}[1]"
            holds.append(f"j{n}[0]")
    if holds:
        ordered.append(f"({_need_no_hold(kinds)} or hold(queue, {', '.join(holds)}))")
    return {
        "select": "".join(f"{check} and " for check in select),
        "find_queue": f"queue = {queue}",
        "layouts": layouts,
        "ordered": ordered,
        "claim": "",
        "pointers": pointers,
    }


def _need_no_hold(kinds: dict[int, str]) -> str:
    """A condition under which `hold_for` would hold no block `c{n}`."""
    if "jax" in kinds.values():
        return "False"
    pools = "".join([f"c{n}.pool is " for n, kind in kinds.items() if kind == "cupy"])
    return f"{pools}(o := queue.cupy_pool)[0] and len(o[1]) == 1 and o[2] in o[1]"


def kind_of(value: Any, names: dict[str, Any]) -> str:
    """Whose array it is, if the generated function can take it. What that needs is put in its `names`."""
    torch, cupy, jax = map(imported, ("torch", "cupy", "jax"))
    if isinstance(value, ArrayBase):
        return "own"
    if value is None:
        return "none"
    if torch and type(value) in (torch.Tensor, torch.nn.Parameter):
        names.update(
            TENSORS={torch.Tensor, torch.nn.Parameter}, torch_stream=torch._C._cuda_getCurrentRawStream
        )
        names.update(dispatch_modes=torch._C._len_torch_dispatch_stack)
        # Python is slow to find a method on a tensor.
        names.update(data_ptr=torch.Tensor.data_ptr, storage_of=torch.Tensor.untyped_storage)
        return "torch"
    if cupy and type(value) is cupy.ndarray:
        names.update(CUPY=cupy.ndarray, POOLED=cupy.cuda.memory.PooledMemory)
        names.update(cupy_stream=cupy.cuda.get_current_stream, element_keys=element_keys)
        return "cupy"
    if jax and isinstance(value, jax.Array):
        names.update(JAX=type(value))
        return "jax"
    return ""


def dtype_of(value: Any, kind: str) -> DType:
    if kind == "own":
        return value._layout.dtype  # type: ignore[no-any-return]
    return _torch_tensors.dtype_of(value.dtype) if kind == "torch" else np.dtype(value.dtype)
