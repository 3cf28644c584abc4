"""The longest axis, and the shared memory that a swizzled box takes."""

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import tma

pytestmark = pytest.mark.gpu
SOURCE = r"""
struct __align__(64) Map { char bytes[128]; };
__global__ void load(const __grid_constant__ Map map, int x, int nbytes, unsigned char *out) {
    __shared__ __align__(1024) unsigned char tile[16384];
    __shared__ unsigned long long barrier;
    for (int i = 0; i < sizeof tile; i++) tile[i] = 0;
    unsigned at = __cvta_generic_to_shared(&barrier), to = __cvta_generic_to_shared(tile);
    asm volatile("mbarrier.init.shared.b64 [%0], 1;\n fence.proxy.async;\n"
                 "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %4;\n"
                 "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%1], [%2, {%3, 0}], [%0];\n"
                 "{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra AGAIN; }"
                 :: "r"(at), "r"(to), "l"(&map), "r"(x), "r"(nbytes) : "memory");
    for (int i = 0; i < sizeof tile; i++) out[i] = tile[i];
}"""


def loaded(stream, tensor_map, x=0):
    out = stream.empty(16384, "uint8")
    dc.compile(SOURCE)["load"](tensor_map, x, tensor_map.box_nbytes, out, grid=1, block=1)
    return np.flatnonzero(out.to_numpy())


def test_the_end_of_the_longest_axis_can_be_loaded(stream):
    x = stream.empty((1, 2**31), "uint8")
    x[0, -64:].fill(1)
    assert loaded(stream, tma.tiled(x, (1, 64)), 2**31 - 64).tolist() == list(range(64))


@pytest.mark.parametrize("swizzle", [32, 64, 128])
def test_each_row_takes_the_swizzles_width(stream, swizzle):
    x = stream.to_device(np.ones((64, 32), "uint8"))
    written = loaded(stream, tma.tiled(x, (64, 32), swizzle=swizzle))
    assert np.bincount(written // swizzle).tolist() == [32] * 64
