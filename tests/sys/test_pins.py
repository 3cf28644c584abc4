"""What a pin means, and how it steers the choice."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dynacuda._errors import ConfigError
from dynacuda.sys import Version, load, versions
from dynacuda.sys._settings._pin import Pin


@pytest.fixture
def three(machine):
    for release in ("11.8", "12.4", "12.9", "13.0"):
        machine.toolkit(f"usr/local/cuda-{release}", release)
    return machine


@pytest.mark.parametrize(
    ("pin", "first", "last"),
    [
        ("12", "12.0", "12.9"),
        (12, "12.0", "12.9"),
        ("12.x", "12.0", "12.9"),
        ("==12.*", "12.0", "12.9"),
        ("12.0", "12.0", "12.0"),
        (12.4, "12.4", "12.4"),
        ("12.4.1", "12.4", "12.4"),
        (' "v12.4" ', "12.4", "12.4"),
        (Version(12, 4), "12.4", "12.4"),
        (">=12.4, <13", "12.4", "12.9"),
        (">11,<=12", "12.0", "12.9"),
        (">12.4,<=13.0", "12.5", "13.0"),
        (">12.4.0,<12.6.1", "12.4", "12.6"),
        ("~=12.4", "12.4", "12.9"),
        ("<12", "11.4", "11.8"),
    ],
)
def test_a_pin_allows_what_its_writer_meant(pin, first, last):
    allowed = list(filter(Pin(pin, "nvrtc", "test").allows, versions("nvrtc")))
    assert (str(allowed[0]), str(allowed[-1])) == (first, last)


@pytest.mark.parametrize(
    ("library", "pin", "words"),
    [
        ("nvrtc", "12.40", "nearest is 12.9"),
        ("nvrtc", "10.2", "nearest is 11.4"),
        ("nvrtc", "99", "'>=99.0'"),
        ("nvrtc", "latest", "not a version"),
        ("nvrtc", True, "not a version"),
        ("nvrtc", "12,4", "no version can be"),
        ("nvrtc", "9" * 5000, "not a version"),
        ("cudnn", 9.10, "as a string"),
        ("cudnn", "12", "not a known cudnn release"),
    ],
)
def test_a_bad_pin_is_explained(library, pin, words):
    with pytest.raises(ConfigError, match=words):
        load(library, version=pin)


@given(st.text("0123456789.,<>=~x* v", max_size=12) | st.text(max_size=6))
def test_any_text_is_a_pin_or_a_config_error(text):
    try:
        pin = Pin(text, "nvrtc", "test")
    except ConfigError:
        return
    again = Pin(pin.text, "nvrtc", "test")
    assert pin.low < pin.high and (again.low, again.high) == (pin.low, pin.high)


def test_load_refuses_an_unknown_library_and_two_places():
    with pytest.raises(ConfigError, match="Did you mean 'cublas'"):
        load("cuBLAS")
    with pytest.raises(ConfigError, match="only one of"):
        load("nvrtc", path="a", root="b")


def test_arguments_beat_the_environment_which_beats_the_file(three):
    three.write("dynacuda.toml", "cuda-version = 11")
    assert three.value("nvrtc.version") == "11.8"
    three.env["DYNACUDA_CUDA_VERSION"] = "12.4"
    assert three.value("nvrtc.version, load('nvrtc', version=13).version") == "12.4 13.0"
    assert three.run("configure(cuda_version='12'); print(nvrtc.version)") == "12.9"


def test_a_packages_range_keeps_to_the_applications_pin_where_it_can(three):
    code = "load('nvrtc', version='>=12').version"
    assert three.value(code, DYNACUDA_CUDA_VERSION="12.4") == "12.4"
    assert three.value(code, DYNACUDA_NVRTC_VERSION="12") == "12.9"
    assert three.value(code, DYNACUDA_CUDA_VERSION="11") == "13.0"


def test_one_librarys_pin_beats_the_general_one(three):
    env = {"DYNACUDA_CUDA_VERSION": "13", "DYNACUDA_NVRTC_VERSION": "12.4"}
    assert three.value("nvrtc.version, cublas.version", **env) == "12.4 13.0"


def test_a_path_given_to_load_beats_the_pin_in_the_environment(three):
    code = "load('nvrtc', path='usr/local/cuda-13.0/lib64/libnvrtc.so.13').version"
    assert three.value(code, DYNACUDA_CUDA_VERSION="12") == "13.0"


def test_a_pin_overrides_the_drivers_limit_but_a_range_prefers_what_runs(three):
    three.driver("12.2")
    assert (
        three.value("load('nvrtc', version=13).version, load('nvrtc', version='>=12').version") == "13.0 12.9"
    )


def test_an_unmet_pin_lists_what_was_found(three):
    message = three.failure("nvrtc.path", DYNACUDA_CUDA_VERSION="12.6")
    assert all(f"(CUDA {release})" in message for release in ("11.8", "12.4", "12.9", "13.0"))
    assert "the pin is 12.6 (DYNACUDA_CUDA_VERSION)" in message
    assert 'pip install "nvidia-cuda-nvrtc-cu12>=12.6,<12.7"' in message


def test_the_install_command_speaks_in_the_librarys_own_versions(machine):
    assert 'pip install "nvidia-cublas>=13.3,<13.5"' in machine.failure("load('cublas', version='13.2')")


def test_no_install_command_is_offered_for_a_release_that_never_had_the_library(machine):
    assert "It first came with CUDA 12.0" in machine.failure("nvjitlink.path", DYNACUDA_CUDA_VERSION="11")


def test_the_general_pin_selects_the_cuda_major_of_a_separate_library(machine):
    machine.wheel("cudnn", "9.20.0", 13)
    machine.wheel("cudnn", "9.10.2", 12, site="extra")
    machine.env["PYTHONPATH"] = machine.top / "extra"
    assert machine.value("cudnn.version") == "9.20"
    assert machine.value("cudnn.version", DYNACUDA_CUDA_VERSION="12.4") == "9.10"


def test_fallback_takes_the_newest_usable_copy_with_one_warning(three):
    three.driver("12.9")
    three.wheel("nvrtc", "12.1.105", 12)
    code = "print(nvrtc.version, nvrtc.checked.nvrtcVersion(OUT, OUT))"
    result = three.start(code, DYNACUDA_CUDA_VERSION="12.6", DYNACUDA_FALLBACK="latest")
    assert result.stdout == "12.9 (12, 9)\n"
    assert result.stderr.count("RuntimeWarning: No nvrtc meets the pin 12.6") == 1


@pytest.mark.parametrize(
    ("installed", "pin", "api"),
    [("13.0", "11.8", "11.8"), ("13.0", "12", "12.9"), ("12.2", "12.4", "12.2"), ("13.0", ">=12", "13.0")],
)
def test_a_pin_limits_the_drivers_api(machine, installed, pin, api):
    machine.driver(installed)
    assert (
        machine.value("driver.version, driver.declarations.version", DYNACUDA_CUDA_VERSION=pin)
        == f"{installed} {api}"
    )


def test_a_driver_of_an_earlier_major_does_not_meet_a_pin(machine):
    machine.driver("12.9")
    assert "(CUDA 12.9): the pin is 13" in machine.failure("driver.path", DYNACUDA_DRIVER_VERSION="13")


def test_configure_refuses_to_contradict_a_default_in_use_and_changes_nothing(three):
    three.driver("13.0")
    code = """
        nvrtc.path
        configure(cuda_version=">=13", root="usr/local/cuda-13.0")
        driver.path
        changes = dict(cuda_version=12, root="other", paths={"nvrtc": "x"}, versions={"driver": 12})
        for key, value in changes.items():
            assert "comes too late" in failure(lambda: configure(fallback="latest", **{key: value}))
        print(config().cuda_version, config().fallback, config().paths)
    """
    assert three.run(code) == ">=13 none {}"


def test_the_driver_can_still_be_pinned_after_another_library_was_found(three):
    three.driver("13.0")
    assert (
        three.run("nvrtc.path; configure(versions={'driver': 12.4}); print(driver.declarations.version)")
        == "12.4"
    )


def test_a_handle_gives_the_hosts_own_copy(three):
    code = """
        host = ctypes.CDLL(top + "/usr/local/cuda-12.4/lib64/libnvrtc.so.12")
        for handle in host, host._handle:
            library = load("nvrtc", handle=handle)
            assert library.address("nvrtcVersion") == ctypes.cast(host.nvrtcVersion, ctypes.c_void_p).value
        _os.close(host)
        library.checked.nvrtcCompileProgram(0, 0, None)
        print(where(library), library.checked.nvrtcVersion(OUT, OUT))
        print(failure(lambda: load("nvrtc", handle=12345)))
        print(failure(lambda: load("curand", handle=host)))
        print(failure(lambda: load("nvrtc", handle=host, version=13)))
    """
    loaded, wild, other, pinned = three.run(code, DYNACUDA_CUDA_VERSION="11").splitlines()
    assert loaded == "usr/local/cuda-12.4/lib64/libnvrtc.so.12 (12, 4)"
    assert "not the handle of an open library" in wild
    assert "it is not curand" in other
    assert "the pin is 13" in pinned
