"""Which of several headers with one name each backend takes."""

import functools
import sys

import pytest

from dynacuda import CompileError
from dynacuda.safe import _compiler
from tests.safe.compiler.backends import require_nvcc

KERNEL = "\n__global__ void k(VALUE *x) {}\n"


@pytest.fixture(params=["nvrtc", pytest.param("nvcc", marks=pytest.mark.downloads)])
def found(request, tmp_path, monkeypatch):
    """Writes `files`, compiles `src/k.cu`, and gives what VALUE was. A lone word stands for its typedef."""
    if request.param == "nvcc":
        require_nvcc()
    monkeypatch.chdir(tmp_path)
    build = functools.partial(_compiler.build, arch="compute_80", backend=request.param)

    def found(source, files, path="src/k.cu", **arguments):
        for name, text in {"src/k.cu": source + KERNEL, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"typedef {text} VALUE;" if text.isalpha() else text)
        binary = build(tmp_path / path, **{"include_dirs": ["inc"], **arguments})
        return binary.find("k").signature.parameters[0].type.target.spelling

    found.backend = request.param
    return found


@pytest.mark.skipif(sys.platform == "win32", reason="Windows takes `..` before it follows links")
def test_the_parent_of_a_link_is_its_targets(found, tmp_path):
    (tmp_path / "real/deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to("real/deep")
    files = {"real/inc/v.h": "int", "inc/v.h": "char"}
    assert found("#include <v.h>", files, include_dirs=["link/../inc"]) == "int"
    files = {"real/k.cu": '#include "inc/v.h"' + KERNEL}
    assert found("", files, path="link/../k.cu") == "int"


def test_the_sources_folder_serves_other_headers_too_under_nvcc(found):
    files = {"inc/sub/a.h": '#include "b.h"', "inc/b.h": "int", "src/b.h": "char"}
    assert found("#include <sub/a.h>", files) == ("char" if found.backend == "nvcc" else "int")
    assert found('#include "b.h"', {}) == found('#define B "b.h"\n#include B', {}) == "char"


def test_under_nvcc_it_is_their_last_resort(found):
    if found.backend != "nvcc":
        pytest.skip("NVRTC does not look there")
    assert found("#include <a.h>", {"inc/a.h": '#include "b.h"', "src/b.h": "char"}) == "char"


def test_a_header_in_memory_comes_before_the_sources_neighbour(found):
    assert found('#include "b.h"', {"src/b.h": "char"}, headers={"b.h": "typedef int VALUE;"}) == "int"


def test_a_header_in_memory_and_a_headers_neighbour(found):
    files = {"src/a.h": '#include "b.h"', "src/b.h": "char"}
    expected = {"nvrtc": "int", "nvcc": "char"}[found.backend]
    assert found('#include "a.h"', files, headers={"b.h": "typedef int VALUE;"}) == expected


def test_headers_in_memory_find_their_neighbours(found):
    headers = {"lib/a.h": '#include "sub/b.h"', "lib/sub/b.h": '#include "../c.h"'}
    assert found("#include <lib/a.h>", {}, headers=headers | {"lib/c.h": "typedef int VALUE;"}) == "int"


def test_a_first_header_may_lie_beside_the_source(found):
    for folder, ctype in (("src", "char"), ("src", "short"), ("inc", "int"), (".", "float")):
        expected = "short" if (found.backend, folder) == ("nvcc", "inc") else ctype
        assert found("", {f"{folder}/pre.h": ctype}, options=["-include pre.h"]) == expected


@pytest.mark.skipif(sys.platform == "win32", reason="there the compilers read UTF-16")
def test_a_header_in_utf_16_is_named(found, tmp_path):
    (tmp_path / "wide.h").write_text("typedef int VALUE;\n", encoding="utf-16")
    with pytest.raises(CompileError, match=r"wide\.h is UTF-16"):
        found('#include "../wide.h"', {})
