"""The syntax of the kernels that the math wrappers share."""

import dynacuda as dc
from dynacuda.safe._wrapping import _ptx
from tests.safe.strided import require_library


def test_every_variant_of_the_builtin_math_kernels_assembles():
    require_library("nvjitlink")
    kernels = [_ptx.affine(bits, lanes) for bits in (32, 64) for lanes in (1, 2, 128 // bits)]
    kernels += [_ptx.hermitian(bits) for bits in (32, 64)]
    kernels += [_ptx.ranged(bits, words) for bits in (8, 16, 32, 64) for words in (1, 2)]
    for name, ptx in kernels:
        assert dc.link([ptx], arch="sm_80", cache=False).kernel_names == [name]
