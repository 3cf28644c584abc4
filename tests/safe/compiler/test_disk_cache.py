"""A hit compiles nothing, a stale or damaged entry is never used, and no fault here stops a compile."""

import errno
import os
import subprocess
import sys
import tempfile

import pytest

from dynacuda.safe import _compiler
from dynacuda.safe._compiler import _cache, _stamps
from dynacuda.safe._compiler._nvrtc import Nvrtc

KERNEL = "__device__ int g; __global__ void k(const float4 *const *x, VALUE v) { int unused; }"
SOURCE = KERNEL.replace("VALUE", "int")


def build(source=SOURCE, **arguments):
    return _compiler.build(source, **{"arch": "sm_80", **arguments})


def value_type(include, **arguments):
    return build(f"{include}\n{KERNEL}", **arguments).find("k").signature.parameters[1].type.spelling


def define(path, ctype):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"typedef {ctype:6} VALUE;")


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_hit_is_equal_and_compiles_nothing(runs):
    assert build() == build()
    assert len(runs) == 1


def test_the_cache_can_be_turned_off(runs, cache_dir):
    build(cache=False)
    assert not cache_dir.exists()
    build()
    build(cache=False)
    assert len(runs) == 3


@pytest.mark.parametrize(
    "change",
    [
        {"source": SOURCE + " "},
        {"arch": "sm_86"},
        {"name": "other.cu"},
        {"options": ["-DX"]},
        {"include_dirs": ["somewhere"]},
        {"headers": {"a.h": ""}},
        {"instantiate": ["k"]},
        {"relocatable": True},
    ],
    ids=lambda change: next(iter(change)),
)
def test_every_argument_is_part_of_the_key(runs, change):
    build()
    build(**change)
    assert len(runs) == 2


def test_the_environments_flags_and_the_format_are_part_of_the_key(runs, monkeypatch):
    build()
    monkeypatch.setenv("NVRTC_APPEND_FLAGS", "-DX")
    build()
    monkeypatch.setattr(_cache, "_FORMAT", 0)
    build()
    assert len(runs) == 3


def test_each_nvrtc_has_its_own_entries(nvrtc):
    build()
    assert build(nvrtc=nvrtc).producer == f"NVRTC {nvrtc.version}"


@pytest.mark.parametrize("is_settled", [False, True])
@pytest.mark.parametrize(
    ("include", "arguments"),
    [
        ("#include <value.h>", {"include_dirs": ["folder"]}),
        ("#include <value.h>", {"options": ["-Ifolder"]}),
        ("#include <value.h>", {"options": ["--include-path", "folder"]}),
        ("", {"options": ["--pre-include=folder/value.h"]}),
        ('#include "folder/value.h"', {}),
        ('#include "value.h"', {"name": "folder/main.cu"}),
        ('#include "folder/outer.h"', {}),
        ('#include "memory.h"', {"headers": {"memory.h": "#include <value.h>"}, "include_dirs": ["folder"]}),
        ("#include <folder//value.h>", {"include_dirs": ["."]}),
        ('%:inc\\\nlude "folder/value.h"', {}),
        ("#define PATH(name) <folder/name.h>\n#include PATH(value)", {"include_dirs": ["."]}),
        ('# /* odd */ include \\\n "folder/value.h"', {}),
    ],
)
def test_an_edited_header_is_compiled_again(runs, tmp_path, monkeypatch, include, arguments, is_settled):
    monkeypatch.chdir(tmp_path)
    if is_settled:
        monkeypatch.setattr(_stamps, "_SETTLED_NS", -(10**12))
    define(tmp_path / "folder/value.h", "float")
    (tmp_path / "folder/outer.h").write_text('#pragma once\n#include "../folder/outer.h"\n#include "value.h"')
    assert [value_type(include, **arguments) for _ in "12"] == ["float", "float"]
    assert len(runs) == 1
    define(tmp_path / "folder/value.h", "double")
    assert value_type(include, **arguments) == "double"


def test_a_header_that_now_shadows_another_is_used(tmp_path):
    folders = [tmp_path / "first", tmp_path / "second"]
    define(folders[1] / "value.h", "float")
    assert value_type("#include <value.h>", include_dirs=folders) == "float"
    define(folders[0] / "value.h", "double")
    assert value_type("#include <value.h>", include_dirs=folders) == "double"


def test_a_header_that_now_exists_changes_has_include(tmp_path):
    include = "#if __has_include(<flag.h>)\n#define VALUE double\n#else\n#define VALUE float\n#endif"
    assert value_type(include, include_dirs=[tmp_path]) == "float"
    (tmp_path / "flag.h").touch()
    assert value_type(include, include_dirs=[tmp_path]) == "double"


@pytest.mark.parametrize("name", ["<value.h>", '"value.h"'])
def test_a_header_named_by_a_macro_is_cached_and_can_be_shadowed(runs, tmp_path, name):
    folders = [tmp_path / "first", tmp_path / "second"]
    for count, (folder, ctype) in enumerate([(1, "float"), (1, "double"), (0, "int")], start=1):
        define(folders[folder] / "value.h", ctype)
        for _ in "12":
            assert value_type("#include NAME", include_dirs=folders, options=[f"-DNAME={name}"]) == ctype
        assert len(runs) == count


def test_a_marked_header_may_be_named_by_a_macro(tmp_path):
    for ctype in ("float", "double"):
        (tmp_path / "value.h").write_text(f"typedef {ctype} VALUE;", encoding="utf-8-sig")
        assert value_type("#define NAME <value.h>\n#include NAME", include_dirs=[tmp_path]) == ctype


def test_a_header_that_was_not_included_may_change(runs, tmp_path):
    for ctype in ("float", "double"):
        define(tmp_path / "value.h", ctype)
        build(f"#if 0\n#include <value.h>\n#endif\n{SOURCE}", include_dirs=[tmp_path])
    assert len(runs) == 1


def test_a_header_that_is_saved_during_the_compile_is_not_stored(tmp_path, monkeypatch, cache_dir):
    define(tmp_path / "value.h", "float")
    run = Nvrtc.run
    monkeypatch.setattr(Nvrtc, "run", lambda *given: define(tmp_path / "value.h", "double") or run(*given))
    assert value_type("#include <value.h>", include_dirs=[tmp_path]) == "double"
    assert not cache_dir.exists()


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1], lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]],
    ids=["empty", "cut short", "altered"],
)
def test_a_damaged_entry_is_compiled_again_and_mended(runs, cache_dir, damage):
    good = build()
    [entry] = files(cache_dir)
    entry.write_bytes(damage(entry.read_bytes()))
    assert build() == build() == good
    assert len(runs) == 2


def test_an_entry_under_another_name_is_refused(cache_dir):
    build()
    [first] = files(cache_dir)
    build(arch="sm_86")
    [second] = set(files(cache_dir)) - {first}
    second.write_bytes(first.read_bytes())
    assert build(arch="sm_86").arch == "sm_86"


def test_no_temporary_folder_is_no_error(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    for ctype in ("float", "double"):
        define(tmp_path / "value.h", ctype)
        assert value_type("#include <stdint.h>\n#include <value.h>", include_dirs=[tmp_path]) == ctype


def test_a_folder_that_cannot_be_made_is_no_error(cache_dir):
    cache_dir.write_text("a file stands here")
    assert list(build().kernels) == ["k"]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_is_no_error_and_leaves_nothing(cache_dir, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "replace", refuse)
    assert list(build().kernels) == ["k"]
    assert not files(cache_dir)


@pytest.mark.parametrize(("limit", "value"), [("MAX_ENTRIES", 16 * 3), ("MAX_BYTES", 16 * 35_000)])
def test_the_least_recently_used_entries_make_room(cache_dir, monkeypatch, limit, value):
    monkeypatch.setattr(_cache, limit, value)
    binary = _compiler.Binary("test", cubin=bytes(10_000))
    for age, key in enumerate(["a1", "a2", "a3"]):
        _cache.store(key, binary)
        os.utime(_cache._path(key), (age, age))
    assert _cache.load("a1") == binary
    _cache.store("a4", binary)
    assert sorted(path.stem for path in files(cache_dir)) == ["a1", "a3", "a4"]


def test_an_entry_larger_than_its_share_is_not_stored(cache_dir, monkeypatch):
    monkeypatch.setattr(_cache, "MAX_BYTES", 16 * 100)
    build()
    assert not cache_dir.exists()


def test_eight_processes_compile_one_source_at_once(cache_dir):
    script = f"from dynacuda.safe._compiler import build; print(build({SOURCE!r}, arch='sm_80').cubin.hex())"
    environment = {**os.environ, "DYNACUDA_CACHE_DIR": str(cache_dir)}
    command = [sys.executable, "-c", script]
    processes = [
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) for _ in range(8)
    ]
    assert {process.communicate()[0].strip() for process in processes} == {build(cache=False).cubin.hex()}
    assert [process.returncode for process in processes] == [0] * 8
    assert len(files(cache_dir)) == 1
