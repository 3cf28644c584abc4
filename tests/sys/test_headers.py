"""Which installation's headers a compiler is given."""

import pytest

FOLDERS = "print(*(os.path.relpath(folder, top) for folder in nvrtc._include_dirs()))"
PRELUDE = "from dynacuda.sys._discovery import _headers\n_installation.MACHINE = 'x86_64'\n"


def toolkit_headers(machine, root, release):
    machine.headers(f"{root}/include", release)
    machine.write(f"{root}/include/crt/host_defines.h")
    machine.write(f"{root}/include/{'cccl/' * release.startswith('13')}nv/target")


def test_a_toolkit_lends_what_pytorchs_wheels_lack(machine):
    machine.wheel("nvrtc", "13.0.88", 13)
    machine.headers("site/nvidia/cu13/include", "13.0")
    toolkit_headers(machine, "usr/local/cuda", "13.0")
    assert machine.run(FOLDERS).split() == [
        "site/nvidia/cu13/include",
        "usr/local/cuda/include",
        "usr/local/cuda/include/cccl",
    ]


@pytest.mark.parametrize(
    ("installed", "chosen"),
    [
        (["11.8", "12.1", "12.4", "12.6", "13.0"], "12.4"),
        (["12.1", "12.3", "12.5"], "12.3"),
        (["12.6", "12.9"], "12.6"),
        (["11.8", "13.0"], None),
    ],
)
def test_the_nearest_release_of_the_same_major_lends(machine, installed, chosen):
    machine.wheel("nvrtc", "12.4.127", 12)
    for release in installed:
        toolkit_headers(machine, f"usr/local/cuda-{release}", release)
    assert machine.run(FOLDERS) == (f"usr/local/cuda-{chosen}/include" if chosen else "")


@pytest.mark.parametrize("folder", ["torch/lib", "python/lib"])
def test_a_bundled_or_conda_nvrtc_takes_the_wheels_headers(machine, folder):
    machine.write("python/conda-meta/history")
    file = machine.add(folder, "nvrtc", "13.0")
    machine.headers("site/nvidia/cu13/include", "13.0")
    assert machine.run(FOLDERS, DYNACUDA_NVRTC_PATH=file) == "site/nvidia/cu13/include"


@pytest.mark.parametrize("folder", ["include/targets/x64", "include/targets/x64/cccl"])
def test_cccl_is_found_where_conda_puts_it_on_windows(machine, folder):
    machine.headers("env/Library/include", "12.9")
    machine.write(f"env/Library/{folder}/nv/target")
    code = """_os.SYSTEM = "windows"
nvrtc = os.path.normpath(top + "/env/Library/bin/nvrtc64_120_0.dll")
print(*_headers.include_dirs(nvrtc, Version(12, 9)))"""
    assert machine.run(PRELUDE + code).split()[1] == str(machine.top / "env/Library" / folder)


def test_headers_that_another_majors_wheel_overwrote_are_left_and_reinstalled(machine):
    machine.wheel("nvrtc", "12.9.86", 12)
    header = "nvidia/cuda_cccl/include/nv/target"
    for major, text in ((12, "twelve"), (11, "the eleventh")):
        record = f"site/nvidia_cuda_cccl_cu{major}-{major}.8.1.dist-info/RECORD"
        machine.write(record, f"{header},,{len(text)}\n")
        machine.write(f"site/{header}", text)
    assert machine.run(FOLDERS) == ""
    advice = machine.run(PRELUDE + "print(_headers.how_to_install(_headers.CCCL, nvrtc.path, nvrtc.version))")
    assert advice == 'pip install --force-reinstall --no-deps "nvidia-cuda-cccl-cu12<12.10"'
    machine.write(f"site/{header}", "twelve")
    assert machine.run(FOLDERS) == "site/nvidia/cuda_cccl/include"


def test_conda_users_are_told_of_condas_package_and_it_is_then_found(machine):
    machine.write("python/conda-meta/cuda-version-12.9-h4f385c5_3.json")
    machine.add("python/targets/x86_64-linux/lib", "nvrtc", "12.9")
    advice = machine.run(PRELUDE + "print(_headers.how_to_install(_headers.CCCL, nvrtc.path, nvrtc.version))")
    assert advice == "conda install -c conda-forge cuda-cccl cuda-version=12.9"
    machine.write("python/targets/x86_64-linux/include/nv/target")
    assert machine.run(PRELUDE + FOLDERS) == "python/targets/x86_64-linux/include"


def test_the_device_runtime_is_of_the_linkers_major(machine):
    machine.wheel("nvrtc", "13.0.88", 13)
    for release in ("12.9", "13.0"):
        machine.headers(f"opt/cuda-{release}/include", release)
        machine.write(f"opt/cuda-{release}/lib64/libcudadevrt.a")
    found = machine.run(PRELUDE + "print(_headers.device_runtime(nvrtc.path, nvrtc.version))")
    assert found == f"{machine.top}/opt/cuda-13.0/lib64/libcudadevrt.a"
