"""Library calls that PyTorch captures and replays."""

import gc

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import blas, dnn, fft, random

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(side := torch.cuda.Stream()):
        yield torch
        side.synchronize()


def captured(torch, call):
    for _ in range(3):
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        call()
    return graph


def test_a_convolution_writes_to_no_other_array(torch):
    def operands(batch):
        shapes = (batch, 64, 32, 32), (64, 64, 3, 3), (batch, 64, 30, 30)
        return [torch.ones(shape, device="cuda", dtype=torch.float16) for shape in shapes]

    x, w, y = operands(4)
    stream = dc.stream_for(x)
    graph = captured(torch, lambda: dnn.convolution(x, w, out=y))
    size = getattr(dnn._engines.cache_of(stream).get(dnn._convolution._workspace), "size", 1)
    dnn.convolution(*operands(64)[:2])
    gc.collect()
    canaries = [stream.zeros(size, "uint8") for _ in range(8)]
    y.zero_()
    graph.replay()
    assert (y == 64 * 9).all()
    assert not any(each.to_numpy().any() for each in canaries)


def test_an_fft_outlives_its_place_in_the_cache(torch, device, stream):
    host = np.random.default_rng(0).standard_normal((4, 2000)).view("complex128")
    x, y = stream.to_device(host), stream.empty(host.shape, host.dtype)
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
        graph = captured(torch, lambda: fft.fft(x, out=y))
    for n in range(2, 36):
        fft.fft(x, n=16 * n)
    y.fill(0)
    torch.cuda.synchronize()
    gc.collect()
    device.trim()
    graph.replay()
    torch.cuda.synchronize()
    np.testing.assert_allclose(y.to_numpy(), np.fft.fft(host), atol=1e-10)


def test_a_product_outlives_a_closed_stream_object(torch, device):
    a, out = torch.ones(64, 8192, device="cuda"), torch.empty(64, 64, device="cuda")
    graph = captured(torch, lambda: blas.matmul(a, a.T, out=out))
    dc.Stream.from_foreign(torch.cuda.current_stream()).close()
    torch.cuda.synchronize()
    gc.collect()
    device.trim()
    out.zero_()
    graph.replay()
    assert (out == 8192).all()


@pytest.mark.parametrize(
    ("kind", "before", "count"), [("philox", 4, 64), ("philox", 3, 64), ("mtgp32", 4, 64), ("xorwow", 1, 3)]
)
def test_no_replay_repeats_a_number(torch, kind, before, count):
    generator, out = random.Generator(1, kind=kind), torch.empty(count, dtype=torch.int32, device="cuda")
    drawn = generator.integers(before).to_numpy().tolist()
    graph = captured(torch, lambda: generator.integers(count, out=out))
    for replay in range(4):
        graph.replay()
        drawn += out.tolist()
        if replay % 2:
            drawn += generator.integers(3, stream=torch.cuda.current_stream()).to_numpy().tolist()
    assert len(set(drawn)) == len(drawn)


@pytest.mark.parametrize(
    ("kind", "method", "count", "error"),
    [
        ("sobol32", "integers", 8, dc.UnsupportedError),
        ("mt19937", "integers", 8, dc.UnsupportedError),
        ("philox", "poisson", 8, dc.UnsupportedError),
        ("philox", "integers", 1001, dc.CaptureError),
        ("mtgp32", "integers", 3, dc.CaptureError),
    ],
)
def test_a_draw_that_would_repeat_is_refused(torch, kind, method, count, error):
    draw, options = getattr(random.Generator(kind=kind), method), ["uint32"] * (method == "integers")
    out, counter = dc.stream_for(torch.zeros(1, device="cuda")).empty(count, "uint32"), torch.zeros(1).cuda()
    for _ in range(3):
        draw(count, *options, out=out)
    counter += 1
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        counter += 1
        with pytest.raises(error, match=r"repeat|cannot be captured"):
            draw(count, *options, out=out)
    graph.replay()
    assert counter.item() == 2
