from pathlib import Path

import pytest

import dynacuda as dc
from tests.conftest import FAKE

FOLDER = Path(__file__).parents[2] / "examples" / "shipping"


def test_the_saved_program_has_the_sources_signature():
    saved = dc.load_program(FOLDER / "levels" / "levels.dcprog")["adjust"].signature
    fresh = dc.compile(FOLDER / "levels" / "levels.cu", arch="sm_80")["adjust"].signature
    assert [(each.name, each.type.numpy_dtype) for each in saved.parameters] == [
        (each.name, each.type.numpy_dtype) for each in fresh.parameters
    ]


@pytest.mark.any_driver
def test_it_runs_and_checks_its_arguments_without_nvrtc(python, tmp_path, request):
    script = f"""
        import sys, pytest, numpy as np, dynacuda as dc
        sys.path.insert(0, {str(FOLDER)!r})
        import levels
        with pytest.raises(dc.LibraryNotFoundError):
            dc.compile("__global__ void k() {{}}", arch="sm_80")
        stream, host = dc.Device(0).default_stream, np.arange(1000, dtype="f4")
        result = levels.adjust(stream.to_device(host), 2, -5, low=0, high=900).to_numpy()
        with pytest.raises(TypeError, match="float32, got float64"):
            levels.adjust(stream.zeros(4, "f8"), 2)
        print("elftools" in sys.modules, np.array_equal(result, np.clip(2 * host - 5, 0, 900)))
    """
    result = python(script, env={"DYNACUDA_NVRTC_PATH": str(tmp_path / "absent")})
    assert result.stdout.split() == ["False", str(FAKE not in request.config.stash)], result.stderr
