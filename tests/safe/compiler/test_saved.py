"""Saved programs, and the pickles and copies that are made of them."""

import copy
import hashlib
import inspect
import json
import pickle
import pydoc
import re
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dynacuda as dc
from dynacuda.safe._compiler import Binary, _saved
from dynacuda.safe._compiler._binary import combine

STORED = Path(__file__).parents[2] / "project" / "stored" / "program-1.dcprog"
DATA = STORED.read_bytes()
SOURCE = """
__device__ int total;
__global__ void add(int n) { total += n; }
static __global__ void get(int *out, int in, int grid) { *out = total + __CUDA_ARCH__; }
template <class T> __global__ void fill(T *x) {}
"""
ONE = {"grid": 1, "block": 1}


def test_version_1_of_the_format_opens_whole():
    program = dc.load_program(STORED)
    assert (program.archs, program.kernel_names) == (["sm_80", "sm_90", "compute_75"], ["draw<float>"])
    signature = program["draw<float>"].signature
    assert str(signature) == "draw<float>(Line line, float *y)"
    assert [
        (f.name, f.type.spelling, f.offset, f.shape, f.bits) for f in signature.parameters[0].type.fields
    ] == [
        ("slope", "float", 0, (), None),
        ("offset", "double", 8, (), None),
        ("x", "const float *", 16, (), None),
        ("flags", "unsigned int", 24, (), (0, 3)),
        ("pair", "int", 28, (2,), None),
    ]
    assert ".entry" in program.ptx


@pytest.mark.any_driver
def test_version_1_of_the_format_runs(stream, is_real):
    program, y = dc.load_program(STORED), stream.zeros(2, "f4")
    program["draw<float>"]((2, 1, stream.to_device([3, 4], "f4"), 0, (0, 0)), y, grid=1, block=2)
    assert y.to_numpy().tolist() == [7 * is_real, 9 * is_real]
    assert program.get_global("launches", "int32").size == 1


def test_a_stored_pickle_of_a_kernel_opens():
    kernel = pickle.loads((STORED.parent / "kernel-1.pickle").read_bytes())
    assert kernel.signature == dc.load_program(STORED)["draw<float>"].signature


def test_saving_keeps_everything_and_the_instances_asked_for(tmp_path):
    program = dc.compile(SOURCE, arch="sm_80")
    instance = program["fill<short>"].signature
    program.save(name := str(tmp_path / "any name"))
    loaded = dc.load_program(name)
    assert (loaded["fill<short>"].signature, loaded["add"].signature) == (instance, program["add"].signature)
    assert loaded.ptx and loaded.cubin
    dc.load_program(DATA).save(name)
    assert [path.name for path in tmp_path.glob("any*")] == ["any name"]
    assert dc.load_program(name).archs == dc.load_program(DATA).archs
    with pytest.raises(FileNotFoundError, match=r"b\.dcprog'"):
        program.save(tmp_path / "absent" / "b.dcprog")


@pytest.mark.parametrize(
    ("capability", "expected"),
    [
        *[((7, 0), None), ((7, 5), "compute_75"), ((8, 0), "sm_80"), ((8, 9), "sm_86"), ((9, 0), "sm_90a")],
        *[((10, 3), "sm_100f"), ((11, 0), "compute_90"), ((12, 0), "sm_120a"), ((12, 1), "compute_90")],
    ],
)
def test_each_gpu_gets_the_best_code(capability, expected):
    cubins = [Binary("", f"sm_{n}", cubin=b"-") for n in ("86", "80", "90a", "90", "100f", "120a")]
    ptx = [Binary("", f"compute_{n}", ptx="-") for n in ("75", "90", "90a", "100f")]
    assert getattr(combine(cubins + ptx).member_for(*capability), "arch", None) == expected


@pytest.mark.gpu
def test_a_cubin_is_preferred_and_ptx_is_the_fallback(device, stream):
    out, own = stream.zeros(1, "int32"), int(device.arch[3:])
    for archs, expected in [(["compute_75", device.arch], 10 * own), (["sm_121", "compute_75"], 750)]:
        pickle.loads(pickle.dumps(dc.compile(SOURCE, arch=archs)))["get"](out, 0, 0, **ONE)
        assert out.to_numpy()[0] == expected


def test_a_program_with_no_code_for_the_gpu_never_reaches_the_driver(fake, stream):
    program = dc.compile(SOURCE, arch=["sm_75", "sm_80"])
    fake.clear_calls()
    with pytest.raises(dc.UnsupportedError, match="for sm_75, sm_80, and device 0 is sm_90"):
        program["add"](1, stream=stream, **ONE)
    assert not [call for call in fake.call_log() if "Load" in call]


def test_parameters_that_differ_between_architectures_are_refused():
    with pytest.raises(ValueError, match="parameters of k are not the same for compute_80"):
        dc.compile(
            "struct S { char c[__CUDA_ARCH__]; }; __global__ void k(S) {}", arch=["compute_75", "compute_80"]
        )


def test_a_cut_damaged_or_newer_file_says_so():
    for length in [*range(4, 60), *range(60, len(DATA), 499), len(DATA) - 1]:
        with pytest.raises(ValueError, match="cut short"):
            dc.load_program(DATA[:length])
    for at in [*range(24), *range(24, len(DATA), 211), len(DATA) - 1]:
        with pytest.raises(ValueError, match="damaged" if at not in (1, 2, 3) else "no saved program"):
            dc.load_program(DATA[:at] + bytes([DATA[at] ^ 16]) + DATA[at + 1 :])
    with pytest.raises(ValueError, match=r"version 2.*newer dynacuda"):
        dc.load_program(DATA[:8] + struct.pack("<I", 2) + DATA[12:])


def with_index(change):
    """The stored file with another index, written as the manual describes."""
    end = 24 + struct.unpack_from("<I", DATA, 12)[0]
    change(index := json.loads(DATA[24:end]))
    rest = (text := json.dumps(index).encode()) + DATA[end:-32]
    body = DATA[:12] + struct.pack("<IQ", len(text), 24 + len(rest) + 32) + rest
    return body + hashlib.sha256(body).digest()


def test_unknown_keys_are_ignored():
    data = with_index(
        lambda index: [part.update(later=1) for part in (index, *index["targets"], *index["types"])]
    )
    assert _saved.load(data) == _saved.load(DATA)


@settings(max_examples=200)
@given(st.randoms(), st.sampled_from([None, -1, 0, 3, 2**70, 1.5, "", "pointer", [], [[]], {}, True]))
def test_a_wrong_index_is_read_or_refused_but_raises_nothing_else(random, value):
    def change(node):
        key = random.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if node[key] and isinstance(node[key], dict | list) and random.randrange(8):
            change(node[key])
        else:
            node[key] = value

    try:
        assert isinstance(_saved.load(with_index(change)), Binary)
    except ValueError as error:
        assert "index is not valid" in str(error)


def test_a_short_table_cannot_describe_a_huge_type():
    def double(index):
        types = index["types"]
        for _ in range(40):
            fields = [[name, len(types) - 1, 0, [], None] for name in "ab"]
            types.append({**types[0], "kind": "struct", "size": 64, "fields": fields})

    with pytest.raises(ValueError, match="index is not valid"):
        _saved.load(with_index(double))


@pytest.mark.any_driver
def test_kernels_of_one_pickle_share_their_variables(stream, is_real, device):
    with dc.compile(SOURCE) as program:
        kernels = program["add"], program["get"]
    data = pickle.dumps(kernels, 2)
    assert set(re.findall(rb"c(dynacuda[\w.]*)\n", data)) == {b"dynacuda"}
    (add, get), out = pickle.loads(data), stream.zeros(1, "int32")
    assert (add._entry.module, add.signature) == (get._entry.module, kernels[0].signature)
    add(5, stream=stream, **ONE)
    get(out, 0, 0, **ONE)
    assert out.to_numpy()[0] == (5 + 10 * int(device.arch[3:])) * is_real


@pytest.mark.any_driver
def test_a_worker_process_launches_a_pickled_kernel(python, stream, is_real):
    data = pickle.dumps(dc.load_program(STORED)["draw<float>"])
    result = python(f"""
        import pickle, dynacuda as dc
        y = dc.Device(0).default_stream.to_device([3], "f4")
        pickle.loads({data!r})((2, 1, y, 0, (0, 0)), y, grid=1, block=1)
        print(y.to_numpy()[0])
    """)
    assert result.stdout.split() == [str(np.float32(7 if is_real else 3))], result.stderr


def test_a_copy_is_closed_by_itself():
    program = dc.load_program(STORED)
    kernel = program["draw<float>"]
    copied, same = copy.deepcopy((program, kernel))
    program.close()
    assert same is kernel is copied["draw<float>"] is copy.copy(kernel)
    with pytest.raises(dc.ClosedError):
        pickle.dumps(program)


def test_programs_and_kernels_describe_themselves():
    program = dc.compile(SOURCE, arch="sm_80")
    assert sorted(program) == sorted(program._ipython_key_completions_()) == ["add", "get"]
    assert [name in program for name in ("add", " add", "fill<int>", "other", 3)] == [
        True,
        True,
        *[False] * 3,
    ]
    assert re.fullmatch(r"<Program for sm_80: (add, get|get, add)>", repr(program))
    shown = str(inspect.signature(program["get"]))
    assert shown.startswith("(out: 'int *', in_: 'int', grid_: 'int', /, *, grid=None, block=None")
    assert "get(int *out, int in, int grid)" in pydoc.render_doc(program["get"])
    program.close()
    assert repr(program) == "<Program (closed)>"


def test_every_spelling_that_was_asked_for_is_saved():
    program = dc.compile("template <class T, int N = 2> __global__ void f(T *x) {}", arch="sm_80")
    assert program["f<int>"] is program["f<signed, 1 + 1>"]
    assert "f<int>" in repr(program)
    loaded = pickle.loads(pickle.dumps(program))
    assert loaded["f<int>"] is loaded["f<signed, 1 + 1>"]
