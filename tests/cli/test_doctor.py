import json
import sys

import pytest

DOCTOR = "from dynacuda._cli import main; sys.exit(main({}))"


def examine(machine, **env):
    result = machine.start(DOCTOR.format(["doctor", "--json"]), **env)
    assert result.stderr == ""
    report = json.loads(result.stdout)
    problems = {(problem["severity"], problem["subject"]): problem for problem in report["problems"]}
    return result.returncode, report, problems


def test_it_shows_the_gpu_the_settings_and_each_choice(machine):
    machine.driver("12.9")
    for release in "12.4", "12.9", "13.0":
        machine.toolkit(f"usr/local/cuda-{release}", release)
    status, report, _ = examine(machine, DYNACUDA_CUBLAS_VERSION="12.4")
    assert status == 0
    assert [(gpu["arch"], gpu["memory"]) for gpu in report["gpus"]] == [("sm_90", 2**33)]
    assert report["settings"] == {"versions.cublas": {"value": "12.4", "source": "DYNACUDA_CUBLAS_VERSION"}}
    nvrtc, cublas = report["libraries"]["nvrtc"], report["libraries"]["cublas"]
    assert (nvrtc["version"], nvrtc["why"]) == ("12.9", "from the system's folders")
    assert {other["version"]: other["reason"] for other in nvrtc["passed_over"]} == {
        "13.0": "the driver runs only up to CUDA 12.9",
        "12.4": "the chosen one is at least as new",
    }
    assert cublas["version"] == "12.4" and "pin 12.4" in cublas["why"]
    assert "nvidia-cufft-cu12" in report["libraries"]["cufft"]["fix"]


def test_a_machine_with_nothing_gets_warnings_and_no_failure(machine):
    status, _, problems = examine(machine)
    assert (status, set(problems)) == (0, {("warning", "driver"), ("warning", "nvrtc")})


def test_a_broken_installation_gets_each_fault_with_its_fix(machine):
    machine.driver("12.9", "-DSTUB")
    machine.write("dynacuda.toml", "cuda-version = twelve")
    machine.wheel("nvrtc", "13.0.88", 13).with_name("libnvrtc-builtins.so.13.0").unlink()
    curand = machine.wheel("curand", "10.4.0", 13)
    curand.write_bytes(curand.read_bytes()[:5000])
    status, report, problems = examine(machine, DYNACUDA_CUDA_VERISON="12")
    assert status == 1
    assert all(problem["fix"] for problem in report["problems"])
    assert "DYNACUDA_CUDA_VERSION" in problems["warning", "settings"]["fix"]
    expected = {"settings": "not valid TOML", "driver": "stub", "nvrtc": "builtins", "curand": "cut short"}
    assert all(words in problems["error", subject]["message"] for subject, words in expected.items())
    assert "no CUDA headers" in problems["warning", "nvrtc"]["message"]


def test_mismatches_with_the_driver_and_the_gpu_are_reported(machine):
    machine.driver("12.9")
    machine.toolkit("usr/local/cuda", "13.0")
    status, _, problems = examine(machine, DYNACUDA_NVRTC_VERSION="13")
    assert status == 1
    assert "Update the driver" in problems["error", "nvrtc"]["fix"]
    assert "up to sm_80" in problems["warning", "nvrtc"]["message"]
    assert "nvidia-cublas-cu12" in problems["error", "cublas"]["fix"]


def test_a_driver_that_sees_no_gpu_is_reported(machine):
    machine.driver("12.9", "-DINIT_STATUS=100")
    assert "CUDA_ERROR_NO_DEVICE" in examine(machine)[2]["error", "driver"]["message"]


def test_the_text_report_keeps_outside_text_from_steering_the_terminal(machine):
    machine.driver("13.0")
    machine.toolkit("usr/local/cuda", "12.4")
    text = machine.run(DOCTOR.format(["doctor"]), DYNACUDA_CUDA_VERSION="12.4")
    assert "0: Stand-in\\x1b[2J, sm_90, 8.0 GiB" in text
    assert "cuda_version = 12.4 (from DYNACUDA_CUDA_VERSION)" in text
    assert "used with the declarations of 12.4" in text


def test_another_releases_copy_that_lies_unused_is_no_failure(machine):
    machine.driver("12.9")
    machine.wheel("nvrtc", "12.4.127", 12)
    machine.add("usr/local/cuda-13.0/lib64", "cufft", "12.0.0")
    machine.add("usr/lib", "cudnn", "7.6.5")
    machine.write("usr/local/cuda-11.8/lib64/libcusparse.so.11")
    machine.toolkit("usr/local/cuda-12.9", "12.9")
    status, report, problems = examine(machine, DYNACUDA_CUDA_VERSION="12.4")
    assert (status, set(problems)) == (0, {("warning", "nvrtc")})
    assert all(report["libraries"][name]["passed_over"] for name in ("cufft", "cudnn", "cusparse", "cublas"))
    assert ("error", "cudnn") in examine(machine, DYNACUDA_CUDNN_VERSION="9")[2]


def test_a_gpu_too_old_for_nvrtc_is_a_failure_until_an_older_copy_is_there(machine):
    machine.driver("13.0", "-DARCH=70")
    machine.wheel("nvrtc", "13.0.88", 13)
    status, _, problems = examine(machine)
    assert status == 1
    assert "sm_70" in problems["error", "nvrtc"]["message"] and "cu12" in problems["error", "nvrtc"]["fix"]
    machine.add("usr/local/cuda/lib64", "nvrtc", "12.9", "-DARCH=70")
    status, report, _ = examine(machine)
    nvrtc = report["libraries"]["nvrtc"]
    assert (status, nvrtc["version"]) == (0, "12.9")
    assert "no longer supports these GPUs" in nvrtc["passed_over"][0]["reason"]


@pytest.mark.parametrize(
    ("words", "severity"),
    [
        ("dlopen({0}, 0x0006): tried: '{0}' (no such file)", "warning"),
        ("Error loading shared library {0}: No such file or directory", "warning"),
        ("Error loading shared library libc.so.6: No such file or directory (needed by /lib/{0})", "error"),
    ],
    ids=["macOS", "musl", "musl lacks a dependency"],
)
def test_an_absent_driver_is_known_in_each_loaders_words(machine, words, severity):
    printed = machine.run(f"""
        import dynacuda
        def refuse(name):
            raise OSError({words!r}.format(name))
        _os.open_file, _places.driver_files = refuse, lambda facts: ["libcuda.so.1"]
        print(*(each["severity"] for each in dynacuda.doctor()["problems"] if each["subject"] == "driver"))
    """)
    assert printed == severity


def test_a_path_that_the_outputs_encoding_lacks_is_escaped(machine):
    text = machine.run(DOCTOR.format(["doctor"]), PYTHONIOENCODING="cp1252", DYNACUDA_CACHE_DIR="\u7530")
    assert "\\u7530 (from DYNACUDA_CACHE_DIR)" in text


@pytest.mark.skipif(sys.platform == "win32", reason="its nvcc is a shell script")
def test_nvcc_is_shown_and_is_a_failure_only_if_a_setting_asks_for_it(machine):
    status, report, _ = examine(machine, PATH="")
    assert (status, report["nvcc"]) == (0, None)
    nvcc = machine.top / "bin/nvcc"
    assert ("error", "nvcc") in examine(machine, DYNACUDA_NVCC_PATH=nvcc)[2]
    machine.write("bin/nvcc", "#!/bin/sh\necho 'Cuda compilation tools, release 13.0, V13.0.88'").chmod(0o755)
    status, report, problems = examine(machine, DYNACUDA_NVCC_PATH=nvcc, PATH="", CXX="")
    assert (status, report["nvcc"]["version"]) == (0, "13.0")
    assert "host compiler" in problems["warning", "nvcc"]["fix"]
