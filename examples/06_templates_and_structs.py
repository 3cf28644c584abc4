"""Instantiate a template kernel, and pass structs by value and in arrays."""

import numpy as np

import dynacuda as dc

SOURCE = """
template <class T> struct Particle { int id; T position, velocity; };
template <class T> struct Step { T seconds; int count; };

template <class T> __global__ void advance(Particle<T> *particles, Step<T> step) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < step.count) particles[i].position += step.seconds * particles[i].velocity;
}
"""

program = dc.compile(SOURCE, instantiate=["advance<float>", "advance<double>"])
stream = dc.Device(0).default_stream

for c_type, real in [("float", "float32"), ("double", "float64")]:
    # align=True pads as C does. A dtype of the wrong size or alignment is refused.
    particle = np.dtype([("id", "int32"), ("position", real), ("velocity", real)], align=True)
    step = np.dtype([("seconds", real), ("count", "int32")], align=True)

    particles = stream.to_device(np.array([(i, 10, i) for i in range(100)], particle))
    program[f"advance<{c_type}>"](particles, np.array((0.5, 100), step), total_threads=100)

    np.testing.assert_array_equal(particles.to_numpy()["position"], 10 + 0.5 * np.arange(100))
