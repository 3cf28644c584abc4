"""A small call of each math operation, as `statements`: dynacuda's, PyTorch's, and the test of the result.

Operations that share their code, such as `fft` and `ifftn`, share a row.
"""

_RANDOM = "generator = random.Generator(1)\n"
_SPARSE = "from scipy.sparse import csr_matrix\ns = sparse.Matrix.from_scipy(csr_matrix(host('b')))\n"
_TORCH_SPARSE = "s = b.to_sparse_csr()\n"
_WINDOWS = "image.reshape(2, 8, 4, 2, 4, 2)"
_SPREAD = "small.repeat(2, 2).repeat(2, 3)"
_SOFTMAX = "np.exp(b) / np.exp(b).sum(1, keepdims=True)"
_GRADIENT = (
    "y = torch.ops.aten.convolution_backward("
    "image, image, weights, None, (1, 1), (0, 0), (1, 1), False, (0, 0), 1, "
)

OPERATIONS = [
    ("blas.matmul", "y = blas.matmul(a, b)", "y = torch.mm(a, b)", "close(y, a @ b)"),
    ("blas.gemv", "y = blas.gemv(b, v)", "y = torch.mv(b, v)", "close(y, b @ v)"),
    ("blas.dot", "y = blas.dot(x, x)", "y = torch.dot(x, x)", "close(y, x @ x)"),
    ("blas.asum", "y = blas.asum(x)", "y = torch.linalg.vector_norm(x, 1)", "close(y, x.sum())"),
    ("blas.nrm2", "y = blas.nrm2(x)", "y = torch.linalg.vector_norm(x)", "close(y, (x @ x) ** 0.5)"),
    ("blas.axpy", "blas.axpy(x, y, alpha=2)", "y.add_(x, alpha=2)", "same(y, 2 * calls * x)"),
    ("blas.scal", "y = x\nblas.scal(y, alpha=1.001)", "y = x\ny.mul_(1.001)", "close(y, x * 1.001**calls)"),
    (
        "blas.trsm",
        "y = blas.trsm(upper, b)",
        "y = torch.linalg.solve_triangular(upper, b, upper=True)",
        "close(upper @ y, b)",
    ),
    ("fft.fft", "y = transforms.fft(z)", "y = torch.fft.fft(z)", "close(y, np.fft.fft(z))"),
    ("fft.ifft", "y = transforms.ifft(z)", "y = torch.fft.ifft(z)", "close(y, np.fft.ifft(z))"),
    ("fft.rfft2", "y = transforms.rfft2(b)", "y = torch.fft.rfft2(b)", "close(y, np.fft.rfft2(b))"),
    (
        "fft.irfft",
        "y = transforms.irfft(z)",
        "y = torch.fft.irfft(z)",
        "close(y, np.fft.irfft(z))",
    ),
    (
        "random.uniform",
        _RANDOM + "generator.uniform(N, out=y)",
        "y.uniform_()",
        "abs(y.mean() - 0.5) < 0.05 < y.std() < 0.35",
    ),
    ("random.normal", _RANDOM + "generator.normal(N, out=y)", "y.normal_()", "abs(y.std() - 1) < 0.15"),
    (
        "sparse.matmul(a, vector)",
        _SPARSE + "y = sparse.matmul(s, v)",
        _TORCH_SPARSE + "y = s @ v",
        "close(y, b @ v)",
    ),
    (
        "sparse.matmul(a, matrix)",
        _SPARSE + "y = sparse.matmul(s, a)",
        _TORCH_SPARSE + "y = s @ a",
        "close(y, b @ a)",
    ),
    ("solver.solve", "y = solver.solve(a, b)", "y = torch.linalg.solve(a, b)", "close(a @ y, b)"),
    ("solver.inv", "y = solver.inv(a)", "y = torch.linalg.inv(a)", "close(y, np.linalg.inv(a))"),
    ("solver.cholesky", "y = solver.cholesky(a)", "y = torch.linalg.cholesky(a)", "close(y, lower)"),
    (
        "solver.cholesky_solve",
        "y = solver.cholesky_solve(lower, b)",
        "y = torch.cholesky_solve(b, lower)",
        "close(a @ y, b)",
    ),
    (
        "solver.lu(a).solve",
        "y = solver.lu(a).solve(b)",
        "y = torch.linalg.lu_solve(*torch.linalg.lu_factor(a), b)",
        "close(a @ y, b)",
    ),
    ("solver.lstsq", "y = solver.lstsq(a, b)[0]", "y = torch.linalg.lstsq(a, b)[0]", "close(a @ y, b)"),
    ("solver.qr", "y = solver.qr(b)", "y = torch.linalg.qr(b)", "close(y[0] @ y[1], b)"),
    ("solver.eigh", "y = solver.eigh(a)", "y = torch.linalg.eigh(a)", "close(y[1] * y[0] @ y[1].T, a)"),
    ("solver.svd", "y = solver.svd(b)", "y = torch.linalg.svd(b)", "close(y[0] * y[1] @ y[2], b)"),
    ("dnn.activation", "y = dnn.activation(b, 'relu')", "y = torch.relu(b)", "close(y, b.clip(0))"),
    (
        "dnn.activation_backward",
        "r = dnn.activation(b, 'tanh')\ny = dnn.activation_backward(a, b, r, 'tanh')",
        "r = torch.tanh(b)\ny = torch.ops.aten.tanh_backward(a, r)",
        "close(y, a * (1 - np.tanh(b) ** 2))",
    ),
    ("dnn.softmax", "y = dnn.softmax(b)", "y = torch.softmax(b, -1)", f"close(y, {_SOFTMAX})"),
    (
        "dnn.softmax_backward",
        "y = dnn.softmax_backward(a, b)",
        "y = torch._softmax_backward_data(a, b, -1, torch.float32)",
        "close(y, b * (a - (a * b).sum(1, keepdims=True)))",
    ),
    ("dnn.reduce", "y = dnn.reduce(b, 'sum', axis=1)", "y = b.sum(1)", "close(y, b.sum(1))"),
    (
        "dnn.max_pool",
        "y = dnn.max_pool(image, 2)",
        "y = torch.max_pool2d(image, 2)",
        f"close(y, {_WINDOWS}.max((3, 5)))",
    ),
    (
        "dnn.average_pool",
        "y = dnn.average_pool(image, 2)",
        "y = torch.nn.functional.avg_pool2d(image, 2)",
        f"close(y, {_WINDOWS}.mean((3, 5)))",
    ),
    (
        "dnn.average_pool_backward",
        "y = dnn.average_pool_backward(small, (2, 8, 8, 8), 2)",
        "y = torch.ops.aten.avg_pool2d_backward(small, image, (2, 2), (2, 2), (0, 0), False, True, None)",
        f"close(y, {_SPREAD} / 4)",
    ),
    (
        "dnn.convolution",
        "y = dnn.convolution(image, weights)",
        "y = torch.conv2d(image, weights)",
        "close(y, np.einsum('nchw,kcij->nkhw', image, weights))",
    ),
    (
        "dnn.convolution_backward_data",
        "y = dnn.convolution_backward_data(image, weights, (2, 8, 8, 8))",
        _GRADIENT + "(True, False, False))[0]",
        "close(y, np.einsum('nkhw,kcij->nchw', image, weights))",
    ),
    (
        "dnn.convolution_backward_weights",
        "y = dnn.convolution_backward_weights(image, image, (8, 8, 1, 1))",
        _GRADIENT + "(False, True, False))[1]",
        "close(y[..., 0, 0], np.einsum('nkhw,nchw->kc', image, image))",
    ),
]
