"""A default library on a machine that lacks it, and tables that lie in a zip file."""

import zipfile
from pathlib import Path

import dynacuda


def test_constants_types_and_introspection_need_no_library(machine):
    machine.run("""
        import inspect, pickle, dynacuda, dynacuda.sys as s
        from unittest import mock

        assert driver.CU_STREAM_NON_BLOCKING == 1
        assert driver.CU_LAUNCH_ATTRIBUTE_PRIORITY == 8  # Some releases lack it.
        assert runtime.new("cudaMemsetParams", {"dst": 16}).dst == runtime.cast("void *", 16)
        assert driver.callback("CUhostFn", print)
        assert failure(lambda: driver.CUDA_VERSION).startswith("LibraryNotFoundError: No usable driver")
        for library in (driver, nvrtc, nccl):
            function = next(iter(declarations(library._facts.name).functions))
            for view in (library, library.checked, library.ctypes):
                assert function in dir(view) and not hasattr(view, function)
        assert "NVRTC_SUCCESS" in dict(inspect.getmembers(nvrtc))

        for view in (driver, driver.checked):
            with mock.patch.object(view, "cuInit", create=True, return_value=7):
                assert view.cuInit(0) == 7
            try:
                view.cuInit(0)
            except dynacuda.LibraryNotFoundError as error:
                assert type(pickle.loads(pickle.dumps(error))) is dynacuda.LibraryNotFoundError
            else:
                raise AssertionError("the mock stayed")
    """)


def test_a_mocks_status_can_be_checked(machine):
    machine.run("""
        for library, status, words in [
            (driver, 2, "OutOfMemoryError: f failed with CUDA_ERROR_OUT_OF_MEMORY (2)."),
            (nvrtc, 6, "CudaError: f failed with NVRTC_ERROR_COMPILATION (6)."),
            (nccl, 12345, "CudaError: f failed with status 12345."),
        ]:
            assert failure(lambda: library.check(status, "f")) == words
            assert "not loaded yet" in repr(library)
    """)


def test_a_pin_settles_constants_and_layouts(machine):
    code = 'print(driver.CUDA_VERSION, "cuCtxCreate_v4" in dir(driver))'
    assert machine.run(code, DYNACUDA_CUDA_VERSION="11.8").split() == ["11080", "False"]


def test_a_lasting_constant_loads_nothing(machine):
    machine.wheel("nvrtc", "12.4.127", 12)
    assert "not loaded yet" in machine.run("nvrtc.NVRTC_SUCCESS; print(nvrtc)")


def test_a_library_that_turns_up_later_gets_its_own_declarations(machine):
    file = machine.add("elsewhere", "nvrtc", "12.4.127")
    machine.run(f"""
        assert nvrtc.NVRTC_ERROR_BUSY and nvrtc.new("nvrtcBundledHeadersInfo")
        configure(paths={{"nvrtc": {str(file)!r}}})
        assert "added in 13.3" in failure(lambda: nvrtc.NVRTC_ERROR_BUSY)
        assert "declares no type" in failure(lambda: nvrtc.new("nvrtcBundledHeadersInfo"))
    """)


def test_a_bad_setting_is_not_taken_for_a_missing_library(machine):
    code = 'print(failure(lambda: hasattr(driver, "cuInit")))'
    assert machine.run(code, DYNACUDA_CUDA_VERSION="twelve").startswith("ConfigError")


def test_tables_are_read_from_a_zip(python, tmp_path):
    package = Path(dynacuda.__file__).parent
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        for file in [*package.glob("*.py"), *package.glob("sys/**/*.py"), *package.glob("**/nvrtc.tsv")]:
            archive.write(file, file.relative_to(package.parent))
    result = python(f"""
        import sys
        sys.path.insert(0, {str(tmp_path / "app.zip")!r})
        import dynacuda.sys as s
        assert "app.zip" in s.__file__ and s.declarations("nvrtc").functions["nvrtcVersion"]
    """)
    assert result.returncode == 0, result.stderr
