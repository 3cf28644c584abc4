"""A library is bound to its own installation's dependencies, or the clash is reported."""

BOUND_LT = "checked.cublasGetVersion(0, OUT)"


def test_an_older_cublaslt_on_the_library_path_is_not_used(machine):
    machine.wheel("cublas", "12.9.1", 12)
    old = machine.add("old", "cublaslt", "12.1.3")
    assert machine.value(f"cublas.{BOUND_LT}", LD_LIBRARY_PATH=old.parent) == "120901"


def test_an_older_nvjitlink_on_the_library_path_is_not_used(machine):
    machine.wheel("cusparse", "12.5.10", 12)
    machine.wheel("nvjitlink", "12.9.86", 12)
    old = machine.add("old", "nvjitlink", "12.1")
    assert machine.value("cusparse.checked.cusparseGetVersion(0, OUT)", LD_LIBRARY_PATH=old.parent) == "9"


def test_a_dependency_that_the_installation_lacks_is_taken_from_another_of_its_major(machine):
    machine.wheel("cusparse", "12.5.10", 12)
    machine.wheel("nvjitlink", "13.0.88", 13)
    machine.add("usr/local/cuda/lib64", "nvjitlink", "12.8")
    assert machine.value("cusparse.checked.cusparseGetVersion(0, OUT)") == "8"


def test_a_dependency_loaded_by_the_host_brings_its_installation(machine):
    machine.wheel("cublas", "12.9.1", 12)
    host = machine.toolkit("host", "12.4")
    code = f"ctypes.CDLL('{host}/lib64/libcublasLt.so.12'); print(where(cublas), cublas.{BOUND_LT})"
    assert machine.run(code) == "host/lib64/libcublas.so.12 120400"


def test_a_pin_that_excludes_that_installation_fails_naming_both(machine):
    machine.wheel("cublas", "12.9.1", 12)
    machine.toolkit("host", "12.4")
    message = machine.failure("(load('cublas', root='host'), load('cublas', version='12.9'))")
    assert "site/nvidia/cublas/lib/libcublasLt.so.12 (CUDA 12.9)" in message
    assert "host/lib64/libcublasLt.so.12 (CUDA 12.4) is already loaded" in message


def test_a_later_nvjitlink_serves_an_earlier_cusparse_but_not_the_reverse(machine):
    machine.wheel("cusparse", "12.3.1", 12)
    machine.wheel("nvjitlink", "12.4.127", 12)
    later, earlier = machine.add("later", "nvjitlink", "12.9"), machine.add("earlier", "nvjitlink", "12.1")
    assert machine.run(f"ctypes.CDLL('{later}'); print(cusparse.version)") == "12.4"
    assert "already loaded" in machine.failure(f"(ctypes.CDLL('{earlier}'), cusparse.path)")


def test_a_copy_rejected_after_opening_does_not_capture_the_next_ones_dependency(machine):
    for folder, version in ("first", "12.9"), ("second", "12.4"):
        machine.add(folder, "cublas", version)
        machine.add(folder, "cublaslt", version)
    folders = f"{machine.top}/first:{machine.top}/second"
    assert machine.value(f"load('cublas', version='12.4').{BOUND_LT}", LD_LIBRARY_PATH=folders) == "120400"


def test_a_missing_dependency_is_reported_in_the_loaders_words(machine):
    machine.add("usr/lib", "cublas", "19.0")
    assert "libcublasLt.so.19: cannot open shared object file" in machine.failure("cublas.path")


def test_two_majors_are_independent_and_load_leaves_the_defaults_alone(machine):
    machine.wheel("cublas", "12.9.1", 12)
    machine.wheel("cublas", "13.0.2", 13)
    code = f"load('cublas', version=12).{BOUND_LT}, cublas.{BOUND_LT}, cublaslt.version"
    assert machine.value(code) == "120901 130002 13.0"
