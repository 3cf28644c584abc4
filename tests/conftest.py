"""Chooses the process's one driver, and gives the markers and fixtures of docs/testing.md."""

import gc
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.driver.build import Unavailable, build
from tests.driver.control import Fake

ROOT = Path(__file__).parent.parent
MARKERS = {
    "gpu": "needs a real GPU; runs under -m gpu",
    "stand_in": "needs the test driver",
    "any_driver": "runs on the test driver, and on a real GPU under -m gpu",
    "downloads": "fetches headers or wheels; runs with --downloads",
}
FAKE = pytest.StashKey[Fake]()
NO_FAKE = pytest.StashKey[str]()  # why there is none

settings.register_profile(
    "dynacuda", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("dynacuda")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="use a real GPU; a skipped GPU test fails")
    parser.addoption("--downloads", action="store_true", help="run the tests that fetch headers or wheels")


def wants_gpu(config):
    return config.getoption("require_gpu") or bool(re.search(r"(?<!not )\bgpu\b", config.option.markexpr))


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")

    def scratch_folder():
        folder = tempfile.TemporaryDirectory(prefix="dynacuda-tests-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        return folder.name

    def kept_folder(name):
        return config.cache.mkdir(name) if hasattr(config, "cache") else scratch_folder()

    # An xdist worker inherits the environment that its controller prepared.
    if not hasattr(config, "workerinput"):
        for name in [name for name in os.environ if name.startswith("DYNACUDA_")]:
            if not (
                wants_gpu(config) and name.endswith(("_VERSION", "_PATH", "_ROOT", "_FALLBACK", "_DEBUG"))
            ):
                del os.environ[name]
        os.environ["DYNACUDA_CACHE_DIR"] = scratch_folder()
        # Or each of some hundred subprocesses would compile the package again. The checkout stays clean.
        if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
            os.environ["PYTHONPYCACHEPREFIX"] = str(kept_folder("bytecode"))

    if wants_gpu(config):
        config.stash[NO_FAKE] = "needs the test driver, and this run uses the real one"
        return
    try:
        library = build(kept_folder("test-driver"))
    except Unavailable as reason:
        config.stash[NO_FAKE] = str(reason)
    else:
        os.environ["DYNACUDA_DRIVER_PATH"] = str(library)
        config.stash[FAKE] = Fake(library)


def pytest_report_header(config):
    if wants_gpu(config):
        return "driver: real"
    return f"driver: {'the test driver' if FAKE in config.stash else 'none; ' + config.stash[NO_FAKE]}"


def pytest_itemcollected(item):
    if item.get_closest_marker("any_driver") and wants_gpu(item.config) and not needs_fake(item):
        item.add_marker("gpu")


def needs_fake(item):
    return item.get_closest_marker("stand_in") or "fake" in getattr(item, "fixturenames", ())


def require_driver(config):
    if wants_gpu(config):
        import dynacuda

        if not dynacuda.is_available():
            pytest.skip("no usable GPU")
    elif FAKE not in config.stash:
        pytest.skip(config.stash[NO_FAKE])


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    config = item.config
    if item.get_closest_marker("downloads") and not config.getoption("downloads"):
        pytest.skip("needs --downloads")
    if item.get_closest_marker("gpu") and not wants_gpu(config):
        pytest.skip("needs a real GPU: run pytest -m gpu")
    if needs_fake(item) and FAKE not in config.stash:
        pytest.skip(config.stash[NO_FAKE])
    if item.get_closest_marker("gpu") or item.get_closest_marker("any_driver"):
        require_driver(config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    # With the driver's API pinned to an older release, this error is the right answer to a newer feature.
    error = call.excinfo and call.excinfo.value
    if os.environ.get("DYNACUDA_DRIVER_VERSION") and re.search(r"needs a driver for CUDA", str(error)):
        report.outcome, report.wasxfail = "skipped", str(error)
    required = item.config.getoption("require_gpu") and item.get_closest_marker("gpu")
    if required and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"--require-gpu allows no skip. {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True, scope="module")
def _quick_collections():
    """Hides what is alive already, such as pytest and PyTorch, from a test file's garbage collections."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _no_violations(pytestconfig):
    """Fails a test that misused the test driver. Other fixtures end before it, so their cleanup counts."""
    fake = pytestconfig.stash.get(FAKE, None)
    yield
    if fake:
        fake.restore()
        if violations := fake.violations(clear=True):
            pytest.fail("\n".join(["the test driver saw misuse:", *violations]), pytrace=False)


@pytest.fixture
def fake(pytestconfig):
    """The controls of the test driver. What a test sets is undone after it."""
    return pytestconfig.stash[FAKE]


@pytest.fixture
def device(pytestconfig):
    require_driver(pytestconfig)
    import dynacuda

    return dynacuda.Device(0)


@pytest.fixture
def stream(device):
    with device.create_stream() as created:
        yield created


@pytest.fixture
def python():
    """Runs code in a fresh interpreter. In `env`, which adds to the environment, None removes a variable."""

    def run(code, *, env=None, cwd=None, timeout=120):
        variables = {**os.environ, **(env or {})}
        variables["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, [ROOT, variables.get("PYTHONPATH")])))
        return subprocess.run(
            [sys.executable, "-c", textwrap.dedent(code)],
            env={name: str(value) for name, value in variables.items() if value is not None},
            cwd=cwd,
            timeout=timeout,
            capture_output=True,
            text=True,
        )

    return run
