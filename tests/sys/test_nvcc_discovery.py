"""Which nvcc is chosen."""

import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")
PRELUDE = "from dynacuda.sys._discovery._nvcc import find_nvcc\nos.environ['PATH'] = top + '/bin'\n"
WHEEL = "site/nvidia/cu13"


@pytest.fixture
def ask(machine):
    for root, release in ((WHEEL, "13.0"), ("usr/local/cuda-12.4", "12.4"), ("opt/cuda", "12.9")):
        text = f"#!/bin/sh\necho 'Cuda compilation tools, release {release}, V{release}.1'\n"
        machine.write(f"{root}/bin/nvcc", text).chmod(0o755)
    return lambda code, **env: machine.run(PRELUDE + code, **env)


def test_pins_and_places_count_as_for_libraries(ask):
    code = """
for settings in {}, {"cuda_version": 12}, {"versions": {"nvcc": "12.4"}}:
    configure(**settings)
    print(where(find_nvcc()))
configure(versions={"nvcc": "12"}, paths={"nvcc": top + "/opt/cuda/bin/nvcc"})
print(find_nvcc().version)"""
    expected = [f"{root}/bin/nvcc" for root in (WHEEL, "opt/cuda", "usr/local/cuda-12.4")]
    assert ask(code).split() == [*expected, "12.9"]


def test_one_that_the_driver_cannot_run_is_passed_over(machine, ask):
    machine.driver("12.4")
    assert ask("print(find_nvcc().version)") == "12.9"


def test_a_miss_lists_what_was_found_and_how_to_get_it(machine, ask):
    machine.write("bin/nvcc", "#!/bin/sh\n").chmod(0o755)
    message = ask("print(failure(find_nvcc))", DYNACUDA_NVCC_VERSION="11.8")
    assert "opt/cuda/bin/nvcc: it is 12.9, and the pin is 11.8 (DYNACUDA_NVCC_VERSION)" in message
    assert "bin/nvcc: it is not nvcc" in message and "cuda-nvcc cuda-version=11" in message
    assert 'pip install "dynacuda[nvcc-cu13]"' in ask(
        "print(failure(find_nvcc))", DYNACUDA_NVCC_VERSION="13.1"
    )
    assert "Searched only empty" in ask("print(failure(find_nvcc))", DYNACUDA_CUDA_ROOT=machine.top / "empty")
