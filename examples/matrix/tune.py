"""Finds the tiled product's best tile and register budget for one size. A second run remembers them."""

from pathlib import Path

import numpy as np

import dynacuda as dc

SIZE = 1024

host = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), "float32")
stream = dc.Device(0).create_stream()
a, b, out = stream.to_device(host[0]), stream.to_device(host[1]), stream.empty((SIZE, SIZE), "float32")
arguments = a, b, out, SIZE, SIZE, SIZE

tuned = dc.autotune(
    Path(__file__).parent / "tinymatrix/kernels/tiled.cu",
    "matmul_tiled<{TILE}>",
    arguments,
    lambda config: {"grid": (SIZE // config["TILE"]) ** 2, "block": 256},
    space={"TILE": [64, 128]},
    macros={"BLOCKS_AT_ONCE": [1, 2]},
    reference={"out": host[0].astype(float) @ host[1]},
    options=["-DELEMENT=float"],
)
print(tuned.config)
print(dc.benchmark(lambda: tuned.kernel(*arguments, **tuned.options), flops=2 * SIZE**3))
