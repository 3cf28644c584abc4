from pathlib import Path

import pytest

from dynacuda.safe.file import _transfer
from dynacuda.sys import driver
from tests.stand_ins import StandIn


@pytest.fixture(scope="session")
def built_cufile(tmp_path_factory):
    return StandIn("cufile", Path(__file__).with_name("cufile.c"), tmp_path_factory.mktemp("cufile"))


@pytest.fixture
def cufile(built_cufile, device, monkeypatch):
    """The stand-in, in cuFile's place. It copies on a stream of its own, which nothing orders."""
    calls = {
        "upload": "cuMemcpyHtoDAsync",
        "download": "cuMemcpyDtoHAsync",
        "wait_for": "cuStreamSynchronize",
    }
    for name, function in calls.items():
        built_cufile.connect(name, driver.address(function))
    for name in ("refusal", "failure"):
        built_cufile.set(name, 0)
    monkeypatch.setattr(_transfer, "cufile", built_cufile.library)
    _transfer._start.cache_clear()
    with device.create_stream() as own:
        built_cufile.connect("own_stream", own.handle)
        yield built_cufile
    _transfer._start.cache_clear()
    assert built_cufile.get("registered") == 0
