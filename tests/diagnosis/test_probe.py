"""`probe` and `is_available`: an answer, with its reason, and never a silent no for a bad setting."""

import pickle

import pytest

import dynacuda as dc

ASK = "import dynacuda as dc; found = dc.probe({}); print(bool(found), found.reason, found.fix, sep='|')"


def ask(machine, names="", **env):
    return machine.run(ASK.format(names), **env).split("|")


def test_a_yes_starts_nothing_and_leaves_the_choice_open(machine):
    driver = machine.driver("13.0")
    machine.toolkit("usr/local/cuda-12.4", "12.4")
    machine.toolkit("usr/local/cuda-13.0", "13.0")
    printed = machine.run(f"""
        import dynacuda as dc
        found = dc.probe("driver", "nvrtc", "cublas")
        configure(cuda_version="12")
        started = ctypes.c_int.in_dll(ctypes.CDLL({str(driver)!r}), "started").value
        print(bool(found), repr(found.reason + found.fix), started, "numpy" in sys.modules, nvrtc.version)
    """)
    assert printed == "True '' 0 False 12.4"


def test_a_no_names_the_first_missing_library_and_how_to_get_it(machine):
    machine.wheel("nvrtc", "12.9.86", 12)
    answer, reason, fix = ask(machine)
    assert (answer, reason) == ("False", "No usable driver library was found.") and "display driver" in fix
    assert ask(machine, "'nvrtc'") == ["True", "", ""]
    answer, reason, fix = ask(machine, "'nvrtc', 'cufft', 'curand'")
    assert answer == "False" and "cufft" in reason and "nvidia-cufft-cu12" in fix


def test_libraries_must_fit_each_other_and_the_driver(machine):
    machine.wheel("nvrtc", "12.9.86", 12)
    machine.wheel("cublas", "13.0.2", 13)
    assert ask(machine, "'cublas'")[0] == "True"
    assert "from CUDA 12" in ask(machine, "'nvrtc', 'cublas'")[1]
    machine.driver("12.9")
    assert "only up to" in ask(machine, "'cublas'")[1]
    assert "Update the driver" in ask(machine, "'cublas'", DYNACUDA_CUBLAS_VERSION="13")[2]


def test_a_default_library_in_use_is_the_one_that_counts(machine):
    machine.wheel("nvrtc", "12.9.86", 12)
    machine.wheel("cublas", "13.0.2", 13)
    assert machine.run("import dynacuda as dc; nvrtc.path; print(bool(dc.probe('cublas')))") == "False"


def test_an_nvrtc_that_cannot_compile_is_a_no(machine):
    machine.wheel("nvrtc", "13.0.88", 13).with_name("libnvrtc-builtins.so.13.0").unlink()
    assert "builtins" in ask(machine, "'nvrtc'")[1]


def test_an_nvrtc_too_new_for_the_gpu_is_a_no_only_together_with_the_driver(machine):
    machine.driver("13.0")
    machine.add("usr/lib64", "nvml", "13.0", "-DGPUS=70")
    machine.wheel("nvrtc", "13.0.88", 13)
    answer, reason, fix = ask(machine)
    assert answer == "False" and "sm_70" in reason and "cu12" in fix
    assert ask(machine, "'nvrtc'")[0] == "True"


@pytest.mark.parametrize("call", ["probe('driver')", "is_available()"])
def test_a_setting_that_causes_a_no_is_named_even_where_warnings_are_errors(machine, call):
    machine.driver("12.4")
    machine.write("bad.toml", "cuda-version = twelve")
    settings = {
        "DYNACUDA_CUDA_VERSION": "cu12",
        "DYNACUDA_FALLBACK": "yes",
        "DYNACUDA_CONFIG": "bad.toml",
        "DYNACUDA_DRIVER_PATH": "libcdua.so.1",
        "DYNACUDA_DRIVER_VERSION": "13",
    }
    result = machine.start(f"""
        import warnings, dynacuda as dc
        dc.{call.partition("(")[0]}
        warnings.simplefilter("error")
        for name, value in {settings}.items():
            os.environ[name] = value
            print(bool(dc.{call}))
            del os.environ[name]
        print(bool(dc.{call}))
    """)
    assert result.stdout.split() == ["False"] * 5 + ["True"], result.stderr
    first, *shown = result.stderr.split("RuntimeWarning: ")
    assert first.startswith("<string>:")  # The caller's line, not dynacuda's.
    causes = [name.replace("DYNACUDA_CONFIG", "bad.toml") for name in settings]
    assert all(cause in warning for cause, warning in zip(causes, shown, strict=True)), shown


def test_a_good_pin_on_a_machine_with_no_cuda_is_no_cause_for_a_warning(machine):
    code = "import dynacuda as dc; print(bool(dc.probe()), dc.is_available())"
    assert machine.run(code, DYNACUDA_CUDA_VERSION="12") == "False False"


def test_a_name_that_is_no_library_raises():
    with pytest.raises(dc.ConfigError, match="Did you mean 'nvrtc'"):
        dc.probe("nvrct")
    with pytest.raises(TypeError, match="takes names"):
        dc.probe(["driver"])


def test_a_result_pickles():
    result = pickle.loads(pickle.dumps(dc.ProbeResult("No driver.", "Install one.")))
    assert not result and str(result) == "No driver. Install one."


@pytest.mark.gpu
def test_a_process_can_fork_and_use_the_gpu_after_probing_and_asking_nvml(python):
    result = python("""
        import os, dynacuda as dc
        from dynacuda.sys._discovery import _gpus
        assert dc.probe("driver", "nvrtc", "cublas")
        listed = _gpus._from_nvml()
        if os.fork() == 0:
            device = dc.Device(0)
            zeros = device.create_stream().zeros(1, "int32")
            print(int(device.arch[3:]) in listed, zeros.to_numpy(), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert result.stdout == "True [0]\n", result.stderr
