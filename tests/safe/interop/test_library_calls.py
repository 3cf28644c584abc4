"""Library calls on tensors, once they are warm and make no Array of them."""

import pytest

import dynacuda as dc
from dynacuda.safe import blas, dnn, random
from dynacuda.safe._interop import _torch_tensors
from tests.safe.strided import in_threads

pytestmark = pytest.mark.gpu


def warmed(torch):
    a, b = torch.eye(8, device="cuda") * 2, torch.ones(8, 8, device="cuda")
    for _ in range(4):
        assert (blas.matmul(a, b).to_numpy() == 2).all()
    return a, b


@pytest.mark.parametrize("is_default", [True, False])
def test_it_follows_the_current_stream_in_both_directions(torch, is_default):
    with torch.cuda.stream(torch.cuda.default_stream() if is_default else torch.cuda.Stream()):
        a, b = warmed(torch)
        out = torch.empty_like(b)
        for value in range(3, 9):
            torch.cuda._sleep(10_000_000)
            b.fill_(value)
            product = blas.matmul(a, b)
            blas.matmul(a, product, out=out)
            b.zero_()
            assert (out == 4 * value).all() and (product.to_numpy() == 2 * value).all()


def test_an_output_that_is_also_an_input_is_read_first(torch):
    a, b = warmed(torch)
    a.fill_(1)
    for power in range(1, 6):
        blas.matmul(a, b, out=b)
        assert (b == 8**power).all()


def test_a_tensor_that_has_changed_is_checked_again(torch):
    a, b = warmed(torch)
    with pytest.raises(ValueError, match="pending"):
        blas.matmul(a, torch._neg_view(b))
    with pytest.raises(TypeError):
        blas.matmul(a, b.cpu())
    b.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="released"):
        blas.matmul(a, b)


def test_a_graph_keeps_the_tensors_of_a_warm_call(torch, stream):
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
        a, b = warmed(torch)
        with stream.capture() as graph:
            product = blas.matmul(a, b)
        del a, b
        _reusing = [torch.zeros(8, 8, device="cuda") for _ in range(8)]
        graph.launch()
        assert (product.to_numpy() == 2).all()


# Each gets two 8x8 matrices, and one to write.
CALLS = {
    "matmul": lambda a, b, out, **on: blas.matmul(a, b, **on),
    "out": lambda a, b, out, **on: blas.matmul(a, b, out=out, **on),
    "gemv": lambda a, b, out, **on: blas.gemv(a, b[0], alpha=3, **on),
    "trsm": lambda a, b, out, **on: blas.trsm(a, b, **on),
    "axpy": lambda a, b, out, **on: blas.axpy(b, out, alpha=2, **on),
    "scal": lambda a, b, out, **on: blas.scal(out, alpha=2, **on),
    "softmax": lambda a, b, out, **on: dnn.softmax(b, **on),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("is_named", [False, True])
def test_a_warm_call_views_no_tensor_and_gives_the_cold_result(torch, monkeypatch, name, is_named):
    with torch.cuda.stream(current := torch.cuda.Stream()):
        a = torch.nn.Parameter(torch.rand(8, 8, device="cuda") + 1)
        b, results = torch.rand(8, 8, device="cuda"), []
        for turn in range(5):
            if turn == 3:
                monkeypatch.delattr(_torch_tensors, "span_of")
            result = CALLS[name](a, b, b.clone(), stream=current if is_named else None)
            assert result.stream.handle == current.cuda_stream
            results.append((result.shape, result.strides, result.to_numpy().tobytes()))
        assert len(set(results)) == 1


def test_the_array_that_comes_back_is_a_view_of_the_written_tensor(torch):
    generator, y = random.Generator(1), torch.zeros(64, device="cuda")
    for _ in range(4):
        result = generator.uniform(64, out=y)
    assert result.ptr == y.data_ptr() and (result.to_numpy() == y.cpu().numpy()).all()
    with torch.cuda.stream(other := torch.cuda.Stream()):
        assert result.stream.handle == other.cuda_stream
    y.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="released"):
        result.to_numpy()


def test_a_tensor_that_was_reshaped_in_place_is_read_as_it_is_now(torch):
    a, b = warmed(torch)
    b.copy_(torch.arange(64, device="cuda").reshape(8, 8))
    for change in (b.t_, b.t_, lambda: b.resize_(8, 4), lambda: b.as_strided_((8, 4), (8, 2))):
        change()
        for _ in range(3):
            assert (blas.matmul(a, b).to_numpy() == 2 * b.cpu().numpy()).all()
    with pytest.raises(ValueError, match="read-only"):
        blas.scal(b[0].expand(8, 4), alpha=2)


def test_a_warm_call_on_another_stream_is_tied_to_the_current_one(torch, stream):
    a, b = warmed(torch)
    out = torch.empty_like(b)
    for value in range(3, 9):
        torch.cuda._sleep(10_000_000)
        b.fill_(value)
        blas.matmul(a, b, out=out, stream=stream)
        assert (out == 2 * value).all()


def test_a_tensor_that_shows_an_array_is_ordered_with_that_array(torch, stream):
    a, _ = warmed(torch)
    array = stream.zeros((8, 8), "float32")
    b = torch.from_dlpack(array)
    for value in range(3, 9):
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
            torch.cuda._sleep(10_000_000)
        array.fill(value)
        assert (blas.matmul(a, b).to_numpy() == 2 * value).all()


def test_in_pytorchs_capture_a_warm_call_needs_an_output(torch):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(current := torch.cuda.Stream()):
        a, b = warmed(torch)
        out = torch.empty_like(b)
        for _ in range(3):
            blas.matmul(a, b, out=out)
    with torch.cuda.graph(graph, stream=current):
        with pytest.raises(dc.CaptureError, match="allocating memory"):
            blas.matmul(a, b)
        blas.matmul(a, b, out=out)
    b.fill_(5)
    graph.replay()
    assert (out == 10).all()


@pytest.mark.filterwarnings("ignore")
def test_a_tracer_is_refused_though_the_call_is_warm(torch):
    from torch.fx.experimental.proxy_tensor import make_fx

    a, b = warmed(torch)

    def function(b):
        blas.matmul(a, b)
        return b + 1

    with pytest.raises(TypeError, match="make_fx"):
        make_fx(function)(b)
    with pytest.raises(TypeError, match=r"torch\.jit\.trace"):
        torch.jit.trace(function, b)


def test_threads_each_follow_their_own_current_stream(torch):
    a, _ = warmed(torch)

    def work(index):
        with torch.cuda.stream(torch.cuda.Stream() if index % 2 else torch.cuda.default_stream()):
            for value in range(50 * index, 50 * index + 50):
                b = torch.full((8, 8), float(value), device="cuda")
                blas.axpy(blas.matmul(a, b), b)
                assert (b == 3 * value).all()

    in_threads(work)
