"""Record many launches once, and replay them as one graph."""

import numpy as np

import dynacuda as dc

SOURCE = """
__global__ void refine_root(const float *x, float *root, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) root[i] = (root[i] + x[i] / root[i]) / 2;
}
"""

refine_root = dc.compile(SOURCE)["refine_root"]
n = 1000

with dc.Device(0).create_stream() as stream:
    x, root = stream.empty(n, "float32"), stream.empty(n, "float32")
    refine = refine_root.bind(x, root, n, total_threads=n)  # Checked and packed once.

    with stream.capture() as graph:  # Nothing runs yet.
        root.fill(1)
        for _ in range(20):
            refine()

    for first in (1, 5000):
        values = np.arange(first, first + n, dtype="float32")
        x.copy_from(values)  # The graph keeps its arrays, so new input goes into them.
        graph.launch()
        np.testing.assert_allclose(root.to_numpy(), np.sqrt(values), rtol=1e-6)
