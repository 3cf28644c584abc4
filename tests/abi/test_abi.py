import pytest

from dynacuda.sys import Declarations, Version
from dynacuda.sys._declared._declarations import LIBRARIES, _table

pytestmark = pytest.mark.downloads


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_compiler_agrees_with_every_release(library):
    from codegen import abi, sources

    found = sources.from_wheels([library])
    table = _table(library)
    assert {source.release for source in found} == {str(v) for v in table.versions if v not in table.derived}
    for source, report in zip(found, abi.check_all(found), strict=True):
        assert report.failures == [], source.release
        assert min(report.counts[kind] for kind in ("types", "constants", "functions")) > 0


@pytest.mark.parametrize(
    ("library", "right", "wrong", "complaint"),
    [
        ("driver", "srcY: size_t; srcZ: size_t", "srcZ: size_t; srcY: size_t", "CUDA_MEMCPY3D_st.srcY"),
        ("driver", "opaque@0: cuuint64_t[16]\t128\t64", "opaque: cuuint64_t[16]", "CUtensorMap is"),
        ("driver", "\t12.0-\tcuGetProcAddress_v2\n", "\t12.0-\tcuInit\n", "cuGetProcAddress is cuInit"),
        ("cupti", "requested/4: uint8_t; executed/4", "executed/4: uint8_t; requested/4", "has the bits"),
        (
            "nvrtc",
            "NVRTC_ERROR_COMPILATION\t11.4-\t6",
            "NVRTC_ERROR_COMPILATION\t11.4-\t7",
            "COMPILATION is 7",
        ),
        ("nvrtc", "major: int *; minor: int *", "major: int *; minor: size_t *", "static_cast"),
        (
            "nvrtc",
            "nvrtcProgram\t11.4-\thandle\tuintptr_t",
            "nvrtcProgram\t11.4-\thandle\tint",
            "nvrtcGetPTX is",
        ),
        ("cublas", "function cublasHgemm\t", "dropped cublasHgemm\t", "cublasHgemm is not declared"),
    ],
    ids=["offset", "alignment", "symbol", "bit field", "constant", "signature", "handle", "missing function"],
)
def test_a_planted_fault_fails_the_check(monkeypatch, library, right, wrong, complaint):
    from codegen import abi, sources

    table = _table(library)
    assert right in table._text
    monkeypatch.setattr(table, "_text", table._text.replace(right, wrong))
    monkeypatch.setattr(table, "_is_sorted", False)  # A dropped row is out of order.
    source = next(source for source in sources.from_wheels([library]) if source.release == "12.4")
    failures = abi.check(source, Declarations(library, Version(12, 4))).failures
    assert any(complaint in failure for failure in failures), failures
