"""Random numbers: distributions on the host and on the GPU, and what is particular to each."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import dynacuda as dc
from dynacuda.safe.random import Generator, HostGenerator, _draws
from dynacuda.safe.random._host import spread
from tests.safe.room import require_free
from tests.safe.strided import LAYOUTS, Placed, in_threads, require_library

PSEUDO = ["philox", "xorwow", "mrg32k3a", "mtgp32", "mt19937"]
QUASI = ["sobol32", "sobol64", "scrambled_sobol32", "scrambled_sobol64"]
INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
COUNT = 20_001
UNLIKELY = 1e-4


@pytest.fixture(autouse=True)
def _curand():
    require_library("curand")


@pytest.fixture(params=[HostGenerator, pytest.param(Generator, marks=pytest.mark.gpu)])
def make(request):
    return request.param


def host(result):
    return result.to_numpy() if isinstance(result, dc.Array) else result


def seed_for(kind):
    return 7 if kind in PSEUDO else None


@pytest.mark.parametrize("kind", PSEUDO + QUASI)
def test_each_kind_follows_each_distribution(make, kind):
    generator = make(seed_for(kind), kind=kind)
    for dtype in ("float32", "float64"):
        for result, distribution in [
            (generator.uniform(COUNT, dtype), stats.uniform()),
            (generator.uniform(COUNT, dtype, low=-3, high=5), stats.uniform(-3, 8)),
            (generator.normal(COUNT, dtype, mean=2, std=3), stats.norm(2, 3)),
            (generator.lognormal(COUNT, dtype, mean=1, std=0.5), stats.lognorm(0.5, scale=np.e)),
        ]:
            assert (result.shape, result.dtype) == ((COUNT,), dtype)
            assert stats.kstest(host(result), distribution.cdf).pvalue > UNLIKELY
    for lam in (0.5, 30, 400_000):
        counts = host(generator.poisson(COUNT, lam=lam))
        assert abs(counts.mean() - lam) < 5 * (lam / COUNT) ** 0.5 + 1e-6 * lam
        assert counts.var() == pytest.approx(lam, rel=0.08)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_cover_their_range_evenly(make, dtype):
    generator, limits = make(1), np.iinfo(dtype)
    lowest, end = limits.min, limits.max + 1
    for low, high in [(None, None), (None, 6), (end - 3, end), (lowest, lowest + (end - lowest) // 4 * 3)]:
        result = host(generator.integers(COUNT, dtype, low=low, high=high))
        low, high = (lowest, end) if high is None else (low or 0, high)
        assert result.dtype == dtype
        assert low <= int(result.min()) <= int(result.max()) < high
        bins = 3 if (high - low) % 3 == 0 else 4
        for classify in (lambda x: x % bins, lambda x: (x - low) * bins // (high - low)):  # noqa: B023
            assert (
                stats.chisquare(np.bincount([*map(classify, result.tolist())], minlength=bins)).pvalue
                > UNLIKELY
            )


@given(
    st.lists(st.integers(0, 2**64 - 1), min_size=1, max_size=2),
    st.integers(1, 2**64 - 1),
    st.integers(-(2**63), 0),
)
def test_bits_are_spread_by_exact_arithmetic(words, span, low):
    fraction = words[0] << 64 | (words[1] if words[1:] else 0)
    assert spread(np.array([words], np.uint64), low, span).tolist() == [
        (low + (fraction * span >> 128)) % 2**64
    ]


def test_a_seed_repeats_its_numbers_and_an_offset_skips_them(make):
    for kind in ("philox", "xorwow", "mrg32k3a", "sobol32"):
        first = host(make(seed_for(kind), kind=kind).uniform(1000))
        assert np.array_equal(host(make(seed_for(kind), kind=kind, offset=100).uniform(900)), first[100:])
    unseeded = make()
    first = host(unseeded.normal(8))
    assert np.array_equal(host(make(unseeded.seed).normal(8)), first)
    assert not np.array_equal(host(unseeded.normal(8)), first)
    assert not np.array_equal(host(make().normal(8)), first)


@pytest.mark.parametrize("bits", [32, 64])
def test_sobol_points_equal_scipys(make, bits):
    expected = stats.qmc.Sobol(3, scramble=False).random(64).T
    assert np.allclose(
        host(make(kind=f"sobol{bits}", dimensions=3).uniform((3, 64), float)), expected, atol=1e-6
    )
    raw = host(make(kind=f"sobol{bits}", dimensions=3).integers((3, 64), f"uint{bits}"))
    assert np.array_equal(raw / 2.0**bits, expected)


@pytest.mark.parametrize("shape", [(), 0, (2, 0), 1, (3, 5)])
def test_results_have_the_shape_asked_for(make, shape):
    generator = make(0)
    for name in ("uniform", "normal", "lognormal", "poisson", "integers"):
        assert getattr(generator, name)(shape).shape == np.empty(shape).shape


def test_threads_that_share_a_generator_get_distinct_parts_of_its_sequence(make):
    generator = make(3)
    parts = in_threads(lambda _: [host(generator.integers(4096, "uint32")) for _ in range(10)])
    assert np.array_equal(np.sort(parts, None), np.sort(host(make(3).integers(40 * 4096, "uint32"))))


def test_a_draw_in_several_calls_equals_one_call(make, monkeypatch):
    whole = host(make(4).uniform(10_001))
    monkeypatch.setattr(_draws, "_MAX_UNITS", 4096)
    assert np.array_equal(host(make(4).uniform(10_001)), whole)


def test_a_closed_generator_says_so(make):
    with make(0) as generator:
        generator.uniform(3)
    with pytest.raises(dc.ClosedError):
        generator.uniform(3)


@pytest.mark.parametrize(
    ("kind", "words", "call"),
    [
        (ValueError, "kind must be one of philox", lambda: HostGenerator(kind="pcg")),
        (ValueError, "seed must be from 0", lambda: HostGenerator(-1)),
        (TypeError, "seed must be an integer", lambda: HostGenerator(1.5)),
        (ValueError, "takes no seed", lambda: HostGenerator(1, kind="sobol32")),
        (ValueError, "takes no offset", lambda: HostGenerator(kind="mt19937", offset=1)),
        (ValueError, "only the Sobol kinds", lambda: HostGenerator(dimensions=2)),
        (ValueError, "begin with the 2", lambda: HostGenerator(kind="sobol32", dimensions=2).uniform((4, 2))),
        (ValueError, "raw bits", lambda: HostGenerator(kind="sobol32").integers(4, high=6)),
        (TypeError, "float32 or float64, not float16", lambda: HostGenerator().normal(4, "float16")),
        (ValueError, "std must not be negative", lambda: HostGenerator().normal(4, std=-1)),
        (ValueError, "mean must be a finite", lambda: HostGenerator().normal(4, mean=np.nan)),
        (ValueError, "high must be a finite float32", lambda: HostGenerator().uniform(4, high=1e39)),
        (ValueError, "low must not exceed", lambda: HostGenerator().uniform(4, low=2)),
        (ValueError, "lam must be above 0", lambda: HostGenerator().poisson(4, lam=1e6)),
        (
            ValueError,
            "for uint8, high must be from 1 to 256",
            lambda: HostGenerator().integers(4, "uint8", high=257),
        ),
        (ValueError, "high must be from 4", lambda: HostGenerator().integers(4, low=3, high=3)),
        (ValueError, "negative length", lambda: HostGenerator().uniform(-1)),
    ],
)
def test_bad_arguments_are_named(kind, words, call):
    with pytest.raises(kind, match=words):
        call()


@pytest.mark.gpu
@pytest.mark.parametrize("kind", PSEUDO[:4] + QUASI)  # Seeding mt19937 takes the host seconds.
def test_the_gpu_and_the_host_agree(stream, kind):
    gpu, cpu = Generator(seed_for(kind), kind=kind, stream=stream), HostGenerator(seed_for(kind), kind=kind)
    for dtype, high in (
        [("int8", 100), ("int64", 3 << 61)] if kind in PSEUDO else [(f"uint{kind[-2:]}", None)]
    ):
        assert np.array_equal(
            host(gpu.integers(1001, dtype, high=high)), cpu.integers(1001, dtype, high=high)
        )
    assert np.allclose(host(gpu.uniform(1001, low=1, high=3)), cpu.uniform(1001, low=1, high=3))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", PSEUDO + QUASI)
def test_odd_lengths_are_filled_and_their_neighbours_untouched(stream, kind):
    generator = Generator(seed_for(kind), kind=kind)
    for shape, layout in [
        *itertools.product([1, 3, 15, 16], LAYOUTS[:2]),
        *(((3, 6), x) for x in LAYOUTS[2:]),
    ]:
        for name, dtype in itertools.product(("normal", "lognormal", "uniform"), ("float32", "float64")):
            out = Placed(stream, np.full(shape, np.nan, dtype), layout)
            assert getattr(generator, name)(shape, dtype, out=out.array) is out.array
            assert np.isfinite(host(out.array)).all()
            out.assert_neighbours_unchanged()
        if kind in PSEUDO:
            out = Placed(stream, np.zeros(shape, "int16"), layout)
            assert set(host(generator.integers(shape, "int16", low=-2, high=0, out=out.array)).flat) <= {
                -2,
                -1,
            }
            out.assert_neighbours_unchanged()


@pytest.mark.gpu
@pytest.mark.parametrize("count", [1001, 1 << 20])
@pytest.mark.parametrize("kind", PSEUDO[:4])
def test_each_launch_of_a_graph_draws_new_numbers(stream, kind, count):
    with Generator(5, kind=kind, stream=stream) as generator, stream.capture() as graph:
        results = (
            generator.uniform(count, float),
            generator.normal(count, float),
            generator.uniform(count, float),
        )
    drawn = []
    for _ in range(3):
        graph.launch()
        drawn += map(host, results)
    assert len(np.unique(drawn)) > 0.99 * 9 * count
    assert stats.kstest(drawn[-2][:COUNT], "norm").pvalue > UNLIKELY


@pytest.mark.gpu
def test_more_than_two_to_the_31_numbers_are_all_written(device, stream):
    count = 2**31 + 6
    require_free(device, 13)
    out = Generator(1, stream=stream).normal(count, out=stream.zeros(count, "float32"))
    for part in (out[:COUNT], out[-COUNT:], out[:: count // COUNT]):
        assert stats.kstest(host(part), "norm").pvalue > UNLIKELY
    assert host(out[-6:]).all()
    out.close()
    device.trim()


@pytest.mark.gpu
def test_what_a_graph_cannot_repeat_is_refused(stream):
    philox, sobol = Generator(0, stream=stream), Generator(kind="sobol32", stream=stream)
    with stream.capture():
        philox.uniform(4)
        with pytest.raises(dc.UnsupportedError, match="same sobol32 numbers"):
            sobol.uniform(4)
        with pytest.raises(dc.UnsupportedError, match="poisson"):
            philox.poisson(4)
        with pytest.raises(dc.Error, match="before the capture"):
            Generator(0, stream=stream)


@pytest.mark.gpu
def test_out_may_be_a_cupy_array_and_must_fit():
    cupy = pytest.importorskip("cupy")
    out, generator = cupy.zeros(15, "float32"), Generator(2)
    with pytest.raises(ValueError, match="out has the shape"):
        generator.normal(16, out=out)
    with pytest.raises(TypeError, match="out is float32"):
        generator.normal(15, "float64", out=out)
    generator.normal(15, out=out)
    assert np.array_equal(out.get(), host(Generator(2).normal(15)))
