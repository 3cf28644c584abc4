"""The controls of the `fake` fixture, and the rules of conftest.py."""

import ctypes
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.driver.raw import OUT, pointers_to

pytestmark = pytest.mark.stand_in


def test_live_objects_are_counted_and_go_with_their_context(cu, fake):
    before = fake.live()
    context = cu.CtxCreate_v2(OUT, 0, 1)
    stream = cu.stream()
    cu.record(stream)
    cu.alloc(100)
    cu.MemAllocHost_v2(OUT, 30)
    cu.function()
    cu.StreamBeginCapture_v2(stream, 0)
    cu.instantiate(stream)
    grown = {key: count - before[key] for key, count in fake.live().items()}
    assert grown == dict.fromkeys(before, 1) | {"pools": 0, "textures": 0, "bytes": 100, "pinned_bytes": 30}
    cu.CtxDestroy_v2(context)
    assert fake.live() == before


def test_calls_are_counted_and_logged(cu, fake):
    fake.clear_calls()
    cu.MemFree_v2(cu.alloc())
    cu.alloc()
    assert fake.calls() == {"cuMemAlloc": 2, "cuMemFree": 1}
    assert fake.call_log() == ["cuMemAlloc", "cuMemFree", "cuMemAlloc"]
    assert fake.call_log(exact=True)[0] == "cuMemAlloc_v2"


def test_a_chosen_call_fails_without_effect(cu, fake):
    before = fake.live()["allocations"]
    fake.fail(2, "OUT_OF_MEMORY")
    assert [cu.status("MemAlloc_v2", OUT, 8) for _ in range(3)] == ["SUCCESS", "OUT_OF_MEMORY", "SUCCESS"]
    assert (fake.stop_failing(), fake.live()["allocations"]) == ("cuMemAlloc", before + 2)
    fake.fail("cuEvent*", times=2)
    cu.stream()
    assert [cu.status("EventCreate", OUT, 0) for _ in range(3)] == ["UNKNOWN", "UNKNOWN", "SUCCESS"]
    fake.fail(1)
    assert fake.stop_failing() is None


def test_a_fault_shows_at_the_next_synchronize_and_sticks(cu, fake):
    stream = cu.stream()
    fake.fault()
    x = cu.alloc()
    assert cu.status("StreamSynchronize", stream) == cu.status("MemFree_v2", x) == "ILLEGAL_ADDRESS"


def test_a_held_launch_has_not_read_its_arguments_and_blocks_no_other_call(cu, fake):
    library, arguments = cu.load_library(), pointers_to(1, 2)
    kernel, stream = cu.LibraryGetKernel(OUT, library, b"copy"), cu.stream()
    thread = threading.Thread(target=cu.LaunchKernel, args=(kernel, *[1] * 6, 0, stream, arguments, None))
    with fake.hold() as wait:
        thread.start()
        wait()
        cu.launch(kernel, stream, 8, 9)
        arguments.words[0] = 3
    thread.join()
    assert [launch.unpack("PP") for launch in fake.launches()] == [(8, 9), (3, 2)]
    fake.finish()
    cu.LibraryUnload(library)


def test_an_old_driver_lacks_new_calls_and_a_device_can_lack_pools(cu, fake, caught):
    fake.configure(version=11040)
    assert cu.status("LaunchKernelEx", None, None, None, None) == "NOT_SUPPORTED"
    caught("11040", "cuLaunchKernelEx")
    fake.set_attribute("MEMORY_POOLS_SUPPORTED", 0, device=0)
    assert [cu.status("DeviceGetDefaultMemPool", OUT, d) for d in (0, 1)] == ["NOT_SUPPORTED", "SUCCESS"]


def test_the_environment_sets_up_a_subprocess(python):
    settings = {"VERSION": 12020, "DEVICES": 3, "MEMORY": 4096, "ATTRIBUTES": "INTEGRATED=1,WARP_SIZE=7"}
    code = """
        import os
        from tests.driver.raw import OUT, Raw

        cu = Raw(os.environ["DYNACUDA_DRIVER_PATH"])
        print(cu.DriverGetVersion(OUT), cu.status("DeviceGetCount", OUT), cu.status("Init", 0))
        print(cu.DeviceGetCount(OUT), cu.DeviceTotalMem_v2(OUT, 2))
        print(cu.DeviceGetAttribute(OUT, "CU_DEVICE_ATTRIBUTE_WARP_SIZE", 1))
    """
    result = python(code, env={f"TEST_DRIVER_{name}": value for name, value in settings.items()})
    assert result.stdout.split() == ["12020", "NOT_INITIALIZED", "SUCCESS", "3", "4096", "7"], result.stderr


def test_statuses_have_words(cu):
    assert ctypes.string_at(cu.GetErrorString(2, OUT)) == b"out of memory"
    assert cu.status("GetErrorName", 12345, OUT) == "INVALID_VALUE"


@pytest.fixture
def run_pytest(tmp_path, pytestconfig):
    """Runs one test under this suite's conftest.py, and returns what pytest printed."""

    def run(test, *options):
        (tmp_path / "test_one.py").write_text(f"import pytest\n{test}")
        cache = pytestconfig.rootpath / pytestconfig.getini("cache_dir")
        command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-o", f"cache_dir={cache}"]
        environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
        return subprocess.run(
            [*command, "-p", "no:lfplugin", *options],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        ).stdout

    return run


def test_a_violation_fails_the_test_that_left_it(run_pytest):
    output = run_pytest("def test(fake): fake.library.cuInit(0); fake.library.cuEventQuery(16)")
    assert "cuEventQuery: event 0x10 was destroyed" in output
    assert "1 error" in output


def test_require_gpu_turns_a_skip_into_a_failure(run_pytest):
    output = run_pytest("@pytest.mark.any_driver\ndef test(): pytest.skip()", "-m", "gpu", "--require-gpu")
    assert "--require-gpu allows no skip" in output
    assert "skipped" not in output.splitlines()[-1]
