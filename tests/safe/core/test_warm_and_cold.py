"""Whether a call is accepted, and what it does, never depends on what ran before.

Each example is a good call with one or two arguments in disguise. It is made first thing in one scene,
and in another after the good call has opened every fast path. The two must agree, and so must a repeat.
"""

import enum
import fractions
import random
import re
import types
import warnings

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import blas, memory
from tests.safe import kernels
from tests.safe.core.calls import EVERY_COMBINATION, LENGTH, Scene

SOURCE = """extern "C" __global__ void mixed(
    const int *x, int *y, int a, unsigned char b, long long c, unsigned d, float e, double f, bool g) {}"""
INTEGERS = [np.dtype(code).type for code in np.typecodes["AllInteger"][:10]]


class Index:
    def __init__(self, value):
        self.value = value

    def __index__(self):
        return int(self.value)


def closed(handle):
    handle.close()
    return handle


def frozen(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def converted(kind):
    return lambda s, v: np.array(v).astype(kind)[()]


# A disguise takes the scene and the good value. The name says what it makes.
ANYTHING = {
    "None": lambda s, v: None,
    "a string": lambda s, v: "1",
    "an object": lambda s, v: object(),
    "an Array": lambda s, v: s.spare,
    "a Stream": lambda s, v: s.stream,
    "an Event": lambda s, v: s.stream.record(),
    "a BoundLaunch": lambda s, v: s.store.bind(s.spare, 0, 0, grid=1, block=1),
    "a Graph": lambda s, v: empty_graph(s),
    "a Handle": lambda s, v: dc.Handle(1, None, device=s.device),
    "a Device": lambda s, v: s.device,
    "0": lambda s, v: 0,
}
NUMBER = {
    **{kind.__name__: converted(kind) for kind in [*INTEGERS, np.float16, np.float32, np.float64, np.bool_]},
    **{kind.__name__ + "()": lambda s, v, kind=kind: kind(v) for kind in (float, bool, complex, Index)},
    "a Fraction": lambda s, v: fractions.Fraction(v),
    "an IntEnum": lambda s, v: enum.IntEnum("Number", {"IT": int(v)}).IT,
    "an array of no axes": lambda s, v: np.array(v),
    "an array of one": lambda s, v: np.array([v]),
    "negative": lambda s, v: -v,
    "plus a half": lambda s, v: v + 0.5,
    "nan": lambda s, v: float("nan"),
    "1e300": lambda s, v: 1e300,
    "plus 2**32": lambda s, v: v + 2**32,
    "plus 2**64": lambda s, v: v + 2**64,
    "2**31": lambda s, v: 2**31,
    "the greatest uint8": lambda s, v: np.uint8(255),
    "the greatest int8": lambda s, v: np.int8(127),
    "the greatest int32": lambda s, v: np.int32(2**31 - 1),
}
EXTENT = {
    **NUMBER,
    **{f"({name},)": lambda s, v, make=make: (make(s, v),) for name, make in NUMBER.items()},
    **{f"[{name}, 1]": lambda s, v, make=make: [make(s, v), 1] for name, make in NUMBER.items()},
    "()": lambda s, v: (),
    "four axes": lambda s, v: (v, 1, 1, 1),
    "a product that wraps in uint8": lambda s, v: (np.uint8(128), np.uint8(2)),
}
AXES = {
    **{f"({name}, ...)": lambda s, v, make=make: (make(s, v[0]), *v[1:]) for name, make in NUMBER.items()},
    "a list": lambda s, v: list(v),
    "an array": lambda s, v: np.array(v),
    "an iterator": lambda s, v: iter(v),
}
ARRAY = {
    "a view": lambda s, v: v[...],
    "closed": lambda s, v: closed(v[...]),
    "closed itself": lambda s, v: closed(v),
    "strided": lambda s, v: v[::2],
    "reversed": lambda s, v: v[::-1],
    "offset": lambda s, v: v[1:],
    "empty": lambda s, v: v[:0],
    "transposed": lambda s, v: v.reshape(4, 4).T,
    "read-only": lambda s, v: v.broadcast_to(v.shape),
    "float32": lambda s, v: v.view("float32"),
    "uint32": lambda s, v: v.view("uint32"),
    "of another stream": lambda s, v: s.other.zeros(v.shape, v.dtype),
    "of the last device": lambda s, v: dc.devices()[-1].create_stream().zeros(v.shape, v.dtype),
    "used elsewhere since": lambda s, v: (v.copy_from(v.copy(), stream=s.other), v)[1],
    "pinned": lambda s, v: zeroed(memory.pinned(v.shape, v.dtype)),
    "an interface": lambda s, v: types.SimpleNamespace(__cuda_array_interface__=v.__cuda_array_interface__),
    "its address": lambda s, v: v.ptr,
    "on the host": lambda s, v: np.zeros(v.shape, v.dtype),
}
HOST = {
    "a list": lambda s, v: v.tolist(),
    "a memoryview": lambda s, v: memoryview(v),
    "read-only": lambda s, v: frozen(v),
    "strided": lambda s, v: np.repeat(v, 2)[::2],
    "reversed": lambda s, v: v[::-1],
    "shorter": lambda s, v: v[1:],
    "reshaped": lambda s, v: v.reshape(4, 4),
    "float32": lambda s, v: v.view("float32"),
    "swapped": lambda s, v: v.astype(v.dtype.newbyteorder()),
    "masked": lambda s, v: np.ma.masked_array(v, v > 3),
    "misaligned": lambda s, v: np.frombuffer(bytearray(b"\0" + v.tobytes()), v.dtype, offset=1),
    "pinned": lambda s, v: zeroed(memory.pinned(v.shape, v.dtype)).as_numpy(),
}
STREAM = {
    "the other": lambda s, v: s.other,
    "closed": lambda s, v: closed(s.device.create_stream()),
    "closed itself": lambda s, v: closed(s.stream),
    "its handle": lambda s, v: s.stream.handle,
    "a protocol": lambda s, v: types.SimpleNamespace(__cuda_stream__=s.stream.__cuda_stream__),
    "of the last device": lambda s, v: dc.devices()[-1].create_stream(),
    "the legacy one": lambda s, v: s.device.legacy_stream,
}
DTYPE = {
    "a dtype": lambda s, v: np.dtype(v),
    "a type": lambda s, v: np.dtype(v).type,
    "swapped": lambda s, v: np.dtype(v).newbyteorder(),
    "with metadata": lambda s, v: np.dtype(v, metadata={"unit": "m"}),
    "bytes": lambda s, v: v.encode(),
    "fields": lambda s, v: [("a", v)],
    "a subarray": lambda s, v: (v, 2),
    "objects": lambda s, v: object,
}
FLAG = {"False": lambda s, v: False, "1": lambda s, v: 1, "an array": lambda s, v: np.ones(2)}


def zeroed(array):
    array.fill(0)
    return array


def empty_graph(s):
    with s.stream.capture() as graph:
        pass
    return graph


def launcher(s):
    kernel = dc.compile(SOURCE)["mixed"]  # A new one, which remembers nothing.
    return lambda x, y, a, b, c, d, e, f, g, **options: kernel(x, y, a, b, c, d, e, f, g, **options)


def bound(s):
    launch = s.add.bind(s.x, s.y, 1, LENGTH, 0, grid=1, block=LENGTH)
    return lambda x, y, stream: launch()


def graph(s):
    with s.stream.capture() as made:
        kernels.add(s.x, s.y)
    return lambda x, y, stream: made.launch(stream=stream)


def operand(s):
    return s.stream.to_device(np.arange(LENGTH, dtype="float32").reshape(4, 4))


X, Y = (lambda s: s.x, ARRAY), (lambda s: s.y, ARRAY)
ON = (lambda s: s.stream, STREAM)
ARGUMENTS = {"x": X, "y": Y, **dict.fromkeys("abcd", (1, NUMBER)), "e": (1.0, NUMBER), "f": (1.0, NUMBER)}
ARGUMENTS |= {"g": (True, NUMBER), "stream": ON, "shared_memory": (0, NUMBER)}
# A shape must not be one that takes gigabytes.
SHAPE = {name: make for name, make in EXTENT.items() if not re.search(r"2\*\*3|greatest int32", name)}
SHAPES = {name: make for name, make in AXES.items() if not re.search(r"2\*\*3|greatest int32", name)}
GEOMETRY = {"grid": (2, EXTENT), "block": (32, EXTENT)}
ALLOCATION = {"shape": (1, SHAPE), "dtype": ("int32", DTYPE)}
TRANSFER = {"array": Y, "host": (lambda s: np.arange(LENGTH, dtype="int32") + 5, HOST)}
TRANSFER |= {"stream": ON, "wait": (True, FLAG)}
PRODUCT = {"a": (operand, ARRAY), "b": (operand, ARRAY), "out": (operand, ARRAY), "stream": ON}
PRODUCT |= {"alpha": (1, NUMBER), "beta": (0, NUMBER), "tf32": (False, FLAG)}


def method(function):
    return lambda s: function


# What makes the function; each parameter's good value and its disguises; how many calls warm it.
CALLS = {
    "launch": (launcher, ARGUMENTS | {"grid": (1, EXTENT), "block": (32, EXTENT)}, 3),
    "launch with axes": (launcher, ARGUMENTS | {"grid": ((1, 2), AXES), "block": ((32, 2, 1), AXES)}, 3),
    "launch by threads": (launcher, ARGUMENTS | {"total_threads": (100, EXTENT), "block": (64, EXTENT)}, 3),
    "cluster launch": (launcher, ARGUMENTS | GEOMETRY | {"cluster": (2, EXTENT)}, 3),
    "cluster launch with axes": (launcher, ARGUMENTS | GEOMETRY | {"cluster": ((2, 1), AXES)}, 3),
    "cooperative launch": (launcher, ARGUMENTS | GEOMETRY | {"cooperative": (True, FLAG)}, 3),
    "wait": (lambda s: s.other.wait, {"other": ON}, 3),
    "record": (
        method(lambda stream, timing: stream.record(timing=timing)),
        {"stream": ON, "timing": (True, FLAG)},
        3,
    ),
    "index": (
        method(lambda y, start: (y[start], y[start:], y.reshape(4, 4)[:start, start])),
        {"y": Y, "start": (1, NUMBER)},
        3,
    ),
    "reshape": (method(lambda y, shape: y.reshape(shape)), {"y": Y, "shape": ((1, LENGTH), AXES)}, 3),
    "bound launch": (bound, {"x": X, "y": Y, "stream": ON}, 3),
    "hot bound launch": (bound, {"x": X, "y": Y, "stream": ON}, 300),
    "graph": (graph, {"x": X, "y": Y, "stream": ON}, 3),
    "empty": (lambda s: s.stream.empty, ALLOCATION, 3),
    "empty with axes": (lambda s: s.stream.empty, ALLOCATION | {"shape": ((1, 3), SHAPES)}, 3),
    "zeros": (lambda s: s.stream.zeros, ALLOCATION, 3),
    "upload": (method(lambda array, host, **options: array.copy_from(host, **options)), TRANSFER, 3),
    "download": (method(lambda array, host, **options: array.to_numpy(out=host, **options)), TRANSFER, 130),
    "copy": (method(lambda x, y, stream: y.copy_from(x, stream=stream)), {"x": X, "y": Y, "stream": ON}, 3),
    "fill": (
        method(lambda y, value, stream: y.fill(value, stream=stream)),
        {"y": Y, "value": (1, NUMBER), "stream": ON},
        3,
    ),
    "fill with other values": (
        method(lambda y, value, stream: tuple(y.fill(each, stream=stream) for each in (5, 6, value))),
        {"y": Y, "value": (1, NUMBER), "stream": ON},
        3,
    ),
    "matmul": (method(blas.matmul), PRODUCT, 3),
}


# Always tried. Other disguises are sampled.
SUSPECTS = {"uint8", "(uint8,)", "float()", "(float(), ...)", "a BoundLaunch", "a Graph", "closed itself"}


def examples(name):
    """Dictionaries from a parameter to the name of its disguise: none, single ones, then pairs."""
    generator = random.Random(name)
    parameters = CALLS[name][1]
    singles = [(key, each) for key, (_, disguises) in parameters.items() for each in ANYTHING | disguises]
    suspects = [(key, each) for key, each in singles if each in SUSPECTS and len(key) > 1]
    chosen = singles if EVERY_COMBINATION else suspects + generator.sample(singles, len(singles) // 6)
    pairs = [generator.sample(singles, 2) for _ in range(200 if EVERY_COMBINATION else 8)]
    return [{}, *(dict([single]) for single in dict.fromkeys(chosen)), *map(dict, pairs)]


def outcomes(name, example, fake, *, is_warm):
    """What the disguised call does, twice over."""
    make, parameters, warm_ups = CALLS[name]
    s = Scene()
    function = make(s)
    good = {key: value(s) if callable(value) else value for key, (value, _) in parameters.items()}
    streams = {"stream": s.stream, "other": s.other}
    views = {"x": s.x[...], "y": s.y[...]}
    for _ in range(warm_ups if is_warm else 0):
        function(**good)
    if is_warm:  # Undoes what the warming wrote, without taking any array off its stream.
        s.y.copy_from(np.zeros(LENGTH, "int32"))
        if "host" in good:
            good["host"][...] = parameters["host"][0](s)
        if "out" in good:
            good["out"].copy_from(operand(s))
    given = dict(good)
    try:
        for key, disguise in example.items():
            given[key] = (ANYTHING | parameters[key][1])[disguise](s, good[key])
    except dc.ClosedError:
        return None  # One disguise closed what the other needs.
    names = {value.ptr: key for key, value in views.items()}
    results = []
    for _ in range(2):
        if fake:
            fake.clear_launches()
        try:
            result = function(**given)
        except Exception as error:
            results.append((type(error), re.sub(r"0x[0-9a-f]+|\d{11,}", "ADDRESS", str(error))))
        else:
            launches = fake.launches() if fake else []
            results.append([summary(result, name), launches, views["y"].to_numpy().tolist()])
    handles = {stream.handle: key for key, stream in streams.items() if not stream.closed}
    for result in results:
        if isinstance(result, list):
            result[1] = [describe(launch, names, handles) for launch in result[1]]
    return results


def summary(result, name):
    if isinstance(result, tuple):
        return [summary(each, name) for each in result]
    if isinstance(result, dc.Event):
        return bool(result._has_timing)
    if not isinstance(result, dc.Array | np.ndarray):
        return result
    form = repr((result.shape, result.strides, result.dtype, result.dtype.metadata))
    if name.startswith("empty") or result.size > 1000:
        return form
    return form, (result.to_numpy() if isinstance(result, dc.Array) else result).tobytes()


def describe(launch, names, handles):
    def argument(data):
        value = int.from_bytes(data, "little")
        return next(
            (f"{key}+{value - ptr}" for ptr, key in names.items() if 0 <= value - ptr < 64), "elsewhere"
        )

    pointers = 2 if launch.name in ("mixed", "slow_add") else len(launch.arguments)
    arguments = [*map(argument, launch.arguments[:pointers]), *launch.arguments[pointers:]]
    geometry = launch.grid, launch.block, launch.shared_memory, launch.attributes
    return launch.name, geometry, arguments, handles.get(launch.stream)


def require_agreement(name, fake):
    differences, accepted, refused = [], 0, 0
    for example in examples(name):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            cold, warm = (outcomes(name, example, fake, is_warm=is_warm) for is_warm in (False, True))
        # The test driver finishes only what is waited for, and each wait asks after every dropped stream.
        dc.Device(0).synchronize()
        if cold != warm:
            differences.append(f"{example}\n  cold: {cold}\n  warm: {warm}")
        elif cold and cold[0] != cold[1] and not is_used_up(example):
            differences.append(f"{example}\n  first:  {cold[0]}\n  second: {cold[1]}")
        elif cold:
            accepted += isinstance(cold[0], list)
            refused += isinstance(cold[0], tuple)
    if differences:
        pytest.fail(f"{len(differences)} examples differ:\n" + "\n".join(differences[:5]), pytrace=False)
    assert accepted > 1
    assert refused > 1 or "bound" in name


def is_used_up(example):
    """Whether the first call changes what the second is given."""
    return "an iterator" in example.values() or "beta" in example


@pytest.mark.parametrize("name", [name for name in CALLS if name != "matmul"])
def test_a_warm_call_does_what_a_cold_one_does(fake, name):
    require_agreement(name, fake)


@pytest.mark.gpu
def test_a_warm_product_is_a_cold_one(device):
    require_agreement("matmul", None)
