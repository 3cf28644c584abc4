"""Tensors whose memory is not what it seems. Each gives its values or a clear error, on every call."""

import random
import sys
import types
import warnings

import pytest

import dynacuda as dc
from dynacuda.safe import blas
from tests.safe.kernels import SOURCE

PLACES = [pytest.param("cpu", marks=pytest.mark.any_driver), pytest.param("cuda", marks=pytest.mark.gpu)]


def resized(torch, place, nbytes, start=0):
    whole = torch.ones(8 + start, device=place)
    part = whole[start:]
    whole.untyped_storage().resize_(nbytes)
    return part


def fake(torch, place):
    with torch._subclasses.FakeTensorMode():
        return torch.ones(8, device=place)


def nested(torch, place, layout):
    return torch.nested.nested_tensor([torch.ones(3), torch.ones(5)], device=place, layout=layout)


def wrapper(torch, place):
    class Wrapper(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *_: NotImplemented)

    return torch.Tensor._make_wrapper_subclass(Wrapper, (8,), dtype=torch.float32, device=place)


# How each is made, the words of its refusal, and whether its values can be had on the host.
ODD = {
    "negated": (lambda t, p: t._neg_view(t.ones(8, device=p)), "resolve_neg", True),
    "conjugated": (lambda t, p: t.full((8,), 1 + 2j, device=p).conj(), "resolve_conj", True),
    "symbolic zero": (lambda t, p: t._efficientzerotensor(8, device=p), "symbolic zero", True),
    "released": (lambda t, p: resized(t, p, 0), "released", False),
    "view of released": (lambda t, p: resized(t, p, 0, 4), "released", False),
    "shrunk": (lambda t, p: resized(t, p, 28), "shrunk", False),
    "view of shrunk": (lambda t, p: resized(t, p, 32, 4), "shrunk", False),
    "nested": (lambda t, p: nested(t, p, t.strided), "nested", False),
    "jagged": (lambda t, p: nested(t, p, t.jagged), "nested", False),
    "coo": (lambda t, p: t.ones(8, device=p).to_sparse(), "to_dense", False),
    "csr": (lambda t, p: t.ones(2, 4, device=p).to_sparse_csr(), "to_dense", False),
    "fake": (fake, "dynacuda.torch", False),
    "meta": (lambda t, p: t.ones(8, device="meta"), "meta", False),
    "wrapper": (wrapper, "no memory", False),
}


def make(torch, name, place):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of features that PyTorch calls prototypes.
        return ODD[name][0](torch, place)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", ODD)
def test_a_copy_has_the_values_or_is_refused(torch, stream, name, place):
    tensor, (_, words, has_values) = make(torch, name, place), ODD[name]
    for _ in range(2):
        if has_values and place == "cpu":
            assert stream.to_device(tensor).to_numpy().tolist() == tensor.clone().tolist()
            continue
        for copy in (stream.to_device, stream.zeros(8, "float32").copy_from):
            with pytest.raises((TypeError, ValueError), match=words):
                copy(tensor)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ODD)
def test_a_launch_refuses_it_cold_and_warm(torch, device, name):
    saxpy, odd = dc.compile(SOURCE)["saxpy"], make(torch, name, "cuda")
    x, y = torch.ones(8, device="cuda"), torch.zeros(8, device="cuda")
    for _ in range(4):
        for arrays in ((odd, y), (x, odd), (odd, device.default_stream.zeros(8, "float32"))):
            with pytest.raises((TypeError, ValueError), match=ODD[name][1]):
                saxpy(1.0, *arrays, 8, total_threads=8)
        saxpy(1.0, x, y, 8, total_threads=8)
    assert y.tolist() == [4] * 8


@pytest.fixture
def add(device):
    return dc.compile("""
        __global__ void add(const float *a, const float *b, const float *c, float *total) {
            *total += *a + *b + *c;
        }""")["add"]


CHANGES = {
    "negated": (lambda t, x: setattr(x, "data", t._neg_view(x)), "resolve_neg"),
    "released": (lambda t, x: x.untyped_storage().resize_(0), "released"),
    "released and smaller": (lambda t, x: [x.untyped_storage().resize_(n) for n in (0, 16)], "shrunk"),
    "transposed": (lambda t, x: x.t_(), "not contiguous"),
    "another dtype": (lambda t, x: setattr(x, "data", x.view(t.int32)), "int32"),
}


@pytest.mark.gpu
@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize("change", CHANGES)
def test_a_tensor_that_changes_in_place_is_checked_again(torch, add, change, position):
    tensors = [torch.ones(2, 4, device="cuda") for _ in range(3)]
    total = torch.zeros(1, device="cuda")
    for _ in range(4):
        add(*tensors, total, grid=1, block=1)
    CHANGES[change][0](torch, tensors[position])
    for _ in range(2):
        with pytest.raises((TypeError, ValueError), match=CHANGES[change][1]):
            add(*tensors, total, grid=1, block=1)
    assert total.item() == 12


@pytest.mark.gpu
def test_tensors_of_many_shapes_take_turns_at_the_same_addresses(torch, add):
    choices, launches = random.Random(3), 0
    blocks, total = torch.ones(2, 64, device="cuda"), torch.zeros(1, device="cuda")
    good = [block[:length] for block in blocks for length in range(1, 25)]
    bad = [view for block in blocks for view in (block[::2], block.view(torch.int32), torch._neg_view(block))]
    for _ in range(300):
        tensors = [good[0], *choices.choices(good, k=2)] if launches % 2 else [choices.choice(good)] * 3
        for _ in range(choices.randint(1, 3)):
            add(*tensors, total, grid=1, block=1)
            launches += 1
        tensors[choices.randrange(3)] = choices.choice(bad)
        with pytest.raises((TypeError, ValueError), match=r"not contiguous|int32|resolve_neg"):
            add(*tensors, total, grid=1, block=1)
    assert total.item() == 3 * launches


@pytest.mark.gpu
def test_a_nested_tensor_at_a_known_address_is_refused(torch, saxpy):
    odd = make(torch, "nested", "cuda")
    x = odd.values()
    other = x[:]
    for _ in range(4):
        saxpy(1.0, x, other, 8, total_threads=8)
    for tensors in ((odd, x), (x, odd), (odd, odd)):
        with pytest.raises(TypeError, match="nested"):
            saxpy(1.0, *tensors, 8, total_threads=8)


@pytest.mark.gpu
def test_what_outlives_a_tensors_storage_is_refused(torch, saxpy, stream):
    x, y = torch.ones(8, device="cuda"), torch.zeros(8, device="cuda")
    view, bound = dc.asarray(x), saxpy.bind(1.0, x, y, 8, total_threads=8)
    with stream.capture() as graph:
        saxpy(1.0, x, y, 8, total_threads=8, stream=stream)
    uses = view.to_numpy, bound, graph.launch
    for use in uses * 2:
        use()
    x.untyped_storage().resize_(0)
    for use in uses:
        with pytest.raises(ValueError, match="released"):
            use()
    assert y.tolist() == [4] * 8


TRACERS = {
    "jit.trace": lambda t, f, x: t.jit.trace(f, x),
    "make_fx": lambda t, f, x: t.fx.experimental.proxy_tensor.make_fx(f)(x),
    "symbolic_trace": lambda t, f, x: t.fx.symbolic_trace(f),
    "vmap": lambda t, f, x: t.vmap(f)(x[None]),
    "export": lambda t, f, x: t.export.export(
        type("M", (t.nn.Module,), {"forward": lambda _, x: f(x)})(), (x,)
    ),
    "compile": lambda t, f, x: t.compile(f, fullgraph=True, backend="eager")(x),
}


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_plain_launch_under_a_tracer_says_what_to_use(torch, tracer):
    pytest.importorskip("torch.fx.experimental.proxy_tensor")
    saxpy, x = dc.compile(SOURCE)["saxpy"], torch.ones(8, device="cuda")

    def double(x):
        saxpy(1.0, x, x, 8, total_threads=8)
        return x + 0

    for _ in range(4):
        double(x)
    with pytest.raises(Exception, match=r"dynacuda\.torch\.operator"):
        TRACERS[tracer](torch, double, x)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore")
def test_torch_compile_that_may_break_its_graph_runs_library_calls(torch):
    doubling = 2 * torch.eye(8, device="cuda")

    def combine(x):
        out = torch.empty_like(x)
        blas.matmul(doubling, x + 1, out=out)
        blas.axpy(x, out)
        return out * 2

    for function in (torch.compile(combine, backend="eager"), combine) * 2:
        for value in range(4):
            assert (function(torch.full((8, 8), float(value), device="cuda")) == 6 * value + 4).all()


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore")
def test_torch_compile_that_may_break_its_graph_runs_a_plain_launch(torch):
    saxpy = dc.compile(SOURCE)["saxpy"]

    @torch.compile(backend="eager")
    def triple(x):
        y = x * 2
        saxpy(1.0, x, y, 8, total_threads=8)
        return y + 1

    for value in range(4):
        assert triple(torch.full((8,), float(value), device="cuda")).tolist() == [3 * value + 1] * 8


@pytest.mark.any_driver
@pytest.mark.filterwarnings("ignore")
def test_torch_compile_traces_neither_a_copy_nor_the_imported_modules(torch, stream, monkeypatch):
    """Looking at a lazy module would load it, and more modules with it."""
    looks = []

    class Lazy(types.ModuleType):
        def __getattribute__(self, name):
            if name == "__class__" and "_dynamo" in sys._getframe(1).f_code.co_filename:
                looks.append(name)
            return super().__getattribute__(name)

    def through_the_gpu(x):
        return torch.from_numpy(stream.to_device(x + 1).to_numpy()) * 2

    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    monkeypatch.setitem(sys.modules, "lazy", Lazy("lazy"))
    assert torch.compile(through_the_gpu, backend="eager")(torch.ones(2)).tolist() == [4, 4]
    assert not looks
