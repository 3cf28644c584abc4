"""CUDA 13 dropped the GPUs before Turing, which its first driver still runs."""

import pytest


@pytest.fixture
def both(machine):
    machine.wheel("nvrtc", "13.0.88", 13)
    machine.wheel("cublas", "13.0.2", 13)
    machine.toolkit("usr/local/cuda", "12.9")
    return machine


@pytest.mark.parametrize(("gpus", "major"), [("70", 12), ("61,70", 12), ("75", 13), ("61,89", 13)])
def test_an_older_copy_is_taken_if_no_gpu_can_use_the_newer(both, gpus, major):
    file = both.driver("13.0")
    both.add("usr/lib64", "nvml", "13.0", f"-DGPUS={gpus}")
    started = f"ctypes.c_int.in_dll(ctypes.CDLL({str(file)!r}), 'started').value"
    assert both.value(f"cublas.version.major, nvrtc.version.major, {started}") == f"{major} {major} 0"


def test_a_driver_that_is_in_use_tells_without_nvml(both):
    both.driver("13.0", "-DARCH=70")
    assert both.value("driver.cuInit(0), nvrtc.version") == "0 12.9"
    assert both.value("nvrtc.version") == "13.0"


def test_a_pin_has_the_last_word(both):
    both.driver("13.0")
    both.add("usr/lib64", "nvml", "13.0", "-DGPUS=70")
    assert both.value("nvrtc.version", DYNACUDA_CUDA_VERSION="13") == "13.0"


def test_nvml_is_not_asked_under_the_open_kernel_module(both):
    both.driver("13.0")
    both.add("usr/lib64", "nvml", "13.0", "-DGPUS=70")
    both.write("proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64")
    assert both.value("nvrtc.version, _os.loaded_files(['libnvidia-ml'])") == "13.0 []"
