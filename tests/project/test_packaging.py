"""The wheel and a git URL install, and run outside the checkout."""

import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.downloads  # pip fetches the build backend.


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "-q", *map(str, arguments), "--no-deps"], check=True)


def assert_demo_runs(requirement, folder):
    pip("install", "--target", folder / "site", requirement)
    paths = os.pathsep.join([str(folder / "site"), sysconfig.get_path("platlib")])
    environment = {**os.environ, "PYTHONPATH": paths, "DYNACUDA_DRIVER_PATH": str(folder / "none")}
    command = [sys.executable, "-S", folder / "site" / "bin" / "dynacuda", "demo"]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "saxpy(float a, const float *x, float *y, int n)" in result.stdout


def test_the_wheel_is_pure_small_and_runs(tmp_path):
    pip("wheel", "--wheel-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("dynacuda-*-py3-none-any.whl")
    assert wheel.stat().st_size <= 2_000_000
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert "dynacuda/py.typed" in names
    assert all(name.startswith("dynacuda") and not name.endswith(".so") for name in names)
    assert {str(Path(name).parent) for name in names if name.endswith(".h")} == {"dynacuda/testing/_driver"}
    assert_demo_runs(wheel, tmp_path)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_a_git_url_installs_and_runs(tmp_path):
    assert_demo_runs(f"git+{ROOT.as_uri()}", tmp_path)
