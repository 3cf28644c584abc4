"""`dynacuda.jax`."""

import collections
import dataclasses
import functools

import numpy as np
import pytest

import dynacuda as dc
import dynacuda.jax
from dynacuda.safe import blas

SOURCE = """
#include <cuda_bf16.h>
#define EACH for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i = n)
__global__ void scaled(const float *x, float *y, float a, int n) {
    for (long long start = clock64(); clock64() - start < 10000000;);  // So that a missing wait shows.
    EACH y[i] = a * x[i];
}
__global__ void accumulate(const float *x, float *y, int n) { EACH y[i] += x[i]; }
__global__ void widen(const __nv_bfloat16 *x, float *y, int n) { EACH y[i] = x[i]; }
"""


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pytest.importorskip("jax")


def call_on_host(launch, devices, context, results, *inputs):
    launch([*map(np.asarray, inputs)], [*map(np.asarray, results)])


@pytest.fixture
def on_cpu(jax, monkeypatch):
    """JAX, with operators whose functions get NumPy's views of XLA's buffers."""
    monkeypatch.setattr(dynacuda.jax, "_call", call_on_host)
    with jax.default_device(jax.devices("cpu")[0]):
        yield jax


@functools.cache
def program():
    return dc.compile(SOURCE)


def launch(name, x, *rest, **options):
    program()[name](x, *rest, x.size, total_threads=x.size, **options)


def scale(x, *, a=2.0, out):
    launch("scaled", x, out, a)


def like(x, *others, **constants):
    return x


@pytest.mark.gpu
def test_it_runs_between_jaxs_own_work_eagerly_and_under_jit_scan_and_vmap(jax):
    scaled, x = dynacuda.jax.operator(outputs=like)(scale), jax.numpy.arange(12.0).reshape(3, 4)

    def function(x):
        return scaled(scaled(x.T + 1), a=5.0).T - 1

    for wrapped in (function, jax.jit(function), jax.jit(jax.vmap(function))):
        for _ in range(2):
            np.testing.assert_array_equal(wrapped(x), 10 * np.asarray(x) + 9)
    np.testing.assert_array_equal(jax.lax.fori_loop(0, 3, lambda _, x: scaled(x), x), 8 * np.asarray(x))
    assert scaled(x[:0]).shape == (0, 4)


@pytest.mark.gpu
def test_gradients_come_from_backward_or_from_a_custom_vjp(jax):
    scaled = dynacuda.jax.operator(outputs=like)(scale)
    built_in = dynacuda.jax.operator(outputs=like, backward=lambda grad, a: scaled(grad, a=a))(scale)
    by_hand = jax.custom_vjp(lambda x: scaled(x, a=3.0))
    by_hand.defvjp(lambda x: (by_hand(x), None), lambda _, gradient: (scaled(gradient, a=3.0),))
    x = jax.numpy.arange(4.0)
    for function in (functools.partial(built_in, a=3.0), by_hand):
        gradient = jax.jit(jax.grad(lambda x, function=function: (function(x) ** 2).sum()))(x)
        np.testing.assert_array_equal(gradient, 18 * np.arange(4))


@pytest.mark.gpu
def test_it_works_on_xlas_own_buffers_and_a_donated_one_in_place(jax):
    addresses = []

    @dynacuda.jax.operator(mutates=["y"])
    def accumulate(x, y):
        addresses[:] = x.ptr, y.ptr
        launch("accumulate", x, y)

    x, y = jax.numpy.ones(64), jax.numpy.full(64, 5.0)
    assert accumulate(x, y)[0] == 6 and y[0] == 5
    expected = [x.unsafe_buffer_pointer(), y.unsafe_buffer_pointer()]
    result = jax.jit(accumulate, donate_argnums=1)(x, y).block_until_ready()
    assert addresses == expected and result.unsafe_buffer_pointer() == expected[1] and result[0] == 6


@pytest.mark.gpu
def test_the_function_may_use_libraries_other_streams_and_small_floats(jax, stream):
    @dynacuda.jax.operator(outputs=lambda x: [jax.ShapeDtypeStruct(x.shape, "float32")] * 2)
    def both(x, *, out):
        wide = stream.empty(x.shape, "float32")
        launch("widen", x, wide)
        blas.matmul(wide, wide, out=out[0])
        launch("scaled", wide, out[1], 2.0, stream=stream)

    for _ in range(2):
        square, twice = jax.jit(lambda x: [each + 1 for each in both(x + 1)])(
            jax.numpy.ones((8, 8), "bfloat16")
        )
        assert (square[0, 0], twice[0, 0]) == (33, 5)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_fp8_goes_in_and_out_but_narrower_types_are_refused(jax, dtype):
    flip = dynacuda.jax.operator(outputs=like)(lambda x, *, out: out.copy_from(x[::-1]))
    x = jax.numpy.arange(4.0)
    with pytest.raises(Exception, match="cannot take int4"):
        flip(x.astype("int4")).block_until_ready()
    assert flip(x.astype(dtype)).astype("float32").tolist() == [3, 2, 1, 0]


@pytest.mark.gpu
def test_an_input_is_read_only_and_no_array_outlives_the_call(jax):
    kept = []
    dynacuda.jax.operator(outputs=like)(lambda x, *, out: kept.extend([x, out[1:]]))(
        jax.numpy.ones(4)
    ).block_until_ready()
    assert kept[0].is_readonly
    with pytest.raises(dc.ClosedError, match="until the operator's function returned"):
        kept[1].fill(0)
    with pytest.raises(Exception, match="expected an array of float32, got int32"):
        dynacuda.jax.operator(outputs=like)(scale)(jax.numpy.ones(4, "int32")).block_until_ready()
    # JAX would raise its last call's error again at exit.
    dynacuda.jax.operator(outputs=like)(scale)(jax.numpy.ones(4)).block_until_ready()


@pytest.mark.gpu
def test_a_plain_launch_under_jit_says_what_to_use(jax):
    with pytest.raises(TypeError, match=r"dynacuda\.jax\.operator"):
        jax.jit(lambda x: launch("accumulate", x, x))(jax.numpy.ones(4))


def test_tracing_needs_no_gpu_and_mistakes_are_refused(jax):
    made = dynacuda.jax.operator(outputs=like, mutates="y", backward=lambda grad: grad)(
        lambda x, y, *, out: None
    )
    x, y = jax.ShapeDtypeStruct((2,), "float32"), jax.ShapeDtypeStruct((3,), "float32")
    assert jax.eval_shape(made, x, y) == (x, y)
    assert jax.eval_shape(jax.grad(lambda x, y: made(x, y)[1].sum(), 1), x, y) == y
    with pytest.raises(TypeError, match="a is keyword-only, and so a constant"):
        jax.eval_shape(lambda x: dynacuda.jax.operator(outputs=like)(scale)(x, a=x), x)
    with pytest.raises(TypeError, match="outputs= must say"):
        dynacuda.jax.operator()(scale)


@pytest.mark.gpu
def test_inside_shard_map_on_a_gpu(jax):
    plain = dynacuda.jax.operator(outputs=like)(scale)
    scaled = dynacuda.jax.operator(outputs=like, backward=lambda grad, a: plain(grad, a=a))(scale)
    add = dynacuda.jax.operator(mutates="y", backward=lambda grad: (grad, grad))(
        lambda x, y: launch("accumulate", x, y)
    )
    split, whole = jax.sharding.PartitionSpec("i"), jax.sharding.PartitionSpec()
    mapped = jax.shard_map(
        lambda x, y: jax.lax.fori_loop(0, 3, lambda _, x: scaled(x), add(x, y)),
        mesh=jax.sharding.Mesh(np.array(jax.devices()[:1]), ("i",)),
        in_specs=(split, whole),
        out_specs=split,
    )
    x, y = jax.numpy.arange(4.0), jax.numpy.ones(4)
    assert jax.jit(mapped)(x, y).tolist() == [8, 16, 24, 32]
    gradients = jax.jit(jax.grad(lambda x, y: mapped(x, y).sum(), (0, 1)))(x, y)
    assert [each.tolist() for each in gradients] == [[8] * 4] * 2


def compare_inside_shard_map():
    """Operators against JAX's own arithmetic, on four devices."""
    import jax
    from jax.sharding import PartitionSpec as P

    dynacuda.jax._call = call_on_host

    @dynacuda.jax.operator(outputs=like, backward=lambda grad, x, w: (times(grad, w), times(grad, x)))
    def times(x, w, *, out):
        out[...] = x * w

    @dynacuda.jax.operator(mutates="w", backward=lambda grad, x, w: (grad * w, grad * x, None, None))
    def times_in_place(x, w, count=1, absent=None):
        w *= x * count

    @dynacuda.jax.operator(
        outputs=like,
        backward=lambda grad, w: (grad * w, np.zeros(w.shape, w.dtype), np.zeros((), jax.float0)),
    )
    def times_frozen(x, w, count=1, *, out):
        out[...] = x * w

    def looped(multiply):
        return lambda x, w: jax.lax.fori_loop(0, 2, lambda _, y: multiply(y, w), x * w)

    def outcome(function, specs, is_checked):
        mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), ("i", "j"))
        mapped = jax.shard_map(
            function, mesh=mesh, in_specs=specs, out_specs=P("i", "j"), check_vma=is_checked
        )
        shapes = [[4 if axis else 2 for axis in spec] for spec in specs]
        x, w = [
            np.arange(1, rows * columns + 1, dtype="float32").reshape(rows, -1) for rows, columns in shapes
        ]
        value, pull_back = jax.vjp(jax.jit(mapped), x, w)
        return value, *pull_back(np.arange(16, dtype="float32").reshape(4, 4))

    both, rows, columns, neither = P("i", "j"), P("i", None), P(None, "j"), P(None, None)
    multiply = jax.numpy.multiply
    for ours, theirs, specs, is_checked in [
        (times, multiply, (both, both), True),
        (times, multiply, (both, neither), True),
        (times, multiply, (both, neither), False),
        (times, multiply, (rows, columns), True),
        (times, multiply, (neither, rows), True),
        (times, multiply, (neither, neither), True),
        (times_in_place, multiply, (both, neither), True),
        (times_frozen, lambda x, w: x * jax.lax.stop_gradient(w), (rows, columns), True),
        (looped(times), looped(multiply), (both, rows), True),
        (jax.vmap(times), multiply, (rows, columns), True),
        (jax.checkpoint(times), multiply, (rows, columns), True),
    ]:
        found, expected = outcome(ours, specs, is_checked), outcome(theirs, specs, is_checked)
        for pair in zip(found, expected, strict=True):
            np.testing.assert_array_equal(*pair, err_msg=f"{ours} of {specs}")


def test_inside_shard_map_values_and_gradients_are_those_of_jaxs_own_operations(jax, python):
    result = python(
        "from tests.operators.test_jax_operator import compare_inside_shard_map as run; run()",
        env={"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=4"},
    )
    assert result.returncode == 0, result.stderr


def test_a_result_that_differs_between_devices_cannot_pass_for_replicated(jax):
    made, spec = dynacuda.jax.operator(outputs=like)(scale), jax.sharding.PartitionSpec
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:1]), ("i",))

    def trace(function):
        mapped = jax.shard_map(function, mesh=mesh, in_specs=spec("i"), out_specs=spec())
        jax.eval_shape(mapped, np.ones(2, "float32"))

    with pytest.raises(ValueError, match="replicat"):
        trace(made)
    if hasattr(jax.typeof(1.0), "manual_axis_type"):
        with pytest.raises(TypeError, match="cannot take an unreduced array"):
            trace(lambda x: made(jax.lax.pcast(x, "i", to="unreduced")))


Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Settings:
    gain: object


def test_constants_that_are_equal_but_not_the_same_each_compile_once(on_cpu):
    def constants():
        numbers = [0, False, 0.0, -0.0, 0j, complex(0, -0.0), np.float32(0), np.float32(-0.0), np.float16(0)]
        pairs = [(1, 2), (1.0, 2.0), (True, 2), Point(1, 2)]
        wrappers = [lambda a: a, lambda a: ((a,),), lambda a: frozenset([a]), Settings]
        return [wrap(each) for wrap in wrappers for each in numbers + pairs]

    traced, called = [], []
    made = dynacuda.jax.operator(outputs=lambda x, a: traced.append(a) or x)(
        lambda x, *, a, out: called.append(a)
    )
    for each in constants() + constants():
        made(np.ones(1, "float32"), a=each).block_until_ready()
    assert repr(traced) == repr(constants()) and repr(called) == repr(constants() * 2)


def test_a_mutated_input_may_be_none(on_cpu):
    @dynacuda.jax.operator(
        outputs=like, mutates=["first", "second"], backward=lambda grad_0: (2 * grad_0, None, None)
    )
    def double(x, first=None, second=None, *, out):
        out[...] = 2 * x
        assert first is None
        if second is not None:
            second += 1

    x = on_cpu.numpy.ones(1)
    assert on_cpu.tree.map(lambda each: each.item(), double(x)) == (2, None, None)
    assert on_cpu.tree.map(lambda each: each.item(), double(x, second=5 * x)) == (2, None, 6)
    assert on_cpu.grad(lambda x: double(x)[0].sum())(x).item() == 2
    assert dynacuda.jax.operator(mutates="y")(lambda x, y=None: None)(x) is None
    with pytest.raises(TypeError, match="second must be an array or None, not a tuple"):
        double(x, second=(x, x))


def test_importing_the_modules_imports_no_framework(python):
    result = python(
        "import sys, dynacuda.jax, dynacuda.torch; assert not {'jax', 'torch'} & sys.modules.keys()"
    )
    assert result.returncode == 0, result.stderr
