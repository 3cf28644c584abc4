"""`dynacuda compile`."""

import pytest

import dynacuda as dc
from dynacuda._cli import main
from dynacuda.safe._compiler import _request, _saved
from tests.safe.compiler.backends import require_nvcc

SOURCE = """#include "real.h"
extern "C" __global__ void scale(real *x, int n) { x[0] *= FACTOR; }
template <class T> __global__ void fill(T *out) {}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "src").mkdir()
    (tmp_path / "src/real.h").write_text("typedef float real;")
    (tmp_path / "src/scale.cu").write_text(SOURCE)


def compile_(*arguments):
    return main(["compile", "src/scale.cu", "-DFACTOR=3", *arguments])


def test_by_default_it_writes_ptx_and_prints_the_signatures(tmp_path, capsys):
    assert compile_("--instantiate", "fill<short>") == 0
    printed = capsys.readouterr()
    assert sorted(printed.out.splitlines()) == ["fill<short>(short *out)", "scale(float *x, int n)"]
    assert "Wrote scale.ptx" in printed.err
    assert ".target sm_75" in (tmp_path / "scale.ptx").read_text()


def test_a_real_architecture_writes_a_cubin_unless_the_output_is_named_ptx(tmp_path):
    assert compile_("--arch", "sm_86") == compile_("--arch", "sm_86", "-o", "out.ptx") == 0
    assert (tmp_path / "scale.cubin").read_bytes().startswith(b"\x7fELF")
    assert ".target sm_86" in (tmp_path / "out.ptx").read_text()


@pytest.mark.parametrize(
    "arguments",
    [
        ["--arch", "sm_80,compute_90"],
        ["--arch", "sm_80", "--arch", "compute_90"],
        ["--option=-gencode arch=compute_80,code=sm_80", "--option=-gencode arch=compute_90,code=compute_90"],
    ],
)
def test_several_architectures_write_a_saved_program(tmp_path, arguments):
    assert compile_(*arguments) == 0
    assert _saved.load((tmp_path / "scale.dcprog").read_bytes()).archs == ["sm_80", "compute_90"]
    assert str(dc.load_program(tmp_path / "scale.dcprog")["scale"].signature) == "scale(float *x, int n)"


def test_a_file_named_as_a_fatbin_is_said_to_be_none(tmp_path, capsys):
    assert compile_("--arch", "sm_86", "-o", "k.fatbin") == 0
    assert "will be no fatbin" in capsys.readouterr().err
    assert "scale" in dc.load_program(tmp_path / "k.fatbin")


def test_the_last_architecture_counts_for_a_file_that_holds_one(tmp_path):
    assert compile_("--arch", "sm_80", "--arch", "sm_86", "-o", "out.ptx") == 0
    assert ".target sm_86" in (tmp_path / "out.ptx").read_text()


def test_the_outputs_suffix_counts_in_either_case(tmp_path):
    assert compile_("--arch", "sm_86", "-o", "K.PTX") == compile_("-o", "K.DCPROG") == 0
    assert ".target sm_86" in (tmp_path / "K.PTX").read_text()
    assert _saved.load((tmp_path / "K.DCPROG").read_bytes()).archs == ["compute_75"]


def test_a_dash_is_standard_output(tmp_path, capsysbinary):
    assert compile_("-o", "-") == 0
    printed = capsysbinary.readouterr()
    assert [path.name for path in tmp_path.iterdir()] == ["src"]
    assert compile_("-o", "./-") == 0
    assert printed.out == (tmp_path / "-").read_bytes() and b"scale(float *x, int n)" in printed.err


def test_a_macros_value_is_never_taken_for_options():
    assert compile_("-D", "F=a -g", "-D", "G=1 --no-such-option") == 0


def test_nvcc_takes_host_code(tmp_path, capsys):
    require_nvcc()
    (tmp_path / "src/scale.cu").write_text(SOURCE + "int main() { scale<<<1, 1>>>(0, 0); }")
    assert compile_("--backend", "nvcc", "-o", "one.dcprog") == 0
    assert capsys.readouterr().out == "scale(float *x, int n)\n"
    assert dc.load_program(tmp_path / "one.dcprog").kernel_names == ["scale"]


def test_include_folders_and_options_reach_nvrtc(tmp_path):
    (tmp_path / "src/real.h").rename(tmp_path / "real.txt")
    (tmp_path / "include").mkdir()
    (tmp_path / "real.txt").rename(tmp_path / "include/real.h")
    assert compile_("-I", "include", "--option=--use_fast_math", "--no-cache") == 0
    assert "mul.ftz.f32" in (tmp_path / "scale.ptx").read_text()


@pytest.mark.parametrize(
    "saved",
    [SOURCE.replace("\n", "\r\n").encode("utf-8-sig"), (SOURCE + "// café").encode("latin-1")],
    ids=["BOM and CRLF", "a Latin-1 comment"],
)
def test_a_file_as_windows_saves_it_gives_the_same_code(tmp_path, saved):
    compile_("-o", "clean.ptx")
    (tmp_path / "src/scale.cu").write_bytes(saved)
    assert compile_() == 0
    assert (tmp_path / "scale.ptx").read_bytes() == (tmp_path / "clean.ptx").read_bytes()


@pytest.mark.parametrize(
    ("contents", "arguments", "message"),
    [
        (b"__global__ void k() { oops; }", [], 'scale.cu(1): error: identifier "oops"'),
        (SOURCE.encode("utf-16"), [], "UTF-16"),
        (b" " * 2000, [], "larger than the limit"),
        (None, [], "scale.cu"),
        (b"", ["--arch", "90"], "'sm_90'"),
        (b"", ["--arch", "sm_91"], "This one knows"),
        (b"", ["--arch", "sm_80,sm_90", "-o", "k.cubin"], "NAME.dcprog"),
        (b"", ["--option=-gencode arch=compute_80,code=[sm_80,compute_80]", "-o", "k.cubin"], "NAME.dcprog"),
        (b"", ["--option=-arch=sm_80 -arch=sm_86", "-o", "k.PTX"], "NAME.dcprog"),
        (b"int main() { return 0; }", [], "--backend nvcc"),
        (b"", ["-o", "k.cubin"], "--arch"),
        (b"", ["-o", "src/scale.cu"], "overwrite"),
        (b"", ["-o", "absent/k.ptx"], "absent"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_gets_one_message_and_writes_nothing(
    tmp_path, monkeypatch, capsys, contents, arguments, message
):
    monkeypatch.setattr(_request, "MAX_SOURCE_BYTES", 1000)
    source = tmp_path / "src/scale.cu"
    source.unlink()
    if contents is not None:
        source.write_bytes(contents)
    assert compile_(*arguments) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["src"]
    assert contents is None or source.read_bytes() == contents
