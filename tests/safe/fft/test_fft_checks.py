"""What `fft` refuses before any call of cuFFT."""

import pytest

import dynacuda as dc
from dynacuda.safe import fft
from tests.safe.strided import forbid_math_libraries

REFUSALS = [
    (TypeError, "input of rfft must be", lambda z: fft.rfft(z(4, of="complex64"))),
    (TypeError, "not int32", lambda z: fft.fft(z(4, of="int32"))),
    (ValueError, "does not have the axes", lambda z: fft.fft2(z(4))),
    (ValueError, "one axis twice", lambda z: fft.fftn(z(4, 4), axes=(1, -1))),
    (ValueError, "1 to 3 axes at once, not 4", lambda z: fft.fftn(z(2, 2, 2, 2))),
    (ValueError, "s has 1 lengths", lambda z: fft.fft2(z(4, 4), s=[4])),
    (ValueError, "at least one point", lambda z: fft.fft(z(0))),
    (ValueError, "unlike n=-1", lambda z: fft.fft(z(4), n=-1)),
    (ValueError, r"unlike \(-2, 4\)", lambda z: fft.fft2(z(4, 4), s=(-2, 4))),
    (ValueError, "too large", lambda z: fft.fft(z(4), n=2**63)),
    (ValueError, "is too large", lambda z: fft.irfft2(z(4, 4), s=(2**30, 2**30))),
    (ValueError, "bytes must be below", lambda z: fft.Plan(2**64, "complex64")),
    (TypeError, "n or s must be an integer", lambda z: fft.fft(z(4), n=2.5)),
    (ValueError, "norm must be", lambda z: fft.fft(z(4), norm="unit")),
    (ValueError, r"the result has \(3,\)", lambda z: fft.rfft(z(4), out=z(4, of="complex64"))),
    (ValueError, "kind must be", lambda z: fft.Plan(4, "float32", kind="dct")),
]


@pytest.fixture
def zeros(stream, monkeypatch):
    forbid_math_libraries(monkeypatch)
    return lambda *shape, of="float32": stream.zeros(shape, of)


@pytest.mark.any_driver
@pytest.mark.parametrize(("kind", "words", "call"), REFUSALS, ids=[row[1] for row in REFUSALS])
def test_bad_arguments_are_refused(zeros, kind, words, call):
    with pytest.raises(kind, match=words):
        call(zeros)


@pytest.mark.stand_in
def test_an_array_on_another_device_is_refused(fake, zeros):
    fake.configure(devices=2)
    here, there = zeros(3, 3), dc.Device(1).create_stream().zeros((3, 3), "float32")
    with pytest.raises(ValueError, match="x is on device 1"):
        fft.fft(there, stream=here.stream)


@pytest.mark.any_driver
def test_a_closed_array_is_refused(zeros):
    closed = zeros(3)
    closed.close()
    with pytest.raises(dc.ClosedError):
        fft.fft(closed)
