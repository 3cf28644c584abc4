"""`dynacuda.jax`."""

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


def test_importing_the_modules_imports_no_framework(python):
    result = python(
        "import sys, dynacuda.jax, dynacuda.torch; assert not {'jax', 'torch'} & sys.modules.keys()"
    )
    assert result.returncode == 0, result.stderr
