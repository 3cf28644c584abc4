"""Import, fork, exit and faults, each in a process of its own."""

import os
import pickle
import textwrap

import pytest

import dynacuda as dc

PRELUDE = """
    import gc, os, sys, threading, time
    import dynacuda as dc
    from tests.safe import kernels
    stream = dc.Device(0).create_stream()
    x = stream.zeros(64, "int32")
    kernels.add(x, x)
"""


def test_importing_opens_no_library_parses_no_c_and_writes_no_file(python):
    result = python("""
        import sys
        sys.dont_write_bytecode = True
        events = []
        def watch(event, arguments):
            if event == "ctypes.dlopen" and arguments[0] or event == "os.mkdir":
                events.append(arguments)
            if event == "open" and arguments[2] & 3:
                events.append(arguments)
        sys.addaudithook(watch)
        import dynacuda, dynacuda.sys
        assert "numpy" not in sys.modules
        import dynacuda.safe
        assert not {"pycparser", "cffi", "clang"} & set(sys.modules)
        assert not events, events
    """)
    assert (result.returncode, result.stderr) == (0, "")


def test_with_no_driver_first_use_raises_and_compiling_still_works(python, tmp_path):
    result = python(
        """
        import pytest, dynacuda as dc
        with pytest.warns(RuntimeWarning, match="DYNACUDA_DRIVER_PATH"):
            assert dc.is_available() is False
        with pytest.raises(dc.LibraryNotFoundError, match="libcuda"):
            dc.Device(0)
        with pytest.raises(dc.LibraryNotFoundError, match="arch='sm_90'"):
            dc.compile("")
        print(dc.compile("__global__ void k(int *p) {}", arch="sm_80")["k"].signature)
        """,
        env={"DYNACUDA_DRIVER_PATH": tmp_path / "libcuda.so.1"},
    )
    assert (result.stdout, result.stderr) == ("k(int *p)\n", "")


@pytest.mark.parametrize(
    "error",
    [dc.CompileError("text", "log"), dc.OutOfMemoryError("text", 2, "NAME", "cuMemAlloc")]
    + [
        kind("text")
        for kind in (dc.ConfigError, dc.LibraryNotFoundError, dc.SymbolNotFoundError, dc.ClosedError)
    ],
    ids=lambda error: type(error).__name__,
)
def test_errors_pickle(error):
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, dc.Error)
    assert (type(copy), str(copy), vars(copy)) == (type(error), "text", vars(error))


@pytest.mark.any_driver
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_told_to_use_spawn_and_frees_nothing(python):
    result = python(
        PRELUDE
        + """
    import warnings
    warnings.simplefilter("ignore")
    x.fill(7)
    stream.empty(4, "f4")
    if os.fork() == 0:
        for use in (lambda: kernels.add(x, x), lambda: stream.empty(4, "f4"), x.to_numpy, dc.devices):
            try:
                use()
            except dc.Error as error:
                print("spawn" in str(error), flush=True)
        print(dc.is_available(), flush=True)
        x.close(), stream.close(), gc.collect()
        sys.exit(0)
    print(os.wait()[1], x.to_numpy()[0])
    """
    )
    assert (result.stdout.split(), result.stderr) == (["True"] * 4 + ["False", "0", "7"], "")


@pytest.mark.any_driver
@pytest.mark.parametrize(
    "ending",
    [
        "with stream.capture() as graph: kernels.add(x, x)\ngraph.launch(); event = stream.record()",
        "capture = stream.capture(); capture.__enter__(); kernels.add(x, x)",
        "half = [dc.Array(), dc.Stream.__new__(dc.Stream), dc.Handle.__new__(dc.Handle)]",
        "def spin():\n    while True: kernels.add(x, stream.empty(64, 'int32'))\n"
        "threading.Thread(target=spin, daemon=True).start(); time.sleep(0.05)",
        "kernels.add(x, x, pause=200_000); stream.add_callback(lambda: None)",
        "sys.capsule = x.__dlpack__(); x.close()",
    ],
    ids=["live handles", "open capture", "half-built", "running thread", "pending callback", "exported"],
)
def test_exit_is_clean(python, ending):
    result = python(textwrap.dedent(PRELUDE) + ending)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.any_driver
def test_the_next_synchronize_raises_and_finalizers_stay_quiet_after_a_fault_on_purpose(python, is_real):
    fault = "kernels.program()['store'](None, 1, 1, total_threads=1, stream=stream)"
    if not is_real:
        fault = "from tests.driver.control import Fake; Fake(dc.sys.driver.path).fault()"
    result = python(
        f"""{PRELUDE}
    y, event = stream.fork().zeros(64, "int32"), stream.record()
    kernels.add(x, y)
    {fault}
    try:
        stream.synchronize()
    except dc.CudaError as error:
        print(error.name)
    del x, y, event
    stream.close()
    gc.collect()
    """
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "CUDA_ERROR_ILLEGAL_ADDRESS\n", "")
