"""The generator on headers that are written here, so that nothing is downloaded."""

import shutil

import pytest

pytest.importorskip("clang", reason="needs the codegen extra")
pytest.importorskip("remotezip", reason="needs the codegen extra")

from codegen import libraries, parse, table, wheels
from codegen.__main__ import main
from codegen.errors import GeneratorError
from codegen.headers import Source
from dynacuda.sys._declared._declarations import LIBRARIES


@pytest.fixture
def rows_of(tmp_path):
    def rows_of(header):
        (tmp_path / "nvrtc.h").write_text(f'#include <stdint.h>\nextern "C" {{\n{header}\n}}\n')
        return parse.parse(Source(libraries.LIBRARIES["nvrtc"], "1.0", (tmp_path,)))

    return rows_of


def test_the_generator_and_the_package_know_the_same_libraries():
    assert sorted(libraries.LIBRARIES) == sorted(LIBRARIES)


def test_macros_are_values_functions_types_or_nothing(rows_of):
    rows = rows_of("""
        typedef struct hidden *handle;
        int f_v2(handle h);
        #define f f_v2
        #define alias handle
        #define LEGACY ((handle)0x1)
        #define ALL (~0ULL)
        #define NEGATIVE -3
        #define EPSILON 1e-5
        #define NAME "text"
        #define BITS 0:0
        #define UNDEFINED (1 << 32)
        #define INITIALIZER {1, 2}
    """)
    constants = {name: columns[0] for (kind, name), columns in rows.items() if kind == "constant"}
    assert constants == {
        "LEGACY": "1",
        "ALL": str(2**64 - 1),
        "NEGATIVE": "-3",
        "EPSILON": "1e-05",
        "NAME": '"text"',
    }
    assert rows["function", "f"] == ("f_v2",)
    assert rows["type", "alias"] == ("typedef", "handle")
    assert rows["type", "handle"] == ("handle", "uintptr_t")


def test_types_whose_size_depends_on_the_platform_keep_their_names(rows_of):
    rows = rows_of("struct s { long a; size_t b; uint64_t c; };")
    assert rows == {("type", "s"): ("struct", "a: long; b: size_t; c: uint64_t")}


def test_only_packed_and_aligned_structs_have_fixed_offsets(rows_of):
    rows = rows_of("struct __attribute__((packed, aligned(8))) s { char a; int b; };")
    assert rows["type", "s"] == ("struct", "a@0: char; b@1: int", "8", "8")


def test_fixed_offsets_around_a_long_are_refused(rows_of):
    with pytest.raises(GeneratorError, match="Windows"):
        rows_of("struct __attribute__((packed)) s { char a; long b; };")


def test_functions_that_cannot_be_called_say_why(rows_of):
    rows = rows_of("""
        struct mixed { union { int i; float f; }; float g; };
        static inline int inlined(void) { return 0; }
        int takes(struct mixed m);
        struct mixed gives(void);
    """)
    assert "inline" in rows["function", "inlined"][2]
    assert "cannot pass" in rows["function", "takes"][2]
    assert "cannot return" in rows["function", "gives"][2]


def test_a_header_that_does_not_parse_stops_the_generator(rows_of):
    with pytest.raises(GeneratorError, match=r"nvrtc 1\.0 does not parse.*unknown_t"):
        rows_of("unknown_t f(void);")


def test_a_declaration_stands_once_with_its_releases():
    old, new = {("constant", "X"): ("1",)}, {("constant", "X"): ("2",)}
    text = table.render({"9.10": old, "9.2": old, "9.1": old, "9.9": new}, derived=[])
    assert text.splitlines()[4:] == ["constant X\t9.1-9.2,9.10-\t1", "constant X\t9.9-9.9\t2"]


def test_every_wheel_is_locked():
    named = {
        pin for product in wheels.read_releases().values() for r in product.values() for pin in r.values()
    }
    assert named == set(wheels.read_lock())


def test_altered_headers_are_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(wheels, "CACHE", tmp_path)
    pin = next(iter(wheels.read_lock().values()))
    wheels.folder(pin.requirement).mkdir(parents=True)
    shutil.copy(__file__, wheels.folder(pin.requirement))
    with pytest.raises(GeneratorError, match=r"differs from wheels\.lock"):
        wheels._fetch(pin.requirement, pin)


def test_a_wheel_with_another_hash_is_refused(monkeypatch):
    pin = next(iter(wheels.read_lock().values()))
    monkeypatch.setattr(wheels, "_listing", lambda package: {pin.wheel: ("url", "0" * 64)})
    with pytest.raises(GeneratorError, match=pin.wheel_sha256):
        wheels.locate(pin.requirement, pin)


@pytest.mark.parametrize(("release", "complaint"), [("13", "not a release"), ("13.6", "headers of none")])
def test_a_bad_local_release_is_refused(tmp_path, release, complaint):
    with pytest.raises(GeneratorError, match=complaint):
        main(["--include", str(tmp_path), "--release", release])
