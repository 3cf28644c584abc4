import ctypes
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dynacuda._errors import ConfigError, SymbolNotFoundError, UnsupportedError
from dynacuda.sys import Declarations, Version, declarations, versions
from dynacuda.sys._declared._declarations import LIBRARIES
from dynacuda.sys._declared._table import built_in
from dynacuda.sys._declared._types import ffi


def test_a_version_is_a_pair_that_prints_and_pickles():
    version = Version.parse("12.4.1")
    assert (version, version.major, version.minor, str(version)) == ((12, 4), 12, 4, "12.4")
    assert Version.parse("9.10") > Version.parse("9.9")
    assert type(pickle.loads(pickle.dumps(version))) is Version


@pytest.mark.parametrize(
    ("asked", "given"),
    [("11.8", "11.8"), ("12", "12.9"), ("12.4.1", "12.4"), ("11.99", "11.8"), (Version(12, 0), "12.0")],
)
def test_the_newest_release_not_above_the_version_is_chosen(asked, given):
    assert str(declarations("driver", asked).version) == given


def test_a_future_release_gets_the_newest_declarations():
    assert declarations("driver", "99.0") is declarations("driver")
    assert declarations("driver").version == versions("driver")[-1] == max(versions("driver"))


@pytest.mark.parametrize(
    ("library", "version", "complaint"),
    [
        ("cuda", None, "Choose from: driver"),
        ("driver", "10.2", "oldest.*11.4"),
        ("driver", "12.x", "not a version"),
    ],
)
def test_an_unknown_library_or_version_is_refused(library, version, complaint):
    with pytest.raises(ConfigError, match=complaint):
        declarations(library, version)


def test_a_float_is_no_version_since_it_loses_the_zero_of_9_10():
    with pytest.raises(TypeError, match="string"):
        declarations("cudnn", 9.10)


def test_a_name_means_what_the_header_of_its_release_means():
    old, new = (declarations("driver", v).functions["cuCtxCreate"] for v in ("12", "13"))
    assert (old.name, old.symbol, len(old.parameters)) == ("cuCtxCreate", "cuCtxCreate_v2", 3)
    assert (new.symbol, len(new.parameters)) == ("cuCtxCreate_v4", 4)
    assert declarations("driver", "13").functions["cuCtxGetDevice"].symbol == "cuCtxGetDevice"
    assert declarations("nvjitlink", "12.4").functions["nvJitLinkCreate"].symbol == "__nvJitLinkCreate_12_4"


@pytest.mark.parametrize(
    ("library", "names"),
    [
        ("driver", "cuMemcpyHtoD_v2_ptds cuLaunchKernel_ptsz cuProfilerStart cuGraphicsGLRegisterBuffer"),
        ("driver", "cuGraphicsEGLRegisterImage cuVDPAUGetDevice"),
        ("runtime", "cudaMemcpy_ptds cudaProfilerStop cudaGLGetDevices cudaEGLStreamConsumerConnect"),
        ("cublas", "cublasHgemm cublasSgemm_v2 cublasXtCreate"),
    ],
)
def test_interop_per_thread_and_cpp_only_functions_are_in_every_release(library, names):
    for name in names.split():
        assert declarations(library)._releases_with(name) == versions(library), name


def test_parameters_have_the_names_and_types_of_the_header():
    function = declarations("nvrtc").functions["nvrtcCreateProgram"]
    assert function.result == "nvrtcResult"
    assert [(p.name, p.type, p._is_const) for p in function.parameters[:4]] == [
        ("prog", "nvrtcProgram *", False),
        ("src", "const char *", True),
        ("name", "const char *", True),
        ("numHeaders", "int", False),
    ]
    assert function.parameters[4]._is_const  # const char *const *
    assert not declarations("driver").functions["cuGetErrorName"].parameters[1]._is_const  # const char **


def test_a_derived_release_is_marked_and_lacks_what_came_later():
    derived, real = declarations("driver", "11.5"), declarations("driver", "11.7")
    assert (derived.is_derived, real.is_derived) == (True, False)
    assert derived.constants["CUDA_VERSION"] == 11050
    assert derived._releases_with("cuGraphNodeSetEnabled")[0] == (11, 6)
    assert derived._releases_with("cuStreamWaitValue32_v2")[0] == (11, 7)
    assert declarations("cublas")._releases_with("cublasSgemvBatched")[0] == (11, 6)
    assert declarations("cufile")._releases_with("cuFileReadAsync")[0] == (12, 2)


def test_constants_follow_the_release():
    assert declarations("driver").constants["CU_STREAM_PER_THREAD"] == 2
    assert declarations("cudnn").constants["CUDNN_LRN_MIN_K"] == 1e-5
    assert declarations("nvml", "12").constants["NVML_API_VERSION_STR"] == "12"
    assert [declarations("cudnn", v).constants["CUDNN_STATUS_BAD_PARAM"] for v in ("8", "9")] == [3, 2000]
    assert "CUDA_SUCCES" not in declarations("driver").constants


def test_the_first_name_of_a_value_comes_first():
    names = list(declarations("nccl")._enumerators("ncclDataType_t").items())
    assert names[:2] == [("ncclInt8", 0), ("ncclChar", 0)]
    assert declarations("driver")._enumerators("CUresult")["CUDA_ERROR_OUT_OF_MEMORY"] == 2


def test_layouts_follow_the_release():
    sizes = [declarations("runtime", v).sizeof("cudaDeviceProp") for v in ("11.8", "12.4", "13.0")]
    assert sizes == [728, 1032, 1008]
    assert [declarations("driver", v).alignof("CUtensorMap") for v in ("12", "13")] == [64, 128]
    assert declarations("driver").offsetof("CUDA_MEMCPY3D", "Height") == 184
    assert declarations("driver").offsetof("CUlaunchAttribute", "value.clusterDim.y") == 12


def test_an_unknown_type_or_field_is_named():
    api = declarations("driver", "11.8")
    with pytest.raises(SymbolNotFoundError, match=r"driver 11\.8 declares no type 'CUtensorMap'"):
        api.sizeof("CUtensorMap")
    with pytest.raises(SymbolNotFoundError, match="no field 'height'"):
        api.offsetof("CUDA_MEMCPY3D", "height")


@pytest.mark.parametrize("text", ["int[", "int[x]", "int[-1]", "int(*", "int (*)(int", "int * 3", "void[2]"])
def test_a_malformed_type_is_refused(text):
    with pytest.raises(ValueError, match="is not a C type"):
        declarations("nvrtc").sizeof(text)


type_names = st.recursive(
    st.sampled_from(["int", "unsigned long long", "size_t", "double", "char"]).map(ffi.typeof),
    lambda inner: st.builds(
        lambda ctype, declarator: ffi.typeof(ffi.getctype(ctype, declarator)),
        inner,
        st.sampled_from(["*", "[3]", "*[2]", "*(*)(void)", "*(*)(int, void (*)(char *), ...)"]),
    ),
)


@given(type_names)
def test_a_type_name_is_read_as_cffi_reads_it(ctype):
    assert declarations("nvrtc")._ctype(ctype.cname) is ctype


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_type_and_function_can_be_built(library):
    for version in (versions(library)[0], versions(library)[-1]):
        api = Declarations(library, version)
        for name in reversed(api._table.all("type", version)):
            assert api._ctype(name).kind == "void" or api.sizeof(name) > 0
        for function in api.functions.values():
            assert function.unsupported or callable(function._bind(1))


def test_threads_get_the_same_complete_type():
    api = Declarations("driver", Version(13, 0))
    with ThreadPoolExecutor(8) as pool:
        found = set(pool.map(lambda _: (t := api._ctype("CUgraphNodeParams"), ffi.sizeof(t)), range(64)))
    assert [size for _, size in found] == [256]


def test_an_inline_function_says_why_it_cannot_be_called():
    with pytest.raises(UnsupportedError, match="inline"):
        declarations("cublaslt").functions["cublasLtMatmulDescInit"]._bind(1)


@pytest.fixture(scope="module")
def c_function(tmp_path_factory):
    if not shutil.which("cc") or sys.platform == "win32":
        pytest.skip("needs a C compiler")
    source = """
        struct location { int type; union { int id; char bytes[2]; }; };
        struct __attribute__((aligned(16))) complex { double x, y; };
        struct status { int err, cu_err; };
        int prefetch(void *p, long n, struct location l, unsigned flags, void *s) {
            return l.type * 10000 + l.id * 100 + flags;
        }
        int compress(void *h, int m, void *d, void *a, void *b, void *c, void *e, struct complex tolerance) {
            return tolerance.x * 100 + tolerance.y;
        }
        struct status open_driver(void) { return (struct status){5001, 7}; }
    """
    file = tmp_path_factory.mktemp("by-value") / "library.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", file], input=source, text=True, check=True)
    library = ctypes.CDLL(file)

    def c_function(name, function):
        return function._bind(ctypes.cast(library[name], ctypes.c_void_p).value)

    return c_function


@pytest.mark.parametrize("version", ["13.0", "13.5"])
def test_a_location_passes_by_value_with_or_without_its_union(c_function, version):
    api = declarations("driver", version)
    prefetch = c_function("prefetch", api.functions["cuMemPrefetchAsync"])
    location = ffi.new(api._ctype("CUmemLocation *"))
    location.type, location.id = 1, 23
    assert prefetch(0, 0, location[0], 45, 0) == prefetch(0, 0, {"type": 1, "id": 23}, 45, 0) == 12345
    with pytest.raises(TypeError, match="5 arguments"):
        prefetch(0, 0)


def test_an_over_aligned_complex_number_passes_by_value(c_function):
    compress = c_function("compress", declarations("cusparse", "12").functions["cusparseZnnz_compress"])
    assert compress(0, 0, 0, *[ffi.NULL] * 4, (3.0, 4.0)) == 304


def test_cufile_returns_its_status_by_value(c_function):
    status = c_function("open_driver", declarations("cufile").functions["cuFileDriverOpen"])()
    assert (status.err, status.cu_err) == (5001, 7)


@pytest.mark.parametrize("library", LIBRARIES)
def test_bisection_finds_each_row_of_a_built_in_table_and_no_other(library):
    table, rows = built_in(library), {}
    for line in table._text.partition("\n\n")[2].splitlines():
        label, *columns = line.split("\t")
        rows.setdefault(label, []).append(columns)
    for label in [*rows, *(label[:-1] for label in rows), "a first", "zz last"]:
        assert table.rows(*label.split(" ", 1)) == rows.get(label, [])
