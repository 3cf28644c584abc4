"""The module's own kernels are valid PTX."""

import pytest

import dynacuda as dc
from dynacuda.safe.dnn import _ptx, _reduction


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_they_assemble(dtype):
    kernels = [_ptx.pool(dtype, mode) for mode in ("place", "mend", "mean")]
    kernels += [_ptx.pool_gradient(dtype, "max"), _ptx.pool_gradient(dtype, "mean of all")]
    kernels += [_ptx.rectifier_gradient(dtype, "elu")]
    kernels += [_ptx.mend_masked_rows(dtype, log) for log in (False, True)]
    for number, (steps, _) in enumerate(_reduction._REDUCTIONS.values()):
        kernels.append(_ptx.fold(dtype, dtype, steps, 1 + number % 2, 1 + number % 3, number < 4))
    for name, text in kernels:
        assert dc.link([text.encode()], arch="sm_80", cache=False).kernel_names == [name]
