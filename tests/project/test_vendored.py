"""A copy of the package under another name works alone, and beside an installed dynacuda."""

import shutil
from pathlib import Path

import pytest

import dynacuda

pytestmark = pytest.mark.stand_in
SOURCE = "__global__ void vendored(float *x) {}"
# Any attempt to import the top-level package ends the process, even where the error would be caught.
ALONE = """
import os, sys
def refuse(event, arguments):
    if event == "import" and arguments[0].partition(".")[0] == "dynacuda":
        print("imported", arguments[0], file=sys.stderr, flush=True)
        os._exit(1)
sys.addaudithook(refuse)
import atexit
atexit.register(lambda: [refuse("import", [name]) for name in sys.modules])
"""


@pytest.fixture(scope="module")
def application(tmp_path_factory):
    folder = tmp_path_factory.mktemp("application")
    shutil.copytree(Path(dynacuda.__file__).parent, folder / "mylib" / "cuda")
    (folder / "mylib" / "__init__.py").touch()
    return folder


@pytest.fixture
def run(python, application):
    def in_application(code, *, alone=True, env=None):
        guard = f"exec({ALONE!r}, {{}})" if alone else "pass"
        result = python(f"\n        {guard}{code}", cwd=application, env=env)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return in_application


def test_importing_the_installed_package_would_be_noticed(run):
    for code in ("import dynacuda.sys", "import importlib; importlib.import_module('dynacuda')"):
        with pytest.raises(AssertionError, match="imported dynacuda"):
            run(f"; {code}")


def test_every_module_and_export_is_its_own(run):
    names = run("""
        import importlib, pkgutil
        from mylib import cuda as dc

        for found in pkgutil.walk_packages(dc.__path__, "mylib.cuda."):
            if found.name.split(".")[2] not in ("__main__", "torch", "jax"):
                module = importlib.import_module(found.name)
                print(found.name)
                for name in getattr(module, "__all__", ()):
                    print(getattr(getattr(module, name), "__module__", ""))
        for name in dc.__all__:
            print(getattr(getattr(dc, name), "__module__", ""))
    """).split()
    assert {"mylib.cuda.safe.blas", "mylib.cuda.sys._loading", "mylib.cuda._cli._doctor"} <= set(names)
    assert [name for name in names if name.startswith("dynacuda")] == []


def test_it_calls_launches_and_raises_its_own_errors(run):
    assert run(f"""
        from mylib import cuda as dc
        from mylib.cuda.safe import fft, memory

        stream = dc.Device(0).create_stream()
        x = stream.to_device(memory.pinned(4, "float32"))
        dc.compile({SOURCE!r})["vendored"](x, grid=1, block=1)
        x.fill(3)
        print(x.to_numpy().sum(), dc.sys.driver.checked.cuDeviceGetCount(dc.sys.OUT))
        x.close()
        for call in (
            lambda: dc.sys.driver.checked.cuDeviceGet(dc.sys.OUT, 99),
            lambda: dc.compile("not CUDA"),
            lambda: fft.fft(x),
        ):
            try:
                call()
            except dc.Error as error:
                print(type(error).__module__, type(error).__name__)
    """).splitlines() == [
        "12.0 2",
        "mylib.cuda CudaError",
        "mylib.cuda CompileError",
        "mylib.cuda ClosedError",
    ]


def test_its_pickles_name_it_and_open_in_a_new_process(run, tmp_path):
    path = tmp_path / "values.pickle"
    run(f"""
        import pathlib, pickle
        from mylib import cuda as dc
        from mylib.cuda.safe import fft, memory

        values = [dc.Device(0), dc.MemoryInfo(3, 8), dc.sys.OUT, dc.sys.OUT(4), dc.sys.Version(12, 4)]
        values += [dc.config(), memory.Statistics(1, 2, 3), dc.ClosedError("closed"), fft.fft]
        values += [dc.compile({SOURCE!r})["vendored"].signature]
        pathlib.Path({str(path)!r}).write_bytes(pickle.dumps(values, 2))
    """)
    assert b"cdynacuda" not in path.read_bytes()
    assert run(f"; import pickle; print(len(pickle.load(open({str(path)!r}, 'rb'))))") == "10\n"


@pytest.mark.parametrize("writer", ["dynacuda", "mylib.cuda"])
def test_it_reads_the_kernel_cache_as_its_own_types_whoever_wrote_it(run, tmp_path, writer):
    def compile_with(package):
        code = f"""
        import {package} as dc
        signature = dc.compile({SOURCE!r}, arch="sm_90")["vendored"].signature
        assert type(signature) is dc.Signature and type(signature.parameters[0].type) is dc.CType
        """
        run(code, alone=package != "dynacuda", env={"DYNACUDA_CACHE_DIR": tmp_path})
        return {path: path.stat().st_ino for path in tmp_path.rglob("*") if path.is_file()}

    written = compile_with(writer)
    assert written and compile_with("mylib.cuda") == written


@pytest.mark.parametrize("command", ["doctor", "cache --help", "compile --help", "demo"])
def test_its_command_line_works(run, command, tmp_path):
    assert run(
        f"""
        import runpy, sys
        sys.argv[1:] = {command.split()!r}
        runpy.run_module("mylib.cuda", run_name="__main__")
        """,
        # The test driver runs no kernel, so the demo gets none and only compiles.
        env={"DYNACUDA_DRIVER_PATH": tmp_path / "none"} if command == "demo" else None,
    )


def test_it_shares_no_class_or_setting_with_an_installed_dynacuda(run):
    code = """
        import dynacuda as theirs
        from mylib import cuda as ours

        ours.configure(versions={"cudnn": "9"})
        print(theirs.config().versions, ours.Error is theirs.Error, ours.sys.driver is theirs.sys.driver)
        print(ours.asarray(theirs.Device(0).create_stream().zeros(3, "int32")).to_numpy())
    """
    assert run(code, alone=False) == "{} False False\n[0 0 0]\n"
