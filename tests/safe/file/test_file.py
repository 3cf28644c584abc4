"""Each way of moving bytes gives the same files and arrays: cuFile, its stand-in, and the host."""

import math
import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dynacuda as dc
from dynacuda.safe import file, memory
from dynacuda.safe.file import _transfer
from tests.conftest import wants_gpu
from tests.safe.core import interrupts

pytestmark = pytest.mark.any_driver
same = np.testing.assert_array_equal


@pytest.fixture(params=["stand-in", "host", pytest.param("cuFile", marks=pytest.mark.gpu)])
def options(request, stream, tmp_path, monkeypatch):
    monkeypatch.setattr(_transfer, "_HOST_CHUNK", 1000)
    if request.param == "cuFile":
        monkeypatch.setenv("CUFILE_LOGFILE_PATH", str(tmp_path / "cufile.log"))
        try:
            file.write(tmp_path / "trial", stream.zeros(1, "uint8"), fallback=False)
        except (dc.UnsupportedError, dc.LibraryNotFoundError) as refusal:
            print(refusal)
            return {}  # Then this tests the real refusal, and the way around it.
    else:
        request.getfixturevalue("cufile").set("refusal", 5027 if request.param == "host" else 0)
    return {"fallback": request.param == "host"}


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(
    shape=st.lists(st.sampled_from([0, 1, 3, 17]), max_size=3).map(tuple),
    dtype=st.sampled_from(["uint8", "float16", "float32", "complex128"]),
    offset=st.sampled_from([0, 1, 4096, 5001]),
    is_transposed=st.booleans(),
)
def test_arrays_and_files_agree(options, pytestconfig, stream, tmp_path, shape, dtype, offset, is_transposed):
    host = (np.arange(math.prod(shape)) % 251).astype(dtype).reshape(shape)
    x, out = stream.to_device(host), stream.zeros(shape, dtype)
    if is_transposed and wants_gpu(pytestconfig):  # It takes a kernel, which the test driver does not run.
        host, x, out = host.T, x.T, out.T
    path, around = tmp_path / "data.bin", b"-" * (offset + host.nbytes + 7)
    path.write_bytes(around)
    file.write(path, x, offset=offset, **options)
    assert path.read_bytes() == around[:offset] + host.tobytes() + around[:7]
    assert file.read(path, out, offset=offset, **options) is out
    same(out.to_numpy(), host)


def test_a_write_without_an_offset_replaces_the_file(options, stream, tmp_path):
    for count in (5000, 3, 0):
        file.write(tmp_path / "é ü.bin", stream.to_device(np.arange(count)), **options)
        same(np.fromfile(tmp_path / "é ü.bin", "int64"), np.arange(count))


@pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="Windows has no such signal")
def test_no_interrupt_leaves_a_file_registered(cufile, stream, tmp_path):
    x = stream.zeros(100, "uint8")
    file.write(tmp_path / "data.bin", x)
    for point in interrupts.interrupt_each_point(
        lambda: file.read(tmp_path / "data.bin", x), _transfer.__file__
    ):
        assert cufile.get("registered") == 0, f"at point {point}"


def test_a_read_leaves_the_neighbours_alone(options, stream, tmp_path):
    (tmp_path / "data").write_bytes(b"\1" * 9000)
    x = stream.zeros(5000, "uint8")
    file.read(tmp_path / "data", x[3:4100], **options)
    same(np.flatnonzero(x.to_numpy()), np.arange(3, 4100))


def test_pinned_arrays_work(options, stream, tmp_path):
    np.arange(9).tofile(tmp_path / "in")
    x = file.read(tmp_path / "in", memory.pinned(9, "int64"), stream=stream, **options)
    same(x.as_numpy(), np.arange(9))
    file.write(tmp_path / "out", x, stream=stream, **options)
    same(np.fromfile(tmp_path / "out", "int64"), np.arange(9))


@pytest.mark.gpu
def test_transfers_wait_for_kernels_on_other_streams(options, device, stream, tmp_path):
    from tests.safe import kernels

    x, y, other = stream.zeros(64, "int32"), stream.zeros(64, "int32"), device.create_stream()
    kernels.add(x, y, 5, pause=kernels.SLOW, stream=other)
    file.write(tmp_path / "data", y, **options)
    same(np.fromfile(tmp_path / "data", "int32"), np.full(64, 5))
    kernels.add(x, y, 1, pause=kernels.SLOW, stream=other)
    file.read(tmp_path / "data", x, **options)
    same([x.to_numpy(), y.to_numpy()], [np.full(64, 5), np.full(64, 1)])
