"""Which copy of a library is found, on folder trees of stand-in libraries."""

import pytest

from dynacuda.sys import versions
from dynacuda.sys._discovery._releases import numbers, release_of
from dynacuda.sys._libraries import KNOWN_LIBRARIES


@pytest.mark.parametrize(
    ("name", "own", "release"),
    [
        ("nvrtc", "11.8", "11.8"),
        ("runtime", "12.4", "12.4"),
        ("nvjitlink", "12.6", "12.6"),
        ("cublaslt", "13.4.1", "13.2"),
        ("curand", "10.3.5", "12.4"),
        ("cufft", "11.3.3", "12.8"),
        ("cusolver", "11.4.1", "11.8"),
        ("cusolvermg", "12.0.4", "13.0"),
        ("cufile", "1.13", "12.8"),
        ("cupti", "13.1", "13.1"),
        ("cudnn", "9.10", "9.10"),
        ("nccl", "2.27.7", "2.27"),
        ("cutensor", "2.2", "2.2"),
    ],
)
def test_a_folder_that_holds_only_the_soname_loads_and_reports_its_release(machine, name, own, release):
    machine.add("folder", name, own)
    assert machine.value(f"{name}.version", LD_LIBRARY_PATH=machine.top / "folder") == release


def test_cublas_under_its_soname_alone_loads_from_a_root(machine):
    machine.add("folder", "cublas", "12.4")
    machine.add("folder", "cublaslt", "12.4")
    assert machine.value("where(load('cublas', root='folder'))") == "folder/libcublas.so.12"


@pytest.mark.parametrize(
    ("name", "own", "release"),
    [
        ("cublas", "11.10.3.66", "11.7"),
        ("cublas", "13.1.2.11", "13.0"),
        ("cublas", "13.11.0.59", "13.5"),
        ("cublas", "14.0.0", "14.0"),
        ("cublas", "11.4.1", "0.0"),
        ("curand", "10.3.10.19", "12.9"),
        ("cusparse", "12.5.8.93", "12.8"),
        ("cusparse", "12.6.3.3", "13.0"),
        ("cusolver", "11.4.3.1", "12.0"),
        ("cufft", "10.9.0.58", "11.8"),
    ],
)
def test_a_librarys_own_version_maps_to_its_cuda_release(name, own, release):
    assert str(release_of(KNOWN_LIBRARIES[name], numbers(own))) == release


@pytest.mark.parametrize(
    "row", [row for row in KNOWN_LIBRARIES.values() if row.starts], ids=lambda row: row.name
)
def test_every_declared_release_has_its_first_own_version_in_the_table(row):
    firsts = [numbers(entry.partition(":")[2]) for entry in row.starts.split()]
    assert tuple(release_of(row, first) for first in firsts) == versions(row.name)


@pytest.mark.parametrize(("site", "major", "version"), [("site", 12, "12.9.1"), ("extra", 13, "13.0.2")])
def test_wheels_alone_are_enough_in_site_packages_or_on_pythonpath(machine, site, major, version):
    machine.wheel("nvrtc", version, major, site)
    machine.wheel("cublas", version, major, site)
    code = "nvrtc.checked.nvrtcCompileProgram(0, 0, None), nvrtc.version, cublas.version"
    assert machine.value(code, PYTHONPATH=machine.top / "extra") == f"None {version[:4]} {version[:4]}"


@pytest.mark.parametrize("variable", ["CUDA_HOME", "CUDA_PATH"])
def test_a_toolkit_off_the_loaders_path_is_found_by_its_variable(machine, variable):
    machine.env[variable] = machine.toolkit("elsewhere", "12.4")
    code = "nvrtc.nvrtcCompileProgram(0, 0, nvrtc.NULL), where(cublas)"
    assert machine.value(code) == "0 elsewhere/lib64/libcublas.so.12"


def test_tiers_rank_above_age(machine):
    machine.toolkit("usr/local/cuda-13.0", "13.0")
    assert machine.value("nvrtc.version") == "13.0"
    machine.env["CUDA_HOME"] = machine.toolkit("home", "12.6")
    assert machine.value("nvrtc.version") == "12.6"
    machine.wheel("nvrtc", "12.1.105", 12)
    assert machine.value("nvrtc.version") == "12.1"


def test_the_newest_in_a_tier_wins_and_no_other_is_opened(machine):
    for release in ("12.4", "12.9", "11.8"):
        machine.toolkit(f"usr/local/cuda-{release}", release)
    result = machine.start("print(nvrtc.version)", LD_DEBUG="files")
    assert result.stdout == "12.9\n"
    assert "cuda-12.9" in result.stderr
    assert "cuda-12.4" not in result.stderr and "cuda-11.8" not in result.stderr


def test_a_conda_environment_is_searched_but_a_plain_prefix_is_not(machine):
    machine.toolkit("python", "12.6", lib="lib")
    assert "No usable nvrtc" in machine.failure("nvrtc.path")
    machine.write("python/conda-meta/history")
    assert machine.value("where(nvrtc)") == "python/lib/libnvrtc.so.12"


def test_a_folder_that_only_ldconfig_knows_is_searched(machine):
    file = machine.add("odd/place", "curand", "10.3.5")
    machine.write("etc/ld.so.cache", f"glibc-ld.so.cache1.1\0\0libc.so.6\0/lib/libc.so.6\0{file}\0")
    assert machine.value("where(curand)") == "odd/place/libcurand.so.10"


def test_the_working_directory_is_not_searched(machine):
    machine.add(".", "curand", "10.3.5")
    machine.add("lib", "curand", "10.3.5")
    assert "No usable curand" in machine.failure("curand.path", LD_LIBRARY_PATH=":.:lib", CUDA_HOME=".")


def test_what_the_driver_cannot_run_is_skipped_and_the_defaults_share_a_major(machine):
    machine.driver("12.9")
    for release in ("11.8", "12.6", "13.0"):
        machine.toolkit(f"usr/local/cuda-{release}", release)
    assert machine.value("nvrtc.version, cublas.version") == "12.6 12.6"


def test_a_later_default_follows_the_first_ones_major_into_a_lower_tier(machine):
    machine.wheel("nvrtc", "12.9.86", 12)
    machine.wheel("cublas", "13.0.2", 13)
    message = machine.failure("(nvrtc.path, cublas.path)")
    assert "the default libraries in use are from CUDA 12" in message
    assert 'pip install "nvidia-cublas-cu12"' in message
    assert machine.value("nvrtc.version, cublas.version", DYNACUDA_CUBLAS_VERSION=13) == "12.9 13.0"
    machine.toolkit("usr/local/cuda", "12.4")
    assert machine.value("nvrtc.version, cublas.version") == "12.9 12.4"


def test_a_soname_that_spans_majors_is_judged_by_what_the_library_reports(machine):
    machine.driver("12.9")
    machine.add("first", "curand", "10.4.0")
    machine.add("second", "curand", "10.3.7")
    folders = f"{machine.top}/first:{machine.top}/second"
    machine.env["DYNACUDA_DRIVER_PATH"] = machine.top / "usr/lib64/libcuda.so.1"
    assert machine.value("curand.version", LD_LIBRARY_PATH=folders) == "12.6"


def test_cudnn_for_a_cuda_major_that_the_driver_cannot_run_is_skipped(machine):
    machine.driver("12.9")
    machine.add("usr/lib", "cudnn", "9.20", "-DCUDA=13")
    message = machine.failure("cudnn.path")
    assert "the driver runs only up to CUDA 12.9" in message
    assert 'pip install "nvidia-cudnn-cu12"' in message


def test_a_copy_that_the_host_loaded_is_used_with_its_own_builtins_and_headers(machine):
    machine.wheel("nvrtc", "13.0.88", 13)
    machine.headers("site/nvidia/cu13/include", "13.0")
    file = machine.wheel("nvrtc", "12.8.93", 12, site="torch")
    machine.headers("torch/nvidia/cuda_runtime/include", "12.8")
    code = f"""
        ctypes.CDLL("{file}")
        nvrtc.checked.nvrtcCompileProgram(0, 0, None)
        print(nvrtc.version, *nvrtc._include_dirs())
    """
    assert machine.run(code) == f"12.8 {machine.top}/torch/nvidia/cuda_runtime/include"


def test_headers_come_from_the_librarys_own_major_across_sys_path(machine):
    machine.wheel("nvrtc", "12.9.86", 12)
    machine.wheel("nvrtc", "13.0.88", 13)
    machine.headers("site/nvidia/cu13/include", "13.0")
    machine.write("site/nvidia/cu13/include/cccl/nv/target")
    machine.headers("old/nvidia/cuda_runtime/include", "11.8")
    machine.headers("extra/nvidia/cuda_runtime/include", "12.9")
    machine.write("extra/nvidia/cuda_nvcc/include/crt/host_defines.h")
    machine.write("extra/nvidia_cuda_nvcc_cu12-12.9.86.dist-info/METADATA")
    code = """
        for major in 12, 13:
            print(*(os.path.relpath(folder, top) for folder in load("nvrtc", version=major)._include_dirs()))
    """
    assert machine.run(code, PYTHONPATH=f"{machine.top}/old:{machine.top}/extra").splitlines() == [
        "extra/nvidia/cuda_runtime/include extra/nvidia/cuda_nvcc/include",
        "site/nvidia/cu13/include site/nvidia/cu13/include/cccl",
    ]


def test_a_toolkits_headers_are_its_own(machine):
    root = machine.toolkit("usr/local/cuda", "12.4", lib="targets/x86_64-linux/lib")
    assert machine.run("_installation.MACHINE = 'x86_64'; print(*nvrtc._include_dirs())") == f"{root}/include"


@pytest.mark.parametrize("content", [None, b"not a library", "cut short", "another library"])
def test_a_wrong_explicit_path_fails_and_no_other_copy_is_tried(machine, content):
    good = machine.wheel("nvrtc", "13.0.88", 13)
    file = machine.top / "libnvrtc.so.13"
    if content == "another library":
        machine.add(".", "curand", "10.4.0", file=file.name)
    elif content:
        file.write_bytes(good.read_bytes()[:5000] if content == "cut short" else content)
    message = machine.failure("nvrtc.path", DYNACUDA_NVRTC_PATH=file)
    assert message.startswith("LibraryNotFoundError: Cannot load nvrtc from libnvrtc.so.13")
    reason = {None: "No such file", "cut short": "cut short", "another library": "it is not nvrtc"}
    assert reason.get(content, "too short") in message and "DYNACUDA_NVRTC_PATH" in message


def test_a_root_without_the_library_fails_and_no_other_copy_is_tried(machine):
    machine.wheel("nvrtc", "13.0.88", 13)
    assert "Searched only empty" in machine.failure("nvrtc.path", DYNACUDA_CUDA_ROOT=machine.top / "empty")


def test_a_broken_copy_is_passed_over_for_the_next(machine):
    machine.wheel("nvrtc", "13.0.88", 13).write_bytes(b"")
    machine.toolkit("usr/local/cuda", "12.4")
    assert machine.value("nvrtc.version") == "12.4"


def test_a_release_older_than_any_known_is_refused_by_name(machine):
    machine.add("usr/lib", "nvrtc", "11.2")
    assert "older than 11.4" in machine.failure("nvrtc.path")


def test_a_missing_library_lists_the_places_and_the_install_command(machine):
    machine.driver("12.4")
    machine.env["CUDA_HOME"] = machine.toolkit("home", "12.4")
    message = machine.failure("cufft.path")
    assert "CUDA_HOME and CUDA_PATH: home/lib64" in message
    assert 'pip install "nvidia-cufft-cu12"' in message


def test_a_cuda_11_runtime_is_not_asked_its_version_because_that_starts_cuda(machine):
    machine.wheel("runtime", "11.8.89", 11)
    assert (
        machine.value("runtime.version, ctypes.c_int.in_dll(ctypes.CDLL(runtime.path), 'asked').value")
        == "11.8 0"
    )


def test_threads_that_race_to_a_default_get_one_copy(machine):
    machine.wheel("cublas", "13.0.2", 13)
    code = """
        import threading
        sys.setswitchinterval(1e-6)
        gate, seen = threading.Barrier(8), []
        def use():
            gate.wait()
            seen.append((id(cublas._file), cublas.checked.cublasGetProperty(0, OUT)))
        threads = [threading.Thread(target=use) for _ in range(8)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(len(seen), len(set(seen)))
    """
    assert machine.run(code) == "8 1"
