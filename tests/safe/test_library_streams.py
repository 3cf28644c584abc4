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


@pytest.mark.parametrize(
    "call",
    [
        lambda x, two: dnn.softmax(x, axis=two),
        lambda x, two: dnn.reduce(x, "sum", axis=two),
        lambda x, two: dnn.reduce(x, "sum", axis=(0, two)),
        lambda x, two: dnn.max_pool(x, two),
        lambda x, two: dnn.average_pool(x, 2, stride=(1, two)),
        lambda x, two: dnn.convolution(x, x, padding=[two, 1]),
        lambda x, two: dnn.convolution(x, x[:, :2], groups=two),
        lambda x, two: fft.fft(x, n=two),
        lambda x, two: fft.fftn(x, axes=(two,)),
    ],
)
def test_a_float_is_refused_after_the_integer_that_it_equals(stream, call):
    x = stream.zeros(SHAPE, "float32")
    call(x, 2)
    with pytest.raises(TypeError):
        call(x, 2.0)


def test_a_generator_refuses_a_float_after_the_integer_that_it_equals(stream):
    generator = random.Generator(1, stream=stream)
    generator.integers((2, 2), high=2)
    for shape, high in [((2, 2), 2.0), ((2, 2.0), 2)]:
        with pytest.raises(TypeError):
            generator.integers(shape, high=high)


def test_a_stream_keeps_the_fft_plans_that_it_used_last(stream, census):
    x = stream.zeros(64, "complex64")
    census()
    before = libraries.live()["cufftCreate"]
    for n in range(1, 50):
        fft.fft(x, n=n)
        libraries.clear_calls()
        fft.fft(x)
        assert n == 1 or "cufftCreate" not in libraries.called()
    for _ in range(2):
        census()
    assert libraries.live()["cufftCreate"] - before == 32


def test_an_engine_that_refuses_to_run_gives_way_to_the_next(stream):
    x = stream.zeros(SHAPE, "float32")
    libraries.fail(dc.sys.cudnn, "cudnnBackendExecute", "CUDNN_STATUS_NOT_SUPPORTED")
    dnn.convolution(x, x)
    libraries.clear_calls()
    dnn.convolution(x, x)
    assert libraries.called().count("cudnnBackendExecute") == 1
    # The stand-in's two heuristics suggest one engine each.
    libraries.fail(dc.sys.cudnn, "cudnnBackendExecute", "CUDNN_STATUS_NOT_SUPPORTED")
    with pytest.raises(dc.UnsupportedError, match="has no engine"):
        dnn.convolution(x, x)


def test_autotuning_measures_at_the_first_call_only(stream):
    x, runs = stream.zeros(SHAPE, "float32"), []
    for _ in range(2):
        libraries.clear_calls()
        dnn.convolution(x, x, bias=x[0, 0, 0, :2], autotune=True)
        runs.append(libraries.called().count("cudnnBackendExecute"))
    assert runs[0] > runs[1] == 1


def test_what_cudnn_refuses_is_pooled_by_a_kernel_or_else_explained(fake, stream):
    x = stream.zeros(SHAPE, "float32")
    for name in ("cudnnPoolingForward", "cudnnSoftmaxForward"):
        libraries.fail(dc.sys.cudnn, name, "CUDNN_STATUS_NOT_SUPPORTED")
    fake.clear_launches()
    dnn.average_pool(x, 2)
    assert len(fake.launches()) == 1
    with pytest.raises(dc.UnsupportedError, match="does not take these float32 arrays"):
        dnn.softmax(x)


@pytest.mark.parametrize("name", ["fftn", "ifft2", "rfftn", "irfftn"])
def test_a_length_of_minus_one_is_that_of_the_input(stream, name):
    x, transform = stream.zeros((4, 6), "float32"), getattr(fft, name)
    for given, meant in [((-1, 8), (4, 8)), ((3, -1), (3, 6))]:
        assert transform(x, s=given).shape == transform(x, s=meant).shape
