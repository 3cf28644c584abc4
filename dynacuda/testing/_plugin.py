"""Chooses the run's driver, and gives the `gpu` marker and the `test_driver` fixture.

The wheel names no pytest entry point, so a suite has this only if it asks for it.
"""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Generator
from typing import Any

import pytest

from ..safe import Signature, is_available
from ..safe._launch._entrypoint import Entrypoint
from ..sys._discovery import _opened
from ..sys._settings._config import configured
from ._build import Unavailable, build
from ._controls import Controls
from ._test_driver import TestDriver

_DRIVER = pytest.StashKey[TestDriver]()
_WHY_NONE = pytest.StashKey[str]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--require-gpu",
        action="store_true",
        help="use a real GPU, not the test driver, and run the gpu tests",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Under `-p` the driver is chosen here, since a conftest.py may import code that loads one."""
    if not early_config.known_args_namespace.require_gpu:
        _start_test_driver(early_config)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpu: needs a real GPU; runs with --require-gpu")
    if config.getoption("require_gpu"):
        config.stash[_WHY_NONE] = "needs the test driver, and this run uses a real GPU"
        if not is_available():
            raise pytest.UsageError("--require-gpu: there is no usable GPU. `dynacuda doctor` says why.")
        return
    if _DRIVER not in config.stash and _WHY_NONE not in config.stash:
        _start_test_driver(config)
    if _DRIVER in config.stash:
        _check_in_use(config.stash[_DRIVER]._controls.path)


def _check_in_use(library: str) -> None:
    if "driver" in _opened.defaults:
        chosen = _opened.defaults["driver"].path
    else:
        chosen = configured.get("paths.driver", (library,))[0]
    if os.path.realpath(chosen) != os.path.realpath(library):
        raise pytest.UsageError(
            f"No test driver: {chosen} was chosen while conftest.py or a plugin was imported. "
            "`-p dynacuda.testing` starts it before conftest.py."
        )


def _start_test_driver(config: pytest.Config) -> None:
    try:
        library = str(build(_build_folder(config)))
    except Unavailable as reason:
        config.stash[_WHY_NONE] = str(reason)
        return
    except subprocess.CalledProcessError as error:
        raise pytest.UsageError(f"The test driver did not compile. {error}") from None
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    patch.setenv("DYNACUDA_DRIVER_PATH", library)  # So that subprocesses use it too.
    driver = config.stash[_DRIVER] = TestDriver(Controls(library))
    make_entrypoint = Entrypoint.__init__

    def noting_signature(self: Entrypoint, module: Any, symbol: str, signature: Signature) -> None:
        make_entrypoint(self, module, symbol, signature)
        driver._learn(symbol, signature)

    patch.setattr(Entrypoint, "__init__", noting_signature)


def _build_folder(config: pytest.Config) -> str:
    # `config.cache` does not exist this early, and --cache-clear would empty it after the build.
    if config.pluginmanager.has_plugin("cacheprovider") and not config.known_args_namespace.cacheclear:
        return str(pytest.Cache.for_config(config, _ispytest=True).mkdir("dynacuda-test-driver"))
    folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    return folder.name


def pytest_report_header(config: pytest.Config) -> str:
    if config.getoption("require_gpu"):
        return "dynacuda: a real GPU"
    return f"dynacuda: {config.stash.get(_WHY_NONE, 'the test driver')}"


def pytest_itemcollected(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") and not item.config.getoption("require_gpu"):
        item.add_marker(pytest.mark.skip(reason="needs a real GPU: run pytest --require-gpu"))
    elif "test_driver" in getattr(item, "fixturenames", ()) and _WHY_NONE in item.config.stash:
        item.add_marker(pytest.mark.skip(reason=item.config.stash[_WHY_NONE]))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    try:
        yield
    except BaseException as error:
        for message in _violations(item):  # One of them may be the cause.
            error.add_note(f"The test driver saw misuse: {message}")
        raise
    _fail_on_misuse(item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    try:
        yield
    finally:
        _fail_on_misuse(item)


def _violations(item: pytest.Item) -> list[str]:
    driver = item.config.stash.get(_DRIVER, None)
    return driver.take_violations() if driver else []


def _fail_on_misuse(item: pytest.Item) -> None:
    if violations := _violations(item):
        pytest.fail("\n".join(["The test driver saw misuse:", *violations]), pytrace=False)


@pytest.fixture
def test_driver(pytestconfig: pytest.Config) -> TestDriver:
    """The records and controls of dynacuda's test driver."""
    if _DRIVER not in pytestconfig.stash:
        pytest.skip(pytestconfig.stash[_WHY_NONE])
    driver = pytestconfig.stash[_DRIVER]
    driver.clear()
    return driver
