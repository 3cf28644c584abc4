"""Importing, pins, `install()` and the command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(python):
    def run(code, **env):
        result = python(code, env=env)
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()

    return run


def command(*arguments):
    words = [sys.executable, "-m", "dynacuda.compat", *arguments]
    return subprocess.run(words, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.stand_in
def test_importing_loads_no_library_and_takes_no_name(run):
    assert run("""
        import sys, dynacuda
        print([name for name in sys.modules if "compat" in name or "testing" in name])
        from dynacuda.compat import driver
        hasattr(driver, "__wrapped__")
        print(dynacuda.sys.driver, [name for name in sys.modules if name.startswith(("cuda", "numpy"))])
    """) == ["[]", "<driver library, not loaded yet> []"]


@pytest.mark.stand_in
def test_with_no_cuda_names_exist_and_calls_say_what_is_missing(run, fake, tmp_path):
    code = """
        import inspect, os, dynacuda
        from dynacuda.compat import driver
        print(driver.CUDA_VERSION, driver.CUresult(100).name, inspect.signature(driver.cuCtxCreate))
        try:
            driver.cuInit(0)
        except RuntimeError as error:
            print(isinstance(error, dynacuda.LibraryNotFoundError), "absent" in str(error))
        dynacuda.configure(paths={"driver": os.environ["LATER"]})
        print(driver.cuInit(0)[0].name)
    """
    assert run(
        code, DYNACUDA_DRIVER_PATH=tmp_path / "absent", DYNACUDA_DRIVER_VERSION="12.4", LATER=fake.path
    ) == [
        "12040 CUDA_ERROR_NO_DEVICE (flags, dev)",
        "True True",
        "CUDA_SUCCESS",
    ]


@pytest.mark.stand_in
def test_a_pin_chooses_the_signatures_and_hides_later_names(run):
    code = """
        from dynacuda.compat import driver
        driver.cuInit(0)
        print(driver.CUDA_VERSION, driver.cuCtxCreate(0, 0)[0].name, hasattr(driver, "cuLibraryLoadData"))
        print(len(driver.cuGraphInstantiate(driver.cuGraphCreate(0)[1], b"", 0)))
    """
    assert run(code, DYNACUDA_DRIVER_VERSION="11.8") == ["11080 CUDA_SUCCESS False", "3"]


@pytest.mark.stand_in
def test_a_function_that_cannot_be_served_says_why(run):
    code = """
        import dynacuda
        from dynacuda.compat import driver
        print(driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID.value)
        newer, unknown = lambda: driver.cuKernelGetName(0), lambda: driver.cuCtxGetDevice_v2
        for call in (newer, driver.cuProfilerStop, unknown):
            try:
                call()
            except dynacuda.Error as error:
                print(isinstance(error, RuntimeError), error)
    """
    member, newer, absent, unknown = run(code, TEST_DRIVER_VERSION=12000)
    assert member == "134"
    assert newer.startswith("True cuKernelGetName cannot be served: it needs CUDA 12.3")
    assert absent.startswith("True cuProfilerStop cannot be served: the library does not export it")
    assert "no 'cuCtxGetDevice_v2' in CUDA 12.0. CUDA 13.0 to" in unknown


@pytest.mark.stand_in
def test_every_name_of_every_module_can_be_made(run):
    counts = run("""
        import dynacuda.compat
        dynacuda.compat.install()
        for module in ("bindings.driver", "bindings.runtime", "nvrtc", "cudart"):
            names = {}
            exec(f"from cuda.{module} import *", names)
            print(sum(map(callable, names.values())))
    """)
    assert all(int(count) >= least for count, least in zip(counts, (800, 450, 20, 450), strict=True))


@pytest.mark.stand_in
def test_install_serves_the_new_names_and_the_old_signatures(run):
    assert run("""
        import importlib.util, inspect
        from dynacuda import compat
        compat.install(), compat.install()
        import cuda.bindings.driver, cuda.cudart
        from cuda import cuda as old, nvrtc
        print(cuda.bindings.driver is compat.driver, nvrtc is compat.nvrtc, cuda.__version__[:2])
        print(cuda.bindings.__version__.count("."), importlib.util.find_spec("cuda.bindings").name)
        old.cuInit(0)
        status, context = old.cuCtxCreate(0, 0)
        print(status is old.CUresult.CUDA_SUCCESS, compat.driver.cuCtxGetCurrent()[1] == context)
        changed = cuda.cudart.cudaMemPrefetchAsync, cuda.cudart.cudaGraphAddDependencies
        print(*map(inspect.signature, changed))
    """) == [
        "True True 12",
        "2 cuda.bindings",
        "True True",
        "(devPtr, count, dstDevice, stream) (graph, from_, to, numDependencies)",
    ]


@pytest.mark.stand_in
def test_install_keeps_other_packages_and_never_replaces_an_imported_one(run, tmp_path):
    for name in ("other.py", "bindings/__init__.py", "bindings/driver.py"):
        (tmp_path / "cuda" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "cuda" / name).touch()
    code = """
        import sys, dynacuda.compat
        import cuda.bindings.driver
        try:
            dynacuda.compat.install()
        except dynacuda.StateError as error:
            print(error, "cuda.cuda" in sys.modules)
        del sys.modules["cuda.bindings"], sys.modules["cuda.bindings.driver"]
        dynacuda.compat.install()
        import cuda.other, cuda.bindings.driver
        print(cuda.bindings.driver.__name__)
    """
    assert run(code, PYTHONPATH=tmp_path) == [
        "install() comes too late: the real cuda.bindings is imported. Call it before that import. False",
        "dynacuda.compat.driver",
    ]


@pytest.mark.stand_in
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_the_command_runs_a_script_as_python_does_and_reaches_its_children(tmp_path, method):
    (tmp_path / "beside.py").write_text("from cuda import cuda")
    (tmp_path / "a script.py").write_text(f"""
import ast, multiprocessing, sys
from beside import cuda
assert ast.literal_eval(repr(sys.path)) == sys.path
def child():
    print(cuda.cuInit(0)[0].name, flush=True)
if __name__ == "__main__":
    multiprocessing.set_forkserver_preload(["__main__", "cuda.bindings.driver"])
    process = multiprocessing.get_context({method!r}).Process(target=child)
    process.start(), process.join()
    print(sys.argv[1:])
    sys.exit(3)
""")
    result = command(tmp_path / "a script.py", "-m", "--help", "--", "x")
    assert (result.returncode, result.stdout) == (3, "CUDA_SUCCESS\n['-m', '--help', '--', 'x']\n"), (
        result.stderr
    )
    assert "cannot open absent.py" in command("absent.py").stderr


@pytest.mark.stand_in
@pytest.mark.parametrize("words", [["app/__main__.py"], ["app"], ["-m", "app"], ["-m", "absent"]])
def test_the_program_stays_the_main_module_until_the_process_ends(tmp_path, words):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__main__.py").write_bytes(b"""\xef\xbb\xbfimport atexit, pickle, sys\r
class Result: pass\r
print(__file__, type(__builtins__))\r
atexit.register(lambda: print(pickle.dumps(Result()), sys.argv, sys.path[0]))\r
""")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
    plain, ours = (
        subprocess.run([sys.executable, *start, *words, "x"], cwd=tmp_path, env=env, capture_output=True)
        for start in ([], ["-m", "dynacuda.compat"])
    )
    assert plain.stdout or b"No module named absent" in plain.stderr
    assert (ours.returncode, ours.stdout, ours.stderr) == (plain.returncode, plain.stdout, plain.stderr)


@pytest.mark.stand_in
def test_old_and_new_modules_share_their_enums(run):
    assert run("""
        import dynacuda.compat
        dynacuda.compat.install()
        from cuda import cuda, cudart
        from cuda.bindings import driver, runtime
        print(cuda.cuInit(0)[0] is driver.CUresult.CUDA_SUCCESS, cuda.CUmemorytype is driver.CUmemorytype)
        print(cudart.cudaError_t is runtime.cudaError_t, cuda.cuCtxCreate.__module__)
    """) == ["True True", "True cuda.cuda"]


@pytest.mark.stand_in
def test_the_programs_of_the_gpu_test_run_on_the_test_driver():
    result = command("-m", "tests.compat.programs", "memory", "streams_and_events")
    assert result.returncode == 0, result.stderr
    observed = json.loads(result.stdout)
    assert observed["memory"][4][1] == [[0, 1], [4, 5], [8, 9]]
    assert observed["streams_and_events"][1][2:] == [["42"], [9] * 8]


@pytest.mark.stand_in
def test_the_per_thread_default_stream_is_chosen_as_in_cuda_bindings(run):
    code = """
        import ctypes, dynacuda
        from dynacuda.compat import runtime
        runtime.cudaStreamQuery(0)
        bound = ctypes.cast(runtime.cudaStreamQuery.__globals__["_call"], ctypes.c_void_p).value
        library = ctypes.CDLL(dynacuda.sys.runtime.path)
        print(bound == ctypes.cast(library.cudaStreamQuery_ptsz, ctypes.c_void_p).value)
    """
    assert run(code, CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=1) == ["True"]


@pytest.mark.gpu
def test_a_program_for_cuda_python_12_runs_on_later_libraries():
    result = command("tests/compat/programs.py", "cuda_12")
    assert result.returncode == 0, result.stderr
    assert [each[1] for each in json.loads(result.stdout)["cuda_12"]] == ["True", "0", "-1", "True"]
