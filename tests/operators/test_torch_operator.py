"""`dynacuda.torch`. Without a GPU, the operators' functions compute with PyTorch instead of launching."""

import copy
import functools
import gc
import io
import itertools
import pickle
import weakref

import pytest

import dynacuda as dc
import dynacuda.torch

torch = pytest.importorskip("torch")
Tensor = torch.Tensor
PLACES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
pytestmark = pytest.mark.filterwarnings("ignore:::torch")
SOURCE = """
#define EACH for (long long i = blockIdx.x * 1ll * blockDim.x + threadIdx.x; i < n; i = n)
__global__ void silu(const float *x, float *y, long long n) { EACH y[i] = x[i] / (1 + expf(-x[i])); }
__global__ void silu_backward(const float *dy, const float *x, float *dx, long long n) {
    EACH { float s = 1 / (1 + expf(-x[i])); dx[i] = dy[i] * s * (1 + x[i] * (1 - s)); }
}
__global__ void axpy(const float *x, float *y, float a, long long n) { EACH y[i] += a * x[i]; }
"""
ON_CPU = {
    "silu": lambda x, y: y.copy_(torch.nn.functional.silu(x)),
    "silu_backward": lambda dy, x, dx: dx.copy_(torch.ops.aten.silu_backward(dy, x)),
    "axpy": lambda x, y, a: y.add_(x, alpha=a),
}
NAMES = (f"dynacuda_tests::made{n}" for n in itertools.count())


@functools.cache
def program():
    return dc.compile(SOURCE)


def launch(name, first, *rest):
    if first.is_cuda:
        program()[name](first, *rest, first.numel(), total_threads=first.numel())
    else:
        assert all(each.is_contiguous() for each in (first, *rest) if isinstance(each, Tensor))
        ON_CPU[name](first, *rest)


@dynacuda.torch.operator(next(NAMES), outputs=lambda grad, x: torch.empty_like(x))
def silu_backward(grad: Tensor, x: Tensor, *, out: Tensor):
    launch("silu_backward", grad, x, out)


@dynacuda.torch.operator(next(NAMES), outputs=torch.empty_like, backward=silu_backward)
def silu(x: "torch.Tensor", *, out):
    launch("silu", x, out)


@dynacuda.torch.operator(next(NAMES), mutates=["y"])
def axpy(x: Tensor, y: Tensor, a: float = 2.0):
    launch("axpy", x, y, a)


@dynacuda.torch.operator(
    next(NAMES),
    outputs=lambda x, shift, a: (torch.empty_like(x), torch.empty_like(x)),
    backward=lambda grad, result_0, a: (grad[0] * result_0 + a * grad[1], grad[1]),
)
def pair(x: Tensor, shift: Tensor | None = None, a: float = 3.0, *, out: tuple[Tensor, Tensor]):
    torch.exp(x, out=out[0])
    out[1].copy_(x.new_zeros(()) if shift is None else shift)
    launch("axpy", x, out[1], a)


def normal(place, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0)).to(place).requires_grad_()


def assert_alike(ours, theirs, *inputs):
    results = [function(*inputs) for function in (ours, theirs)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*[torch.autograd.grad(result.sum(), inputs) for result in results])


@pytest.mark.parametrize("place", PLACES)
def test_values_and_gradients_match_for_any_layout(place):
    x = normal(place, 6, 10)
    for view in (x, x.T, x[:, ::2], x[:1].expand(3, 10), x[:0], x[0, 0], torch._neg_view(x)):
        assert_alike(silu, torch.nn.functional.silu, view)


@pytest.mark.parametrize("place", PLACES)
def test_several_outputs_optional_inputs_and_defaults(place):
    x, shift = normal(place, 5), normal(place, 5)
    assert_alike(lambda x: sum(pair(x)), lambda x: x.exp() + 3 * x, x)
    assert_alike(lambda x, s: pair(x, a=0.5, shift=s)[1], lambda x, s: 0.5 * x + s, x, shift)


@pytest.mark.parametrize("place", PLACES)
def test_a_mutation_reaches_a_strided_view_and_autograd_knows_of_it(place):
    y = torch.zeros(4, 2, device=place)
    product = (normal(place, 4, 2) * y).sum()
    assert axpy(torch.ones(4, device=place), y[:, 1]) is None
    assert y.tolist() == [[0, 2]] * 4
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def prepared(function, mode):
    torch.compiler.reset()
    return function if mode == "eager" else torch.compile(function, fullgraph=True, backend=mode)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("mode", ["eager", "aot_eager"])
@pytest.mark.parametrize("part", [lambda y: y, lambda y: y[:, 1]], ids=["whole", "view"])
@pytest.mark.parametrize("is_input", [False, True], ids=["intermediate", "input"])
def test_a_gradient_through_a_mutation_is_warned_of(place, mode, part, is_input):
    def mutate(y):
        axpy(torch.ones_like(part(y)), part(y))

    def function(x):
        y = x * 1
        mutate(y)
        return y * 1

    x = normal(place, 4, 2)
    if is_input:
        prepared(mutate, mode)(result := x * 1)
    else:
        result = prepared(function, mode)(x)
    torch.testing.assert_close(part(result), part(x) + 2)
    with pytest.warns(RuntimeWarning, match="mutates y, and the gradient passes"):
        result.sum().backward()
    assert (x.grad == 1).all()


@pytest.mark.parametrize("place", PLACES)
def test_a_view_that_autograd_would_not_write_to_is_mutated(place):
    whole = torch.zeros(2, 2, device=place, requires_grad=True) * 1
    with torch.no_grad():
        first = whole[0]
    for view in (lambda: first, lambda: whole.chunk(2)[0][0], lambda: whole.unbind()[0]):
        axpy(torch.ones(2, device=place), view())
    assert whole.tolist() == [[6, 6], [0, 0]]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("mode", ["eager", "aot_eager"])
def test_a_leaf_that_requires_grad_is_mutated_with_or_without_grad(place, mode):
    def unguarded(step, weight):
        axpy(step, weight)

    def guarded(step, weight):
        with torch.no_grad():
            axpy(step, weight)
        axpy(step, weight.detach())

    step, weight = torch.ones(4, device=place), torch.zeros(4, device=place, requires_grad=True)
    by_name = getattr(torch.ops.dynacuda_tests, axpy._name)
    for function in (unguarded, lambda step, weight: by_name(step[1:], weight[1:])):
        prepared(function, mode)(step, weight)
    assert weight.tolist() == [2, 4, 4, 4]
    prepared(guarded, mode)(step, weight)
    assert weight.tolist() == [6, 8, 8, 8] and weight.is_leaf


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("mode", ["eager", "aot_eager"])
def test_gradients_that_pass_by_a_mutation_are_unharmed(place, mode):
    def function(x, total):
        y = x * 3
        axpy(y, total)
        axpy(y, x * 1)
        return y

    x, total = normal(place, 4), torch.zeros(4, device=place)
    prepared(function, mode)(x, total).sum().backward()
    assert x.grad.tolist() == [3] * 4 and not total.requires_grad
    torch.testing.assert_close(total, 6 * x.detach())


@pytest.mark.parametrize("place", PLACES)
def test_an_autograd_function_can_give_a_mutation_its_gradient(place):
    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(ctx, y):
            axpy(y, y)
            ctx.mark_dirty(y)
            return y

        @staticmethod
        def backward(ctx, gradient):
            return 3 * gradient

    assert_alike(lambda x: Triple.apply(x * 1), lambda x: 3 * x, normal(place, 4))


@pytest.mark.parametrize("place", PLACES)
def test_opcheck_passes_for_a_mutation_in_a_differentiated_model(place):
    x = normal(place, 4)
    for mutated in (torch.zeros(4, device=place), normal(place, 4)):
        assert set(torch.library.opcheck(axpy, (x, mutated)).values()) == {"SUCCESS"}
    with torch.no_grad():
        assert set(torch.library.opcheck(axpy, (x.detach(), normal(place, 4))).values()) == {"SUCCESS"}


@pytest.mark.gpu
def test_a_cuda_graph_replays_an_optimizers_step():
    step, weight = torch.ones(4, device="cuda"), torch.zeros(4, 2, device="cuda", requires_grad=True)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        axpy(step, weight[:, 1])
        with torch.cuda.graph(graph):
            axpy(step, weight[:, 1])
    graph.replay()
    graph.replay()
    assert weight.tolist() == [[0, 6]] * 4


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("nbytes", [0, 16])
def test_a_strided_view_of_released_or_shrunk_storage_is_refused(place, nbytes):
    x = torch.ones(64, 64, device=place)
    view, other = x[1:].T, torch.ones(64, 63, device=place)
    x.untyped_storage().resize_(nbytes)
    for call in (lambda: silu(view), lambda: axpy(view, other), lambda: axpy(other, view)):
        with pytest.raises(ValueError, match="released or shrunk"):
            call()


@dynacuda.torch.operator(next(NAMES), mutates=["a", "b", "c"])
def bump(a: Tensor, b: Tensor, c: Tensor | None):
    launch("axpy", torch.ones_like(a), a, 1.0)
    launch("axpy", torch.ones_like(b), b, 10.0)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("views", "expected"),
    [
        (lambda x: (x[:, 0],) * 2, [[11, 0], [11, 0], [11, 0]]),
        (lambda x: (x[:, 0], x[:, 0], x[:, 0]), [[11, 0], [11, 0], [11, 0]]),
        (lambda x: (x[:, 0], x[:, 1]), [[1, 10], [1, 10], [1, 10]]),
        (lambda x: (x[:, 0], x[:, 1], x[:0]), [[1, 10], [1, 10], [1, 10]]),
        (lambda x: (x[:2, 0], x[2]), [[1, 0], [1, 0], [10, 10]]),
        (lambda x: (x[:2], x[1:]), [[1, 1], [11, 11], [10, 10]]),
        (lambda x: (x[:2, 0], x[1:, 0]), None),
        (lambda x: (x, x.T), None),
    ],
)
def test_mutated_arguments_that_share_memory_lose_no_write(place, views, expected):
    x = torch.zeros(3, 2, device=place)
    arguments = (*views(x), None)[:3]
    if expected is None:
        with pytest.raises(ValueError, match="a and b are both mutated and overlap"):
            bump(*arguments)
    else:
        bump(*arguments)
    assert x.tolist() == (expected or [[0, 0]] * 3)


@pytest.mark.parametrize("mode", ["eager", "aot_eager"])
@pytest.mark.parametrize(
    ("annotation", "count"),
    [(tuple[Tensor], 1), (tuple[Tensor, Tensor], 2), (list[Tensor], 1), (list[Tensor], 2)],
)
def test_backward_gets_tuples_however_several_outputs_are_annotated(annotation, count, mode):
    if annotation == tuple[Tensor] and torch.__version__ < "2.5":
        pytest.skip("this PyTorch has no tuples of one")

    def backward(grad, result, grad_0, result_0):
        if annotation == tuple[Tensor]:  # Programs rely on getting the one gradient as it is.
            assert grad is grad_0
            grad = (grad,)
        assert type(grad) is type(result) is tuple and len(grad) == len(result) == count
        return grad_0 * result_0 + sum(grad[n] * result[n] for n in range(1, count))

    def by_parts(grad_0, grad_1, result_0, result_1):
        return grad_0 * result_0 + grad_1 * result_1

    def exponentials(x: Tensor, unused: list[int], *, out: annotation):
        for each in out:
            torch.exp(x, out=each)

    def outputs(x, unused):
        return [torch.empty_like(x) for _ in range(count)]

    for each, unused in itertools.product([backward, by_parts][:count], [[1], []]):
        made = dynacuda.torch.operator(next(NAMES), outputs=outputs, backward=each)(exponentials)
        function = prepared(
            lambda x, made=made, unused=unused: made(x, unused)[0] + 2 * made(x, unused)[-1], mode
        )
        assert_alike(function, lambda x: 3 * x.exp(), normal("cpu", 3))


def test_only_what_backward_names_is_kept():
    x = normal("cpu", 4) * 2
    kept, other = pair(x)
    references = [weakref.ref(each.untyped_storage()) for each in (x, kept, other)]
    total = kept.sum() + other.sum()
    del x, kept, other
    assert [reference() is not None for reference in references] == [False, True, False]
    total.backward()


@pytest.mark.gpu
def test_opcheck_passes():
    x = normal("cuda", 6, 10)
    for made, arguments in [
        (silu, (x,)),
        (silu, (x.T.detach().requires_grad_(),)),
        (pair, (x, None, 2.0)),
        (axpy, (x.detach(), torch.zeros(10, 6, device="cuda").T)),
    ]:
        assert set(torch.library.opcheck(made, arguments).values()) == {"SUCCESS"}


@pytest.mark.gpu
def test_it_compiles_whole_with_changing_shapes_and_mutations():
    def function(x):
        total = torch.ones_like(x).detach()
        axpy(x.detach(), total)
        return silu(x.T).T * total

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (3, 7):
        assert_alike(
            compiled, lambda x: torch.nn.functional.silu(x) * (1 + 2 * x.detach()), normal("cuda", rows, 5)
        )


@pytest.mark.gpu
def test_a_cuda_graph_replays_both_passes():
    graphed = torch.cuda.make_graphed_callables(lambda x: silu(x) * 2, (normal("cuda", 64),))
    for scale in (1, 3):
        x = (normal("cuda", 64) * scale).detach().requires_grad_()
        assert_alike(graphed, lambda x: torch.nn.functional.silu(x) * 2, x)


def measure(activation, mode, is_training):
    """A 12-layer network's output, its gradients, and the most memory that it had."""
    torch.compiler.reset()
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()  # As CUDA graphs do, so each run must begin without them.
    torch.cuda.empty_cache()
    torch.manual_seed(0)
    layers = [torch.nn.Linear(512, 512, device="cuda") for _ in range(12)]
    for layer in layers:
        torch.nn.init.kaiming_normal_(layer.weight)
    x = torch.randn(16384, 512, device="cuda")

    def network(x):
        for layer in layers:
            x = activation(layer(x))
        return x

    model = network if mode == "eager" else torch.compile(network, fullgraph=True, mode=mode)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated() - x.nbytes
    torch.cuda._sleep(200_000_000)
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        out = None
        for layer in layers:
            layer.zero_grad()
        with torch.set_grad_enabled(is_training):
            out = model(x)
        if is_training:
            out.square().mean().backward()
    peak = torch.cuda.max_memory_allocated() - before
    return out.detach().cpu(), [layer.weight.grad.cpu() for layer in layers if is_training], peak


@pytest.mark.gpu
@pytest.mark.parametrize("is_training", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize("mode", ["eager", "default", "reduce-overhead"])
def test_a_network_matches_pytorchs_in_values_and_in_memory(mode, is_training):
    pytest.importorskip("torch._inductor.config")
    # Padding is chosen by timing, with tensors that would count against whichever network comes first.
    with torch._inductor.config.patch(compile_threads=1, shape_padding=False):
        *theirs, their_peak = measure(torch.nn.functional.silu, mode, is_training)
        *ours, our_peak = measure(silu, mode, is_training)
    print(f"{mode}, training {is_training}: {our_peak >> 20} MiB against {their_peak >> 20}")
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)
    assert our_peak <= 1.05 * their_peak


def plain(x: Tensor, *, out): ...
def in_place(x: Tensor): ...
def unannotated(x, *, out): ...
def starred(*xs: Tensor, out): ...
def listed(xs: list[Tensor], *, out): ...
def keyword(x: Tensor, *, a: float, out): ...


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (plain, {}, "outputs= must say"),
        (in_place, {}, "outputs=, mutates= or both"),
        (in_place, {"outputs": torch.empty_like}, r"\*, out"),
        (in_place, {"mutates": ["y"]}, "names 'y', but the array parameters are x"),
        (
            in_place,
            {"mutates": "x", "backward": lambda grad: grad},
            "no backward= for an operator that mutates",
        ),
        (unannotated, {"outputs": torch.empty_like}, "must annotate x"),
        (starred, {"outputs": torch.empty_like}, "name each"),
        (listed, {"outputs": torch.empty_like}, "one by one"),
        (keyword, {"outputs": torch.empty_like}, "keyword-only"),
        (plain, {"outputs": torch.empty_like, "backward": lambda dy: dy}, "'dy'.*among grad, result, x"),
    ],
)
def test_a_wrong_definition_is_refused_with_its_cause(function, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        dynacuda.torch.operator(next(NAMES), **options)(function)


def test_a_wrong_name_or_number_of_gradients_is_refused():
    with pytest.raises(ValueError, match="mylib::silu"):
        dynacuda.torch.operator("silu", outputs=torch.empty_like)
    made = dynacuda.torch.operator(next(NAMES), outputs=torch.empty_like, backward=lambda grad: (grad, grad))(
        plain
    )
    with pytest.raises(TypeError, match="each of x, but returned 2"):
        made(normal("cpu", 2)).sum().backward()


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        (lambda x: x, "new tensors"),
        (lambda x: x[1:], "new tensors"),
        (lambda x: x.numel(), "must return tensors"),
        (lambda x: (x.clone(), x.clone()), r"tuple\[Tensor, Tensor\]"),
    ],
)
def test_wrong_outputs_are_refused_before_anything_is_written(outputs, words):
    @dynacuda.torch.operator(next(NAMES), outputs=outputs)
    def clear(x: Tensor, *, out):
        out.zero_()

    x = torch.ones(3)
    with pytest.raises((TypeError, ValueError), match=words):
        clear(x)
    assert x.tolist() == [1, 1, 1]


def test_a_model_that_has_an_operator_can_be_copied():
    model = torch.nn.Module()
    model.activation = silu
    assert copy.deepcopy(model).activation is silu


def test_a_model_that_has_an_operator_can_be_saved():
    model, file = torch.nn.Module(), io.BytesIO()
    model.activation = silu
    torch.save(model, file)
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=False).activation is silu
    assert pickle.loads(pickle.dumps(axpy)) is axpy


def test_a_stored_operator_loads_by_importing_its_module(tmp_path, monkeypatch):
    (tmp_path / "stored_operators.py").write_text(
        "import dynacuda.torch\n"
        "def clear(x: 'Tensor'): x.zero_()\n"
        "made = dynacuda.torch.operator('stored::clear', mutates='x')(clear)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    stored = b"cdynacuda.torch\n_operator_named\n(Vstored::clear\nVstored_operators\ntR."
    x = torch.ones(1)
    pickle.loads(stored)(x)
    assert x.item() == 0
    with pytest.raises(LookupError, match="define the operator stored::other before"):
        pickle.loads(stored.replace(b"clear", b"other"))
