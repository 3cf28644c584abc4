"""Mistakes and failures are named, and cost no data."""

import errno
import os

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import file

pytestmark = [pytest.mark.stand_in, pytest.mark.usefixtures("cufile")]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").write_bytes(b"precious")
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda path, x: file.read(path, x, offset=1), ValueError, "has 8 bytes, but the array needs 8"),
        (lambda path, x: file.read(path, x, offset=-1), ValueError, "offset"),
        (lambda path, x: file.write(path, x, offset=2**63), ValueError, "offset"),
        (lambda path, x: file.write(path, x, offset=1.5), TypeError, "integer"),
        (lambda path, x: file.read(path, x.broadcast_to(8)), ValueError, "read-only"),
        (lambda path, x: file.write(path, np.zeros(8)), TypeError, "not a GPU array"),
        (lambda path, x: file.write(path, x, stream=dc.Device(1).default_stream), ValueError, "device 1"),
        (lambda path, x: file.read(path.with_name("none"), x), FileNotFoundError, "none"),
        (lambda path, x: file.write(path.parent, x), ValueError, "not a regular file"),
        (lambda path, x: file.write(x, path), TypeError, "PathLike"),
    ],
)
def test_bad_arguments_change_nothing(stream, path, call, error, words):
    x = stream.zeros(8, "uint8")
    with pytest.raises(error, match=words):
        call(path, x)
    assert (path.read_bytes(), x.to_numpy().any()) == (b"precious", False)


@pytest.mark.parametrize("call", [file.read, file.write])
def test_a_pipe_and_a_capture_are_refused(stream, path, call):
    x = stream.zeros(8, "uint8")
    os.mkfifo(path.with_name("pipe"))
    with pytest.raises(ValueError, match="not a regular file"):
        call(path.with_name("pipe"), x)
    with stream.capture(), pytest.raises(dc.Error, match="captured"):
        call(path, x)


def test_a_refused_write_keeps_the_old_file_and_makes_no_new_one(cufile, stream, path):
    cufile.set("refusal", 5027)
    for target in (path, path.with_name("new")):
        with pytest.raises(dc.UnsupportedError, match=r"5027.*fallback=True"):
            file.write(target, stream.zeros(1, "uint8"), fallback=False)
    assert {one.name: one.read_bytes() for one in path.parent.iterdir()} == {"data": b"precious"}


def test_failures_in_a_transfer_are_raised(cufile, stream, path):
    cufile.set("failure", -1)
    with pytest.raises(OSError, match="data") as caught:
        file.write(path, stream.zeros(8, "uint8"))
    assert caught.value.errno == errno.ENOSPC
    cufile.set("failure", -5012)
    with pytest.raises(dc.CudaError, match="cuFileRead failed with CU_FILE_CUDA_POINTER_INVALID"):
        file.read(path, stream.zeros(8, "uint8"))


def test_without_cufile_only_the_fallback_works(python, path):
    code = f"""
        import pytest, dynacuda as dc
        from dynacuda.safe import file
        x = file.read({str(path)!r}, dc.Device(0).default_stream.empty(8, "uint8"))
        assert x.to_numpy().tobytes() == b"precious"
        with pytest.raises(dc.LibraryNotFoundError):
            file.read({str(path)!r}, x, fallback=False)
    """
    result = python(code, env={"DYNACUDA_CUFILE_PATH": path.with_name("none.so")})
    assert result.returncode == 0, result.stderr
