"""Stand-ins for any of NVIDIA's math libraries on the test driver, made from the declarations.

They compute nothing. They count the objects that are made and destroyed, and tell the test driver which
arrays each call uses on which stream, so that it finds races and uses after a free. docs/testing.md has more.
"""

import ctypes
import functools
import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from ctypes import c_char, c_int, c_uint64
from pathlib import Path

import pytest

import dynacuda as dc
from dynacuda.sys._declared._declarations import declarations, versions

SLOTS, ARGUMENTS, LOG = 512, 24, 4096
_SETS_UP = re.compile(r"Create|Destroy|Set[A-Z]|Get[A-Z]|Size|Plan|Init|Finalize")
_ANSWERS = re.compile(r"Size|Heuristic|Plan")

RULES = {}
"""By function name: the letters of `library.c` and whether it queues work, where the guess would be wrong."""

_slots = {}
_replaced = {}


class _Function(ctypes.Structure):
    _fields_ = (
        *(("name", c_char * 96), ("rules", c_char * (ARGUMENTS + 1))),
        *((name, c_int) for name in ("queues_work", "status", "failures")),
    )


def is_test_driver():
    return hasattr(dc.sys.driver._file.dll, "fake_access")


def install(*names, release=None):
    """Makes these default libraries stand-ins until `restore`. With a real driver it does nothing."""
    for name in names if is_test_driver() else ():
        library = getattr(dc.sys, name)
        if library in _replaced and release is None:
            continue
        _replaced.setdefault(library, dict(vars(library)))
        version = dc.sys.Version.parse(release) if release else versions(name)[-1]
        api = declarations(name, version)
        vars(library).clear()
        library.__init__(_replaced[library]["_facts"])
        library.path, library.version, library.declarations = f"<{name} stand-in>", version, api
        library.has = functools.partial(_has, library)
        library.address = functools.partial(_address, library)
        _dll()


def restore():
    """Puts the real libraries back, and fails if a stand-in was misused."""
    if not _replaced:
        return
    while _replaced:
        library, state = _replaced.popitem()
        vars(library).clear()
        vars(library).update(state)
    for function in _array("functions", _Function, SLOTS)[: len(_slots)]:
        function.failures = 0
    mistake = _array("mistake", c_char, 256)
    text, mistake.value = mistake.value.decode(), b""
    assert not text, text


def live():
    """How many objects exist, by the function that made them."""
    return +Counter(dict(zip(_slots, _array("live", c_int, SLOTS), strict=False))) if _slots else Counter()


def calls():
    """The latest calls since `clear_calls`, each as its name and its integer and pointer arguments."""
    names, log, count = list(_slots), _array("calls", c_uint64 * (1 + ARGUMENTS), LOG), _logged().value
    functions = _array("functions", _Function, SLOTS)
    entries = [log[index % LOG] for index in range(max(count - LOG, 0), count)]
    return [(names[entry[0]], entry[1 : 1 + len(functions[entry[0]].rules)]) for entry in entries]


def called():
    """Only their names."""
    return [name for name, _ in calls()]


def clear_calls():
    _logged().value = 0


def fail(library, name, status, times=1):
    """Makes the next calls of a function return `status`, which is a constant's name, and do nothing."""
    library.address(name)
    function = _array("functions", _Function, SLOTS)[_slots[name]]
    function.status, function.failures = getattr(library, status), times


@functools.cache
def _dll():
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler named cc")
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "library.so")
        source = Path(__file__).with_name("library.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-pthread", "-Wall", source, "-o", path], check=True)
        dll = ctypes.CDLL(path)
    for name in ("fake_access", "fake_in_arena", "fake_context_depth", "fake_capture_mode"):
        ctypes.c_void_p.in_dll(dll, name).value = _address_of(dc.sys.driver._file.dll[name])
    return dll


def _address_of(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def _array(name, item, length):
    return (item * length).in_dll(_dll(), name)


def _logged():
    return c_int.in_dll(_dll(), "logged")


def _has(library, name):
    # A stand-in has no words for a status.
    return name in library.declarations.functions and name != library._facts.text


def _address(library, name):
    if name not in _slots:
        declared = library._function(name)
        rules, queues_work = RULES.get(name) or (_guess(declared), not _SETS_UP.search(name))
        _array("functions", _Function, SLOTS)[len(_slots)] = name.encode(), rules.encode(), queues_work, 0, 0
        _slots[name] = len(_slots)
    return _address_of(_dll()[f"slot_{_slots[name]:03o}"])


def _guess(function):
    rules = ""
    for parameter, ctype in zip(function.parameters, function._ctype.args, strict=True):
        if ctype.cname in ("float", "double"):  # They travel in registers of their own.
            continue
        if parameter.type == "cudaStream_t":
            rules += "S"
        elif ctype.cname == "uintptr_t":
            rules += "D" if "Destroy" in function.name else "H"
        elif ctype.cname == "uintptr_t *" and "Create" in function.name:
            rules += "N"
        elif "SetAttribute" in function.name:
            rules += "P" if ctype.kind == "pointer" else "." if "K" in rules else "K"
        elif ctype.kind != "pointer":
            rules += "."
        elif parameter.type.startswith("const") or re.search(r"Create|Set[A-Z]", function.name):
            rules += "r"  # What a descriptor is told of may be read or written, and its type does not say.
        else:
            is_answer = _ANSWERS.search(function.name)
            rules += {"int *": "i", "size_t *": "z"}.get(parameter.type, "w") if is_answer else "w"
    return rules
