"""Finding the one driver, and what each of its releases means by a name."""

import pytest

from dynacuda.sys import versions


def test_without_a_driver_import_works_and_first_use_raises(machine):
    message = machine.failure("driver.cuInit(0)")
    assert message.startswith("LibraryNotFoundError") and "display driver" in message


def test_without_a_driver_nothing_is_available(machine):
    assert machine.run("import dynacuda; print(dynacuda.is_available())") == "False"


@pytest.mark.parametrize("folder", ["usr/lib/wsl/lib", "usr/lib/aarch64-linux-gnu/tegra"])
def test_on_wsl_and_jetson_the_numbered_file_is_used_and_not_a_decoy(machine, folder):
    machine.add(folder, "driver", "12.6")
    machine.add(folder, "driver", "11.8", file="libcuda.so")
    code = "_installation.MACHINE = 'aarch64'; print(where(driver), driver.version)"
    assert machine.run(code) == f"{folder}/libcuda.so.1 12.6"


def test_the_loaders_choice_of_driver_comes_first(machine):
    machine.driver("12.2")
    compat = machine.add("compat", "driver", "13.0")
    assert machine.value("where(driver)", LD_LIBRARY_PATH=compat.parent) == "compat/libcuda.so.1"


def test_the_toolkits_stub_is_called_a_stub(machine):
    stub = machine.add("stubs", "driver", "12.4", "-DSTUB")
    assert "it is the toolkit's stub" in machine.failure("driver.cuInit(0)", LD_LIBRARY_PATH=stub.parent)


def test_a_real_driver_behind_the_stub_takes_over_the_soname(machine):
    stub = machine.add("stubs", "driver", "12.4", "-DSTUB")
    real = machine.driver("12.6")
    code = "driver.version, _os.path_bound_to('libcuda.so.1')"
    assert machine.value(code, LD_LIBRARY_PATH=stub.parent) == f"12.6 {real}"


@pytest.mark.parametrize(("status", "hint"), [(100, "CUDA_VISIBLE_DEVICES"), (3, "'spawn'"), (34, "stub")])
def test_a_driver_that_cannot_start_says_what_to_do(machine, status, hint):
    machine.driver("12.6", f"-DINIT_STATUS={status}")
    assert hint in machine.failure("driver.checked.cuInit(0)")


def test_a_missing_symbol_fails_only_its_own_call(machine):
    machine.driver("12.6")
    code = """
        print(failure(lambda: driver.cuMemAlloc))
        call = driver.checked
        print(driver.has("cuMemAlloc"), hasattr(call, "cuMemAlloc"), call.cuDeviceGetCount(OUT))
    """
    message, rest = machine.run(code).splitlines()
    assert message.startswith("SymbolNotFoundError: usr/lib64/libcuda.so.1 does not export cuMemAlloc_v2")
    assert rest == "False False 1"


def test_a_name_of_a_later_release_says_which(machine):
    machine.driver("12.2")
    assert "driver 12.2 has no cuFuncGetParamInfo: it was added in 12.4" in machine.failure(
        "driver.cuFuncGetParamInfo"
    )


def test_a_driver_newer_than_every_known_release_gets_the_newest_declarations(machine):
    machine.driver("27.3")
    assert machine.value("driver.version, driver.declarations.version") == f"27.3 {versions('driver')[-1]}"


def test_each_major_gets_its_own_cuctxcreate(machine):
    old, new = machine.add("old", "driver", "12.9"), machine.add("new", "driver", "13.0")
    code = f"""
        print(load("driver", path="{old}").checked.cuCtxCreate(OUT, 0, 7))
        new = load("driver", path="{new}").checked
        print(new.cuCtxCreate(OUT, None, 0, 7), new.cuCtxCreate_v4(OUT, None, 0, 7))
    """
    assert machine.run(code).split() == ["207", "407", "407"]


def test_a_plain_name_keeps_its_signature_beside_a_v2(machine):
    machine.driver("13.0")
    assert (
        machine.value("driver.checked.cuCtxGetDevice(OUT), driver.checked.cuCtxGetDevice_v2(OUT, 0)") == "1 2"
    )


def test_finding_libraries_never_starts_cuda(machine):
    machine.driver("13.0")
    machine.wheel("nvrtc", "13.0.88", 13)
    code = "nvrtc.version, driver.version, ctypes.c_int.in_dll(ctypes.CDLL(driver.path), 'started').value"
    assert machine.value(code) == "13.0 13.0 0"


def test_a_first_call_imports_nothing_heavy_and_import_opens_nothing(machine, python):
    machine.write("pyproject.toml", '[project]\nname = "app"\ndependencies = ["dynacuda"]\n')
    code = """
        import sys
        before = set(sys.modules)
        from dynacuda.sys import OUT, driver, nvrtc
        repr(driver), hasattr(nvrtc, "__wrapped__"), nvrtc.checked
        print(any(name in open("/proc/self/maps").read() for name in ("libcuda", "libnvrtc")))
        driver.checked.cuDriverGetVersion(OUT)
        heavy = set("numpy cffi pycparser dataclasses typing re pathlib subprocess tomllib".split())
        print(sorted(heavy & set(sys.modules) - before))
    """
    result = python(code, env={"DYNACUDA_DRIVER_PATH": machine.driver("13.0")}, cwd=machine.top)
    assert (result.stdout, result.stderr) == ("False\n[]\n", "")
