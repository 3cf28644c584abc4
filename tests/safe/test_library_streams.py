"""The ordering, caching and cleanup of dnn, fft and random, against stand-ins for their libraries."""

import pytest

import dynacuda as dc
from dynacuda.safe import dnn, fft, random
from tests import libraries

pytestmark = pytest.mark.stand_in
SHAPE = (2, 4, 8, 8)
# A cuFFT plan is an int, so its declarations do not show it to be a handle.
libraries.RULES.update(
    cufftCreate=("N", False),
    cufftDestroy=("D", False),
    cufftSetStream=("HS", False),
    cufftXtExec=("Hrw.", True),
)


def draw(x, stream):
    return random.Generator(1, stream=stream).normal(SHAPE, out=x, stream=stream)


CALLS = {
    "activation": lambda x, stream: dnn.activation(x, "tanh", stream=stream),
    "activation_backward": lambda x, stream: dnn.activation_backward(x, x, x, "relu", stream=stream),
    "softmax": lambda x, stream: dnn.softmax(x, stream=stream),
    "max_pool": lambda x, stream: dnn.max_pool(x, 2, stream=stream),
    "max_pool_backward": lambda x, stream: dnn.max_pool_backward(x, x, x, 1, stream=stream),
    "average_pool": lambda x, stream: dnn.average_pool(x, 2, stream=stream),
    "reduce": lambda x, stream: dnn.reduce(x, "norm2", stream=stream),
    "convolution": lambda x, stream: dnn.convolution(x, x, activation="tanh", stream=stream),
    "fft": lambda x, stream: fft.fft(x, stream=stream),
    "rfft": lambda x, stream: fft.rfft2(x, stream=stream),
    "irfft": lambda x, stream: fft.irfft(x.view("complex64"), stream=stream),
    "normal": draw,
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.fixture(autouse=True)
def _stand_ins(device, monkeypatch):
    libraries.install("cudnn", "cufft", "curand")
    # The stand-in has no heuristics, so it is given one engine with nothing against it.
    monkeypatch.setattr(
        dnn._backend, "read_parts", lambda owner, *_: (dnn._backend.blank(owner, "ENGINECFG"),)
    )
    monkeypatch.setattr(dnn._backend, "read", lambda _, name, *rest: () if "NOTE" in name else (512,))


@each_call
def test_a_call_is_ordered_between_the_uses_of_other_streams(device, stream, call):
    with device.create_stream() as other:
        x = other.zeros(SHAPE, "float32")
        for _ in range(3):
            result = call(x, stream)
            result.fill(0, stream=other)
            x.fill(1)


@each_call
def test_everything_is_released_in_the_end(device, census, call):
    def use():
        with device.create_stream() as stream:
            call(stream.zeros(SHAPE, "float32"), stream)
        for _ in range(2):
            counts = census()
        return counts, libraries.live()

    assert use() == use()


@pytest.mark.parametrize("name", [name for name in CALLS if name != "normal"])
def test_a_second_call_makes_no_handle_or_plan(stream, name):
    x = stream.zeros(SHAPE, "float32")
    CALLS[name](x, stream)
    libraries.clear_calls()
    CALLS[name](x, stream)
    # Only a convolution's list of addresses cannot be reused.
    assert sum("Create" in called for called in libraries.called()) <= (name == "convolution")


@pytest.mark.parametrize("name", [name for name in CALLS if name != "normal"])
def test_a_graph_keeps_what_the_call_uses(device, stream, census, name):
    with device.create_stream() as brief, brief.capture() as graph:
        CALLS[name](brief.zeros(SHAPE, "float32"), brief)
    census()
    graph.launch(stream=stream)


def test_a_generator_is_refused_during_any_capture_of_its_device(device, stream):
    with device.create_stream() as other, other.capture(), pytest.raises(dc.CaptureError):
        random.Generator(1, stream=stream)
    assert "curandGenerateSeeds" not in libraries.called()[-1:]
