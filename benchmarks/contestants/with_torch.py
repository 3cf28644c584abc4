"""PyTorch."""

import torch

from benchmarks import jobs
from benchmarks.trial import Trial, repeat

device = torch.device("cuda", 0)
stream = torch.cuda.Stream()
torch.cuda.set_stream(stream)


def to_device(host):
    return torch.from_numpy(host).to(device)


def operands(host):
    return to_device(host), torch.zeros(jobs.N, device=device)


def launch_graph(host):
    x, y = operands(host)
    x.add(x, alpha=2.0)  # Loads the kernel, which a capture may not.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(jobs.GRAPH_KERNELS):
            y.add_(x, alpha=2.0)

    def run(calls):
        for _ in calls:
            graph.replay()

    # The graph does not keep `x` alive.
    return Trial(run, lambda x=x: y.cpu().numpy())


def allocate():
    length = jobs.ALLOCATION // 4

    def run(calls):
        for _ in calls:
            torch.empty(length, device=device)

    return Trial(run, lambda: (tensor := torch.empty(length, device=device), tensor.data_ptr()))


def memory_held(steps):
    live = {}

    def run(calls):
        torch.cuda.empty_cache()
        before, _ = torch.cuda.mem_get_info()
        for slot, nbytes in steps:
            live[slot] = torch.empty(nbytes, dtype=torch.uint8, device=device)
        return before - torch.cuda.mem_get_info()[0]

    return Trial(run, lambda: {slot: tensor.nbytes for slot, tensor in live.items()})


def round_trip(source, out):
    x = to_device(source).zero_()

    def run(calls):
        for _ in calls:
            x.copy_(torch.from_numpy(source), non_blocking=True)
            torch.from_numpy(out).copy_(x)

    return Trial(run, lambda: out)


def upload(source, out):
    x = torch.zeros_like(torch.from_numpy(source), device=device)

    def run(calls):
        for _ in calls:
            x.copy_(torch.from_numpy(source))

    return Trial(run, lambda: torch.from_numpy(out).copy_(x).numpy())


def download(source, out):
    x = to_device(source)

    def run(calls):
        for _ in calls:
            torch.from_numpy(out).copy_(x)

    return Trial(run, lambda: out)


def small_matmul(*hosts):
    a, b = map(to_device, hosts)

    def run(calls):
        for _ in calls:
            torch.mm(a, b)

    return Trial(run, lambda: torch.mm(a, b).cpu().numpy())


def large_matmul(*hosts):
    a, b = (to_device(host).view(torch.bfloat16) for host in hosts)
    return repeat(lambda: a @ b, lambda c: c.view(torch.int16).cpu().numpy())


def scaled_matmul(*hosts):
    a, b, scale_a, scale_b = map(to_device, hosts)
    a, b = a.view(torch.float8_e4m3fn), b.view(torch.float8_e4m3fn).T
    return repeat(
        lambda: torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=torch.bfloat16),
        lambda c: c.view(torch.int16).cpu().numpy(),
    )


def small_solves(*hosts):
    a, b = map(to_device, hosts)
    return repeat(lambda: torch.linalg.solve(a, b), lambda x: x.cpu().numpy())


def fft(host):
    x = to_device(host)
    return repeat(lambda: torch.fft.fft(x), lambda y: y.cpu().numpy())


def spmv(matrix, host):
    parts = map(to_device, (matrix.indptr, matrix.indices, matrix.data))
    a, x = torch.sparse_csr_tensor(*parts, matrix.shape, check_invariants=True), to_device(host)
    return repeat(lambda: a @ x, lambda y: y.cpu().numpy())


def convolution(*hosts):
    torch.backends.cudnn.benchmark = True
    x, w = (to_device(host).permute(0, 3, 1, 2) for host in hosts)
    return repeat(lambda: torch.conv2d(x, w, padding=1), lambda y: y.permute(0, 2, 3, 1).cpu().numpy())
