"""How `autotune` checks results."""

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe._tuning._write_only import is_only_written
from tests.project.manual import PAGES

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
TWICE = "__global__ void k(const float *x, float *y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }"
HOST = np.arange(64, dtype="float32")


def twice(x, y, *, grid, block):
    y[:block].copy_from(2 * x.to_numpy()[:block])


def tune(source, arguments, blocks, reference, **options):
    space, options = {"block": blocks}, {"cache": False, **options}
    return dc.autotune(source, "k", arguments, {"grid": 1}, space=space, reference=reference, **options)


@pytest.mark.any_driver
@pytest.mark.parametrize("blocks", [[64, 32], [32, 64]])
@pytest.mark.parametrize("stale", ["all", "one value", "all but the first"])
def test_an_answer_that_is_already_there_lets_no_partial_candidate_pass(
    stream, emulate, timed, blocks, stale
):
    emulate(twice)
    host = np.ones(64, "float32") if stale == "one value" else HOST
    before = 2 * host
    before[0] += stale == "all but the first"
    x, y = stream.to_device(host), stream.to_device(before)
    tuned = tune(TWICE, (x, y), blocks, {"y": 2 * host})
    assert tuned.config == {"block": 64}
    assert tuned.trials[blocks.index(32)][1] == "wrong result: it skips 32 values of y that others write"
    assert (y.to_numpy() == before).all()


@pytest.mark.any_driver
def test_the_output_itself_as_the_reference_means_what_it_held(stream, emulate, timed):
    emulate(twice)
    y = stream.zeros(64, "float32")
    with pytest.raises(ValueError, match=r"y\[1\] is 2.0, not 0.0"):
        tune(TWICE, (stream.to_device(HOST), y), [64], {"y": y})


@pytest.mark.any_driver
def test_a_border_that_no_candidate_writes_is_no_fault(stream, emulate, timed):
    emulate(twice)
    expected = np.where(HOST < 32, 2 * HOST, HOST)
    assert tune(TWICE, (stream.to_device(HOST), stream.to_device(HOST)), [32], {"y": expected}).trials


@pytest.mark.any_driver
def test_a_candidate_may_rely_on_a_cleared_output(stream, emulate, timed):
    emulate(twice)
    host = HOST * (HOST < 32)
    tuned = tune(TWICE, (stream.to_device(host), stream.zeros(64, "float32")), [64, 32], {"y": 2 * host})
    assert tuned.config == {"block": 32}


@pytest.mark.any_driver
@pytest.mark.parametrize("how", ["in place", "alias"])
def test_an_output_that_is_read_is_never_spoilt_and_the_winner_is_doubted(stream, emulate, timed, how):
    def look(*arrays, grid, block):
        assert (arrays[0].to_numpy() == HOST).all()

    emulate(look)
    y = stream.to_device(HOST)
    parameters, x, arguments = ("", "y", (y,)) if how == "in place" else ("const float *x,", "x", (y[:], y))
    source = f"__global__ void k({parameters} float *y) {{ y[threadIdx.x] = fmaxf({x}[threadIdx.x], 0); }}"
    with pytest.warns(RuntimeWarning, match="'y' held the reference before any launch"):
        assert tune(source, arguments, [64, 32], {"y": HOST}, cache=True).trials
    assert not tune(source, arguments, [64, 32], {"y": HOST}, cache=True).trials


@pytest.mark.any_driver
def test_a_winner_that_writes_only_part_of_an_answer_that_was_there_is_doubted(stream, emulate, timed):
    emulate(twice)
    with pytest.warns(RuntimeWarning, match="held the reference"):
        tune(TWICE, (stream.to_device(HOST), stream.to_device(2 * HOST)), [32], {"y": 2 * HOST})


@pytest.mark.any_driver
def test_an_accumulating_kernel_is_checked_on_its_own_data(stream, emulate, timed):
    emulate(lambda x, y, grid, block: y[:block].copy_from((y.to_numpy() + 2 * x.to_numpy())[:block]))
    arguments = stream.to_device(HOST), stream.to_device(HOST)
    tuned = tune(TWICE.replace("] =", "] +="), arguments, [64, 32], {"y": 3 * HOST, "x": HOST})
    assert tuned.config == {"block": 64}


@pytest.mark.parametrize(
    ("body", "answer"),
    [
        ("y[i] = x[i];", True),
        ("for (int j = i; j < n; j += 32) y[j] = x[x[j]];", True),
        ("if (y) ((int4 *)y)[i] = ((const int4 *)x)[i];", True),
        ("y[i] += x[i];", False),
        ("y[i] = (n ? x : y)[i + 1];", False),
        ("y[i] = __ldg(y + n);", False),
        ("atomicAdd(y, 1);", False),
        ("atomicExch(y, 1);", False),
        ("apart(y);", False),
        ("kept = y;", False),
        ("int *rows[9] = {y, y + 7}; rows[i] = 0; y[0] = *rows[n];", False),
        ("y[i] = *(int *)__shfl_sync(~0, (long long)y, 1);", False),
        ('asm("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(n), "l"(y));', False),
    ],
)
def test_a_pointer_counts_as_only_written_when_that_is_certain(body, answer):
    source = f"""__device__ int *kept;
    __device__ __noinline__ void apart(int *p) {{ ++*p; }}
    extern "C" __global__ void k(const int *x, int *y, int n) {{ int i = threadIdx.x; {body} }}"""
    assert is_only_written(dc.compile(source, arch="sm_80").ptx, "k", 1) is answer


def test_the_manuals_kernel_is_seen_to_only_write_its_output():
    source = PAGES["docs/tuning.md"][0].text.split('"""')[1]
    entry = dc.compile(source, options=["-DPADDING=1"], arch="sm_90")["transpose<64, 4>"]._entry
    assert [is_only_written(entry.module.binary.ptx, entry.symbol, each) for each in (0, 1)] == [False, True]


@pytest.mark.any_driver
def test_each_float_of_a_struct_has_the_tolerance(stream, emulate, timed):
    source = """struct P { float big, small[2]; int n; };
    __global__ void k(P *y) { *y = {1e6f, {1, 2}, 100000}; }"""
    dtype = np.dtype([("big", "f4"), ("small", "f4", 2), ("n", "i4")])
    emulate(lambda y, **options: y.copy_from(np.array([(1e6, (1, 2), 100000)], dtype)))

    def check(*record):
        return tune(source, (stream.zeros(1, dtype),), [1], {"y": np.array([record], dtype)})

    check(1e6 + 10, (1.0001, 2), 100000)
    with pytest.raises(ValueError, match=r"y.small\[0, 1\] is 2.0, not 2.5"):
        check(1e6, (1, 2.5), 100000)
    with pytest.raises(ValueError, match=r"y.n\[0\] is 100000, not 100001"):
        check(1e6, (1, 2), 100001)


HALVES = (
    "#include <cuda_bf16.h>\n__global__ void k(__nv_bfloat16 *y) { y[threadIdx.x] = __float2bfloat16(2); }"
)


@pytest.mark.stand_in
def test_a_reference_may_be_on_the_host_in_a_type_that_only_dlpack_tells(stream, emulate, timed):
    twos = stream.empty(32, "bfloat16")
    twos.fill(2)

    class Tensor:
        def __array__(self, *arguments, **options):
            raise TypeError("Got unsupported ScalarType BFloat16")

        def __dlpack_device__(self):
            return 1, 0

        def __dlpack__(self, **options):
            return twos.__dlpack__(max_version=options.get("max_version"), dl_device=(1, 0), copy=True)

    emulate(lambda y, **options: y.fill(2))
    assert tune(HALVES, (stream.zeros(32, "bfloat16"),), [32], {"y": Tensor()}).config == {"block": 32}


@pytest.mark.gpu
@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_a_bfloat16_tensor_is_a_reference(where):
    torch = pytest.importorskip("torch")
    y = torch.full((32,), 2, device="cuda", dtype=torch.bfloat16)
    tuned = tune(HALVES, (y,), [16, 32], {"y": y.to(where, copy=True).requires_grad_()})
    assert tuned.config == {"block": 32} and "skips 16 values" in tuned.trials[0][1]
    assert bool((y == 2).all())
