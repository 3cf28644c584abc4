import hashlib

import pytest

from dynacuda.safe._compiler import _digest


@pytest.mark.parametrize("built_in", [_digest._BUILT_IN, "_absent_from_this_python"])
@pytest.mark.parametrize("size", [0, _digest._SMALL, _digest._SMALL + 1])
def test_a_digest_is_sha256_whichever_module_makes_it(monkeypatch, built_in, size):
    monkeypatch.setattr(_digest, "_BUILT_IN", built_in)
    data = memoryview(b"x" * size)
    assert _digest.sha256(data) == hashlib.sha256(data).digest()
