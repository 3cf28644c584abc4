"""Library calls on tensors, once they are warm and make no Array of them."""

import pytest

from dynacuda.safe import blas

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
