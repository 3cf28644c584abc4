import pytest

from dynacuda.sys import load

RUN = "from dynacuda._cli import main; raise SystemExit(main(['demo']))"


def test_without_a_gpu_it_compiles_and_says_why_nothing_ran(python, tmp_path):
    result = python(RUN, env={"DYNACUDA_DRIVER_PATH": tmp_path / "libcuda.so.1"})
    assert (result.returncode, result.stderr) == (0, "")
    assert "saxpy(float a, const float *x, float *y, int n)" in result.stdout
    assert "libcuda.so.1" in result.stdout.partition("Nothing was launched")[2]
    assert "matches" not in result.stdout


def test_an_unmet_pin_gets_one_message_and_no_traceback(python):
    result = python(RUN, env={"DYNACUDA_NVRTC_VERSION": "11.4", "DYNACUDA_NVRTC_PATH": None})
    assert result.returncode == 1
    assert result.stderr.startswith("dynacuda demo: ") and "11.4" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.gpu
def test_with_a_gpu_both_results_match_numpy(python):
    result = python(RUN)
    assert (result.returncode, result.stdout.count("matches NumPy")) == (0, 2), result.stderr


def test_it_needs_no_cublas(machine):
    printed = machine.run(f"configure(paths={{'nvrtc': {load('nvrtc').path!r}}})\n{RUN}")
    assert "cuBLAS    is left out" in printed and "pip install" in printed and "Compiled" in printed


def test_on_macos_it_says_that_there_is_no_cuda(python):
    result = python(f"import sys, dynacuda._cli._demo; sys.platform = 'darwin'; {RUN}")
    assert result.returncode == 0, result.stderr
    assert "no CUDA for macOS" in result.stdout and "cuMemAlloc" in result.stdout
