"""Graphs never repeat numbers, workers are independent, and `offset` counts what the manual says."""

import numpy as np
import pytest

from dynacuda.safe.random import Generator, HostGenerator
from tests.safe.strided import require_library

DRAWS = {
    "uniform": lambda generator, count: generator.uniform(count, "float64"),
    "single": lambda generator, count: generator.uniform(count),
    "normal": lambda generator, count: generator.normal(count, "float64"),
    "lognormal": lambda generator, count: generator.lognormal(count),
    "bits": lambda generator, count: generator.integers(count, "uint32"),
    "bounded": lambda generator, count: generator.integers(count, "int64", high=2**62),
    "short": lambda generator, count: generator.integers(count, "int32", high=2**31 - 1),
}


@pytest.fixture(autouse=True)
def _curand():
    require_library("curand")


@pytest.mark.gpu
@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize("kind", ["philox", "xorwow", "mrg32k3a", "mtgp32"])
def test_no_launch_of_a_graph_repeats_a_number(stream, kind, draw):
    # Few enough that two 24-bit numbers are unlikely to meet by chance. The seed is fixed.
    for count, before, offset in [(1, 0, 0), (3, 0, 0), (15, 1, 0), (64, 3, 0), (6, 4, 0), (8, 0, 1)]:
        generator = Generator(1, kind=kind, offset=0 if kind == "mtgp32" else offset, stream=stream)
        drawn = [DRAWS[draw](generator, before).to_numpy()]
        with stream.capture() as graph:
            results = [DRAWS[draw](generator, count) for _ in range(2)]
        for launch in range(4):
            graph.launch()
            drawn += [result.to_numpy() for result in results]
            if launch % 2:
                drawn.append(DRAWS[draw](generator, 3).to_numpy())
        drawn = np.concatenate(drawn)
        assert len(np.unique(drawn)) == len(drawn), (count, before, offset)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["philox", "xorwow", "mrg32k3a"])
def test_a_graphs_first_launch_continues_the_sequence(stream, kind):
    generator, twin = Generator(3, kind=kind, stream=stream), Generator(3, kind=kind, stream=stream)
    with stream.capture() as graph:
        result = generator.uniform(1001)
    graph.launch()
    np.testing.assert_array_equal(result.to_numpy(), twin.uniform(1001).to_numpy())


@pytest.mark.parametrize("kind", ["philox", "xorwow", "mrg32k3a"])
def test_workers_share_no_numbers_and_each_repeats_its_own(kind):
    def draw(seed, worker):
        return HostGenerator(seed, kind=kind, worker=worker).integers(500, "uint64")

    streams = [draw(1, None), draw(1, 0), draw(1, 1), draw(2, 0), draw(0, 2)]
    assert len(np.unique(streams)) == 2500
    np.testing.assert_array_equal(draw(1, 1), streams[2])
    assert HostGenerator(1, kind=kind, worker=5).seed == 1


@pytest.mark.gpu
def test_a_worker_has_the_same_numbers_on_the_host_and_on_the_gpu(stream):
    on_gpu = Generator(1, worker=3, stream=stream).integers(100).to_numpy()
    np.testing.assert_array_equal(on_gpu, HostGenerator(1, worker=3).integers(100))


def test_a_bad_worker_is_refused():
    with pytest.raises(ValueError, match="worker must be from 0"):
        HostGenerator(1, worker=-1)
    with pytest.raises(ValueError, match="offset="):
        HostGenerator(kind="sobol32", worker=1)


@pytest.mark.parametrize(
    ("kind", "draw", "skipped"),
    [
        *[(kind, draw, 8) for kind in ("philox", "xorwow", "mrg32k3a") for draw in ("uniform", "bits")],
        ("philox", "normal", 8),
        ("philox", "lognormal", 8),
        ("xorwow", "lognormal", 16),
        ("xorwow", "normal", 16),
        ("mrg32k3a", "normal", 16),
        ("philox", "short", 4),
        ("philox", "bounded", 2),
    ],
)
def test_what_an_offset_of_eight_skips(kind, draw, skipped):
    whole = DRAWS[draw](HostGenerator(1, kind=kind), 64)
    np.testing.assert_array_equal(DRAWS[draw](HostGenerator(1, kind=kind, offset=8), 8), whole[skipped:][:8])
