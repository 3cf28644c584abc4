import pytest

pytest.importorskip("remotezip", reason="needs the codegen extra")

from codegen import starts, wheels


def test_a_new_release_starts_at_its_pinned_wheel(monkeypatch):
    releases = wheels.read_releases()
    added = {"cuda": {**releases["cuda"], "13.10": {"cublas": "nvidia-cublas==13.20.1.7"}}}
    monkeypatch.setattr(wheels, "read_releases", lambda: added)
    tables = {}
    exec(starts.render(), tables)
    assert tables["CUBLAS"].split()[-1] == "13.10:13.20.1"
    assert "13.10:" not in tables["CUFFT"]
