"""Special values, tiny shapes, and the largest transforms."""

import itertools

import numpy as np
import pytest

from dynacuda.safe import fft
from tests.safe.room import require_free
from tests.safe.strided import LAYOUTS, values
from tests.safe.views import module_stream, place, wide

pytestmark = pytest.mark.gpu
gpu = module_stream("cufft")


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize("real", ["float32", "float64"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_special_value_spoils_its_own_row_and_no_other(gpu, name, real):
    rng = np.random.default_rng(5)
    dtype = real if name == "rfft" else np.result_type(real, "complex64").name
    for length, special in itertools.product([1, 2, 3, 8, 17, 131, 262], [np.inf, -np.inf, np.nan]):
        x = values(rng, (5, length), dtype)
        x[2, 0] = special
        options = {"n": length} if name == "irfft" else {}
        result = wide(getattr(fft, name)(place(gpu, x, rng.choice(LAYOUTS)), **options))
        if name in ("rfft", "irfft") and length == 131:
            continue  # The next test has these.
        expected = getattr(np.fft, name)(wide(x), **options)
        np.testing.assert_array_equal(
            np.isfinite(result), np.isfinite(expected), err_msg=f"{length} {special}"
        )
        rows = [0, 1, 3, 4]
        np.testing.assert_allclose(result[rows], expected[rows], atol=1e-5 * np.abs(expected[rows]).max())


@pytest.mark.xfail(strict=True, reason="cuFFT transforms real rows of such a length in pairs")
def test_a_nan_spares_the_next_real_row_of_a_large_prime_length(gpu):
    x = np.ones((4, 131), "float32")
    x[2, 0] = np.nan
    assert np.isfinite(fft.rfft(gpu.to_device(x)).to_numpy()[3]).all()


def test_pytorch_loses_the_same_rows(gpu):
    torch = pytest.importorskip("torch")
    x = torch.ones(4, 131, device="cuda")
    x[2, 0] = np.nan
    np.testing.assert_array_equal(np.isnan(fft.rfft(x).to_numpy()), torch.fft.rfft(x).isnan().cpu().numpy())


def test_a_batch_of_more_than_two_to_the_31_numbers(python, device):
    require_free(device, 30)
    result = python("""
        import numpy as np, dynacuda as dc
        from dynacuda.safe import fft
        x = dc.Device(0).create_stream().empty((2**21 + 1, 1024), "float32")
        x.fill(1)
        x[-1] = 2
        y = fft.rfft(x, norm="forward")
        assert np.allclose(y[:-1:4099, :2].to_numpy(), [1, 0], atol=1e-5)
        assert np.allclose(y[-1, :2].to_numpy(), [2, 0], atol=1e-5)
    """)
    assert result.returncode == 0, result.stderr[-1500:]
