"""Dense operands of more than 2**31 elements, where 32-bit kernels go wrong. A test takes up to 16 GiB."""

import numpy as np
import pytest

from dynacuda.safe import sparse
from tests.safe.room import require_free

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("form", ["csr", "coo"])
@pytest.mark.parametrize("kind", ["vector", "rows", "columns"])
def test_the_last_elements_are_reached(device, stream, kind, form, deterministic):
    require_free(device, 18)
    height, width = (2**31 + 8, ()) if kind == "vector" else (2**25 + 4, (64,))
    order = -1 if kind == "columns" else 1
    b = stream.zeros((height, *width)[::order], "float32").transpose(*range(1 + len(width))[::order])
    b[0].fill(1)
    b[-1].fill(10)
    values, columns, shape = np.array([2, 3], "float32"), [0, height - 1], (2, height)
    if form == "csr":
        a = sparse.Matrix.from_csr(values, columns, [0, 1, 2], shape, stream=stream)
    else:
        a = sparse.Matrix.from_coo(values, [0, 1], columns, shape, stream=stream)
    y = sparse.matmul(a, b, deterministic=deterministic).to_numpy()
    assert (y[0] == 2).all() and (y[1] == 30).all()
    if not deterministic:
        sparse.matmul(a, stream.to_device(y), transpose=True, out=b)
        assert [np.unique(b[row].to_numpy()).tolist() for row in (0, -2, -1)] == [[4], [0], [90]]
    b.close()
    device.trim()
