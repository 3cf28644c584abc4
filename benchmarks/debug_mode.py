"""The GPU time of two kernels in debug mode and under compute-sanitizer: python -m benchmarks.debug_mode

Each time is the median of 9 runs between two events, after one run to warm up. The launch is in a graph, so
that debug mode's wait on the host is not counted. Every run checks its result.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import warnings

import numpy as np

import dynacuda as dc

LENGTH, SIDE, TILE = 1 << 24, 1024, 16
SOURCE = """
__global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
__global__ void gemm(const float *a, const float *b, float *c, int n) {
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (int start = 0; start < n; start += TILE) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}
"""
RUNS = 10


def microseconds(stream, launch):
    with stream.capture() as graph:
        launch()
    times = []
    for _ in range(RUNS):
        start = stream.record(timing=True)
        graph.launch()
        times.append(1000 * stream.record(timing=True).elapsed_ms(start))
    return statistics.median(times[1:])


def measure(debug):
    program = dc.compile(SOURCE, options=[f"-DTILE={TILE}", "-lineinfo"], debug=debug)
    stream = dc.Device(0).create_stream()
    x, y = stream.to_device(np.ones(LENGTH, "float32")), stream.zeros(LENGTH, "float32")
    a, c = x[: SIDE * SIDE], stream.zeros(SIDE * SIDE, "float32")
    with warnings.catch_warnings(action="ignore"):  # That shared memory is not checked.
        gemm = program["gemm"].bind(a, a, c, SIDE, total_threads=(SIDE, SIDE), block=(TILE, TILE))
    saxpy = program["saxpy"].bind(2, x, y, LENGTH, total_threads=LENGTH, block=256)
    times = {
        f"SAXPY, {LENGTH:,} floats": microseconds(stream, saxpy),
        f"Tiled GEMM, {SIDE} x {SIDE}": microseconds(stream, gemm),
    }
    if not ((y.to_numpy() == 2 * RUNS).all() and (c.to_numpy() == SIDE).all()):
        raise SystemExit("a result is wrong")
    return times


def under_sanitizer():
    if not shutil.which("compute-sanitizer"):
        return None
    code = "import json, benchmarks.debug_mode as b; print(json.dumps(b.measure(False)))"
    environment = os.environ | {"DYNACUDA_EXACT_ALLOCATIONS": "1"}
    command = ["compute-sanitizer", "--report-api-errors", "no", "--error-exitcode", "1"]
    command += [sys.executable, "-c", code]
    run = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    if run.returncode:
        raise SystemExit(run.stdout)
    return json.loads(next(line for line in run.stdout.splitlines() if line.startswith("{")))


def main():
    plain, checked, sanitized = measure(False), measure(True), under_sanitizer()
    print(f"{dc.Device(0).name}\n\n| Kernel | Plain | Debug mode | compute-sanitizer |\n|---|---|---|---|")
    for name, time in plain.items():
        theirs = f"{sanitized[name] / time:.1f}x" if sanitized else "not installed"
        print(f"| {name} | {time:.0f} µs | {checked[name] / time:.1f}x | {theirs} |")


if __name__ == "__main__":
    main()
