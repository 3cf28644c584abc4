"""Call cuRAND from a Numba function, with no Python in the loop. Needs Numba and cuRAND, but no GPU."""

import numba
import numpy as np

from dynacuda.sys import OUT, curand

# Numba calls ctypes functions directly. Handles and pointers are both passed as integers.
generate = curand.ctypes.curandGenerateUniform


@numba.njit(nogil=True)
def estimate_pi(generator, batches):
    points = np.empty((4096, 2), np.float32)
    inside = 0
    for _ in range(batches):
        if generate(generator, points.ctypes.data, points.size) != 0:
            raise RuntimeError("curandGenerateUniform failed")
        inside += np.sum(points[:, 0] ** 2 + points[:, 1] ** 2 < 1)
    return 4 * inside / (batches * len(points))


generator = curand.checked.curandCreateGeneratorHost(OUT, curand.CURAND_RNG_PSEUDO_DEFAULT)
print(f"pi is about {estimate_pi(generator, 200):.3f}")
curand.checked.curandDestroyGenerator(generator)
