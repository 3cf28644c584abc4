"""`dynacuda bindgen` and `define`, on a small library of a user's own, and on NPP."""

import functools
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from dynacuda import ConfigError
from dynacuda._cli import main
from dynacuda.sys import define
from dynacuda.sys._declared import _table
from dynacuda.sys._discovery._own_headers import cuda_include_dirs, newest_of_each_major
from tests.sys.machine import Machine

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
# As the first release that had `dynacuda bindgen` wrote it. Never rewrite it.
STORED = ROOT / "tests" / "project" / "stored" / "scale-format-1.tsv"
DEFINE = "scale = define('scale.tsv')\n"


@pytest.fixture(scope="module")
def cuda():
    folders = cuda_include_dirs(newest_of_each_major(), "")
    if not folders or sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux, a C compiler and CUDA's headers")
    return folders


@pytest.fixture(scope="module")
def build(cuda, tmp_path_factory):
    @functools.cache
    def build(flag):
        file = tmp_path_factory.mktemp("built") / "library"
        includes = [f"-I{folder}" for folder in cuda]
        subprocess.run(["cc", "-shared", "-fPIC", flag, *includes, HERE / "scale.c", "-o", file], check=True)
        return file

    return build


@pytest.fixture
def machine(tmp_path, build):
    """It has the stored table, and `library(path, flag)` puts the library somewhere."""
    machine = Machine(tmp_path)
    shutil.copy(STORED, tmp_path / "scale.tsv")
    machine.library = lambda path, flag="-DSCALE_VERSION=100": shutil.copy(build(flag), machine.write(path))
    return machine


@pytest.fixture
def bindgen(tmp_path, capsys):
    pytest.importorskip("clang", reason="needs the codegen extra")

    def run(*arguments):
        status = main(["bindgen", *map(str, arguments), "-o", str(tmp_path / "out")])
        return status, "".join(capsys.readouterr())

    return run


def test_a_stored_table_gives_calls_errors_and_cudas_types(machine):
    machine.library("libscale.so")
    machine.library("libscale_more.so", "-DSIBLING")
    machine.run("""
        import array
        scale = define("scale.tsv")
        assert scale.SCALE_BLOCK == 256 and "not loaded" in repr(scale) and define("scale.tsv") is scale
        call, data = scale.checked, array.array("f", [1, 2])
        assert call.scale_blocks_for(1000, OUT) == 4 and scale.scale_version() == 100
        assert call.scale_floats(data, 2, 3.0, None) is None
        call.scale_run({"data": data.buffer_info()[0], "count": 2, "stream": None}, True)
        assert list(data) == [-6, -12]
        assert call.scale_width(runtime.new("cudaMemsetParams", {"width": 9})) == 9
        assert "TypeError" in failure(lambda: call.scale_width(runtime.new("cudaExtent")))
        assert call.scale_elsewhere() == 42
        assert failure(lambda: call.check(-1)) == (
            "CudaError: check failed with SCALE_BAD_COUNT (1): the count is negative."
        )
        assert "with cudaErrorInvalidValue (1)." in failure(lambda: call.scale_floats(None, 0, 0, None))
        assert "added in 2.0" in failure(lambda: scale.scale_added)
        assert [str(release) for release in versions("scale")] == ["1.0", "2.0"]
    """)


def test_a_defined_library_is_found_and_pinned_like_any_other(machine):
    old = machine.library("usr/lib64/libscale.so.1")
    machine.library("usr/lib64/libscale.so.2.1", "-DSCALE_VERSION=201")
    show = "print(scale.scale_version(), scale.version, scale.declarations.version)"
    assert machine.run(DEFINE + show).split() == ["201", "2.1", "2.0"]
    for pinned in (
        machine.run(DEFINE + show, DYNACUDA_SCALE_VERSION="1"),
        machine.run(DEFINE + show, DYNACUDA_SCALE_PATH=old),
        machine.run(DEFINE + "configure(versions={'scale': '<2'})\n" + show),
        machine.run(DEFINE + "scale = load('scale', version='1')\n" + show),
    ):
        assert pinned.split() == ["100", "1.0", "1.0"]
    machine.write("dynacuda.toml", 'defined = ["scale"]\n[versions]\nscale = "1"\n')
    assert machine.run("config()\n" + DEFINE + show).split()[0] == "100"
    assert "the pin is 3" in machine.run(DEFINE + "print(failure(lambda: load('scale', version='3')))")


def test_the_library_can_be_asked_for_its_release(machine):
    machine.library("lib/libscale.so", "-DSCALE_VERSION=201")
    machine.write("toolkit/lib64/empty")
    code = """
        ask = lambda dll: divmod(dll.scale_version(), 100)
        print(define("scale.tsv", folders=["lib"], read_version=ask).version)
    """
    assert machine.run(code, DYNACUDA_CUDA_ROOT=machine.top / "toolkit").strip() == "2.1"


def test_a_missing_or_a_foreign_file_is_explained(machine):
    machine.add(".", "nvrtc", "12.4", file="libscale.so")
    message = machine.run(DEFINE + "print(failure(lambda: scale.path))")
    assert "exports none of its functions" in message
    assert "define(folders=...)" in message


def test_what_it_needs_is_loaded_first(machine):
    machine.library("libscale.so")
    machine.wheel("nvrtc", "12.4.127", 12)
    machine.write("scale.tsv", STORED.read_text().replace("\nstatus", "\nneeds nvrtc\nstatus", 1))
    assert "12.4 library" in machine.run(DEFINE + "scale.path; print(nvrtc)")


def test_two_tables_cannot_share_a_name(machine):
    machine.write("other.tsv", STORED.read_text().replace("256", "128"))
    assert "another --name" in machine.run(DEFINE + "print(failure(lambda: define('other.tsv')))")


def test_a_table_survives_editors_and_zip_files(tmp_path):
    clean = _table.stored(str(STORED))._text
    stripped = "\r\n".join(line.rstrip() for line in clean.splitlines())
    (tmp_path / "edited.tsv").write_bytes(stripped.encode("utf-8-sig"))
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.write(STORED, "package/scale.tsv")
    for path in ("edited.tsv", "app.zip/package/scale.tsv"):
        assert _table.stored(str(tmp_path / path))._text == clean


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text.replace("format 1", "format 2"), "has format 2"),
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: text.replace("\ntype ", "\n=======\ntype ", 1), "is not a declaration"),
        (lambda text: text.replace("releases 1.0", "releases one"), "lacks its name, files or releases"),
        (lambda text: text.replace("name scale", "name cublas"), "built in"),
        (lambda text: text.replace("\nstatus", "\nneeds other\nstatus", 1), "Define it first"),
        (lambda text: "int main();", "not a table"),
        (lambda text: "", "not a table"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, change, words):
    (tmp_path / "bad.tsv").write_text(change(STORED.read_text()))
    with pytest.raises(ConfigError, match=words):
        define(tmp_path / "bad.tsv")


def test_bindgen_merges_releases_and_keeps_the_module(bindgen, cuda, tmp_path):
    header, out = HERE / "scale.h", tmp_path / "out"
    assert bindgen(header, "--release", "1", "--library", "lib/libscale.so.1", "scale_more.dll")[0] == 0
    assert "define(" in (out / "scale.py").read_text()
    (out / "scale.py").write_text("edited")
    second = (header, "--release", "2.0", "-D", "SCALE_VERSION=200")
    assert bindgen(*second, "--check")[0] == 1
    assert bindgen(*second)[0] == bindgen(*second, "--check")[0] == 0
    assert (out / "scale.py").read_text() == "edited"
    assert "--release" in bindgen(header)[1]

    def own(path):  # CUDA's rows depend on the release that is installed.
        return [line for line in path.read_text().splitlines() if "cuda" not in line.partition("\t")[0]]

    assert own(out / "scale.tsv") == own(STORED)
    compile((out / "scale.pyi").read_text(), "scale.pyi", "exec")


def test_a_header_as_windows_saves_it_in_a_folder_with_spaces(bindgen, tmp_path):
    header = tmp_path / "my códe" / "My-Lib.h"
    header.parent.mkdir()
    text = """#pragma once
        #include <cstdint>
        #define TABBED "a\\tb"
        #pragma pack(1)
        struct packed { char a; long b; };
        extern "C" { int lambda(std::int32_t in, packed *self); int None(); }
    """
    header.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    status, output = bindgen(header)
    assert status == 0, output
    table = (tmp_path / "out" / "my_lib.tsv").read_text()
    assert "files My-Lib\n" in table
    assert "function lambda\t0.0-\tint\tin: int32_t; self: packed *\n" in table
    assert "\ntype packed\t0.0-\tstruct\ta@0: char; b@1: long\t9\t1\n" in table
    assert "\nwindows-type packed\t0.0-\tstruct\ta@0: char; b@1: long\t5\t1\n" in table
    compile((tmp_path / "out" / "my_lib.pyi").read_text(), "my_lib.pyi", "exec")


def test_what_cpp_and_gcc_add_to_c_is_translated_or_refused(bindgen, tmp_path):
    (tmp_path / "mine.h").write_text("""
        struct base { int a; };
        struct derived : base { int b; };
        class hidden;
        using count = unsigned;
        typedef int visit(count);
        enum class mode : unsigned char { fast = 3 };
        extern "C" {
            int each(visit f, const int &n, derived *d, hidden *h, mode m, volatile int *v);
            int wide(__int128 x);
            derived make();
        }
    """)
    status, output = bindgen(tmp_path / "mine.h")
    assert status == 0, output
    assert [line.split()[0] for line in output.splitlines() if "cannot be called" in line] == ["wide", "make"]
    code = "define('out/mine.tsv'); print(declarations('mine').functions['each']._ctype.cname)"
    expected = "int(*)(int(*)(unsigned int), int *, void *, void *, unsigned char, int *)"
    assert Machine(tmp_path).run(code).strip() == expected


def test_the_stand_ins_agree_with_the_c_compiler(bindgen, cuda, tmp_path):
    from codegen import stand_ins

    texts = (stand_ins.SYSTEM[name] for name in ("prelude.h", "limits.h", "stdint.h", "float.h"))
    values = re.findall(r"#define (\w+_(?:MAX|MIN|EPSILON|DIG|EXP)) ", "".join(texts))
    values += [f"sizeof({name})" for name in stand_ins.PORTABLE | stand_ins.OF_STDINT]
    includes = "".join(f"#include <{name}.h>\n" for name in ("limits", "stdint", "float", "sys/types"))
    macros = "".join(f"#define V{i} {value}\n" for i, value in enumerate(values))
    (tmp_path / "mine.h").write_text(f"{includes}{macros}int_fast16_t f(uint_least8_t);\n")
    status, output = bindgen(tmp_path / "mine.h")
    assert status == 0 and "this machine" not in output, output
    found = dict(re.findall(r"^constant (V\d+)\t\S+\t(\S+)", (tmp_path / "out/mine.tsv").read_text(), re.M))
    assert len(found) == len(values) > 60
    checks = (  # The sign apart, since -1 equals the largest unsigned number.
        f'_Static_assert({name} == {text} && ({name} < 0) == {int(text[0] == "-")}, "{name}");\n'
        for name, text in found.items()
    )
    (tmp_path / "check.c").write_text("".join(['#include <stddef.h>\n#include "mine.h"\n', *checks]))
    subprocess.run(["cc", "-w", "-fsyntax-only", tmp_path / "check.c"], check=True)


@pytest.mark.parametrize("options", [[], ["-I/usr/include"]])
def test_a_header_that_needs_more_gets_this_machines(bindgen, cuda, tmp_path, options):
    (tmp_path / "mine.h").write_text("""
        #include <complex.h>
        #include <pthread.h>
        #include <stdatomic.h>
        #include <sys/types.h>
        #include <cuda_runtime.h>
        #include "part.h"
        typedef struct { pthread_mutex_t lock; pid_t owner; } guard;
        #define GUARD_SIZE sizeof(guard)
        int take(guard *g, cudaStream_t stream);
        double complex turn(double complex z);
    """)
    (tmp_path / "part.h").write_text("long double wide(long double x);")
    (tmp_path / "mine.c").write_text("long double wide(long double x) { return 2 * x; }")
    status, output = bindgen(tmp_path / "mine.h", *options)
    assert status == 0 and "this machine's C headers" in output and "turn cannot be called" in output, output
    assert "def wide(self, x: object, /) -> Any" in (tmp_path / "out/mine.pyi").read_text()
    subprocess.run(["cc", "-shared", tmp_path / "mine.c", "-o", tmp_path / "out/libmine.so"], check=True)
    Machine(tmp_path).run("""
        mine = define("out/mine.tsv")
        assert sorted(mine.declarations.functions) == ["take", "turn", "wide"]
        assert mine.declarations.sizeof("guard") == mine.GUARD_SIZE
        assert float(mine.checked.wide(2)) == mine.ctypes.wide(2) == 4
    """)


def test_what_only_its_c_branch_needs_is_found_too(bindgen, cuda, tmp_path):
    (tmp_path / "mine.h").write_text("#ifndef __cplusplus\n#include <stdatomic.h>\n#endif\nint f(void);")
    status, output = bindgen(tmp_path / "mine.h")
    assert status == 0 and "1 functions" in output, output


@pytest.mark.parametrize("main", ["mine.h", "parts/mine.h"])
@pytest.mark.parametrize("extra", ["", "#include <pthread.h>\n#include <sys/stat.h>\n#include <poll.h>\n"])
def test_its_own_parts_count_wherever_they_are_installed(bindgen, cuda, tmp_path, monkeypatch, main, extra):
    root = tmp_path / "include"
    (root / "parts").mkdir(parents=True)
    monkeypatch.setenv("C_INCLUDE_PATH", str(root))
    (root / main).write_text(f"{extra}#include <parts/core.h>\nint top(void);")
    (root / "parts/core.h").write_text("typedef int visit(int);\nvisit core;")
    (root / "poll.h").write_text("int poll(void);")  # As the C library's lies beside others.
    status, output = bindgen(root / main, "-I", root)
    assert status == 0, output
    found = re.findall(r"^function (\w+)\t\S+\t(.*)", (tmp_path / "out/mine.tsv").read_text(), re.M)
    assert found == [("core", "int\targ0: int"), ("top", "int\tvoid")]


def test_a_headers_own_integers_keep_their_sizes(bindgen, tmp_path):
    (tmp_path / "mine.h").write_text("""
        #include <limits.h>
        #if ULONG_MAX > 0xffffffffUL
        typedef unsigned long u64;
        #else
        typedef unsigned long long u64;
        #endif
        typedef unsigned int uint_fast32_t;
        u64 f(uint_fast32_t a);
    """)
    status, output = bindgen(tmp_path / "mine.h")
    assert status == 0, output
    assert re.findall(
        r"^(\S*type \w+)\t\S+\ttypedef\t(.*)", (tmp_path / "out/mine.tsv").read_text(), re.M
    ) == [
        ("type u64", "unsigned long"),
        ("type uint_fast32_t", "unsigned int"),
        ("windows-type u64", "unsigned long long"),
    ]


def test_with_no_compiler_the_error_names_the_stand_ins(bindgen, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    (tmp_path / "mine.h").write_text("#include <sys/types.h>\nint f(pid_t);")
    status, output = bindgen(tmp_path / "mine.h")
    assert status == 1 and "'pid_t'. Only stand-ins" in output


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("unknown_t f(void);", [], "unknown_t"),
        ('#include "absent.h"', [], "with -I"),
        ("namespace n { int f(); }", [], "declares no C function"),
        ("int f(void);", ["--name", "cublas"], "built in"),
        ("int f(void);", ["--name", "a; import os"], "lower case"),
        ("int f(void);", ["--library", "a\nstatus b"], "not the name of a library"),
        ("int f(void);", ["--status", "float"], "No function returns"),
        ("float f(void);", ["--status", "float"], "not an integer"),
        ("int f(void);", ["--release", "new"], "not a version"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(bindgen, tmp_path, text, options, words):
    (tmp_path / "mine.h").write_text(text)
    status, output = bindgen(tmp_path / "mine.h", *options)
    assert (status, words in output, (tmp_path / "out").exists()) == (1, True, False), output


@pytest.mark.downloads
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_installed_wheel_binds_npp(installer, tmp_path):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    pip, python = (sys.executable, "-m", "pip"), tmp_path / "venv/bin/python"
    run(*pip, "wheel", "-q", "--no-deps", ROOT)
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    wanted = [f"{next(tmp_path.glob('*.whl'))}[codegen]", "nvidia-npp==13.0.*"]
    wanted += ["nvidia-cuda-runtime==13.0.*", "nvidia-cuda-crt==13.0.*"]
    if installer == "pip":
        run(*pip, "--python", python, "install", "-q", *wanted)
    else:
        from codegen.wheels import _index

        run(*pip, "install", "-q", "--target", "tools", "uv")
        run(
            "tools/bin/uv",
            "pip",
            "install",
            "--system-certs",
            "-p",
            python,
            "--default-index",
            _index(),
            *wanted,
        )
    (cuda,) = tmp_path.glob("venv/lib/*/site-packages/nvidia/cu13")
    options = ["--package", "nvidia-npp", "--release", "13.0", "--library", *sorted(cuda.glob("lib/libnpp*"))]
    run(python.with_name("dynacuda"), "bindgen", cuda / "include/npp.h", *options)
    code = """if True:
        from npp import npp
        print(npp.version, npp.checked.nppGetLibVersion().major)
        try:
            npp.checked.nppsAdd_32f_Ctx(None, None, None, 4, {"hStream": None})
        except Exception as error:
            print(error.name)
    """
    assert run(python, "-c", code).split() == ["13.0", "13", "NPP_NULL_POINTER_ERROR"]
