"""Pass an array between streams. dynacuda inserts the waits."""

import numpy as np

import dynacuda as dc

SOURCE = """
__global__ void count_slowly(int *out, int steps) {
    for (int i = 0; i < steps; i++) atomicAdd(out + threadIdx.x, 1);
}
__global__ void twice(const int *x, int *out) { out[threadIdx.x] = 2 * x[threadIdx.x]; }
"""

program = dc.compile(SOURCE)
count_slowly, twice = program["count_slowly"], program["twice"]
device = dc.Device(0)

with device.create_stream() as producer, device.create_stream() as consumer:
    counts, result = producer.zeros(32, "int32"), consumer.empty(32, "int32")
    start = producer.record(timing=True)

    count_slowly(counts, 1_000_000, grid=1, block=32, stream=producer)
    twice(
        counts, result, grid=1, block=32, stream=consumer
    )  # `const int *` reads, so it waits for the write.
    counts.fill(0, stream=producer)  # And this write waits for that read.

    print(f"{consumer.record(timing=True).elapsed_ms(start):.1f} ms")
    np.testing.assert_array_equal(result.to_numpy(), 2_000_000)
