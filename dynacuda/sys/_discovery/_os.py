"""The operating system's loader: open a library, and see what is open already."""

from __future__ import annotations

import _ctypes
import ctypes
import os
import sys

from ..._signals import unless_interrupt

# Decides file names and folders. Tests change it to search another system's folder tree.
SYSTEM = "windows" if sys.platform == "win32" else "linux"


def address(dll: ctypes.CDLL, symbol: str) -> int:
    """The symbol's address, or 0 if the library does not export it."""
    try:
        return ctypes.c_void_p.from_buffer(dll[symbol]).value or 0
    except unless_interrupt(AttributeError):
        return 0


def same_file(first: str, second: str) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)


def _open(path: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(path)
    except unless_interrupt(OSError) as error:
        # PyInstaller wraps the loader's error in one that blames the freezing, whatever the cause.
        raise error.__cause__ or error from None


if sys.platform == "win32":
    _kernel = ctypes.WinDLL("kernel32")
    _kernel.GetModuleHandleW.restype = ctypes.c_void_p

    def open_file(path: str) -> ctypes.CDLL:
        if os.path.isabs(path):
            # NVIDIA's libraries open others beside them by name, long after they were loaded.
            os.add_dll_directory(os.path.dirname(path))
        return _open(path)

    def close(dll: ctypes.CDLL) -> None:
        _ctypes.FreeLibrary(dll._handle)

    def _path_of(handle: int | None) -> str:
        text = ctypes.create_unicode_buffer(32768)
        if handle:
            _kernel.GetModuleFileNameW(ctypes.c_void_p(handle), text, len(text))
        return text.value

    def path_of(dll: ctypes.CDLL) -> str:
        return _path_of(dll._handle)

    def path_bound_to(name: str) -> str:
        return _path_of(_kernel.GetModuleHandleW(name))

    def loaded_files(words: list[str]) -> list[str]:
        modules, size = (ctypes.c_void_p * 4096)(), ctypes.c_ulong()
        _kernel.K32EnumProcessModules(
            ctypes.c_void_p(-1), modules, ctypes.sizeof(modules), ctypes.byref(size)
        )
        return [
            path
            for path in map(_path_of, filter(None, modules))
            if any(word.lower() in path.lower() for word in words)
        ]

    def adopt(handle: int) -> ctypes.CDLL | None:
        path = _path_of(handle)
        return ctypes.CDLL(path) if path else None

else:

    def open_file(path: str) -> ctypes.CDLL:
        """Open an absolute path, or a bare name wherever the loader finds it. Raises `OSError`."""
        if os.path.isabs(path):
            _refuse_if_cut_short(path)
        return _open(path)

    def _refuse_if_cut_short(path: str) -> None:
        # dlopen kills the process with SIGBUS on the remains of an interrupted download.
        with open(path, "rb") as file:
            header = file.read(64)
        section_table = int.from_bytes(header[40:48], "little")
        if header.startswith(b"\x7fELF\x02") and section_table > os.path.getsize(path):
            raise OSError("the file is cut short; install it again")

    def close(dll: ctypes.CDLL) -> None:
        _ctypes.dlclose(dll._handle)

    def path_of(dll: ctypes.CDLL) -> str:
        link_map = ctypes.POINTER(ctypes.c_char_p)()  # Its second word is the file's name.
        rtld_di_linkmap = 2
        ctypes.CDLL(None).dlinfo(ctypes.c_void_p(dll._handle), rtld_di_linkmap, ctypes.byref(link_map))
        return os.path.abspath(os.fsdecode(link_map[1]) or sys.executable)

    def _if_open(name: str | None) -> ctypes.CDLL | None:
        try:
            return ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
        except unless_interrupt(OSError):
            return None

    def path_bound_to(name: str) -> str:
        """The open file that a soname or a path stands for in this process, or ""."""
        dll = _if_open(name)
        if dll is None:
            return ""
        path = path_of(dll)
        close(dll)
        return path

    def loaded_files(words: list[str]) -> list[str]:
        """The files mapped into this process whose path holds one of the words."""
        try:
            with open("/proc/self/maps", "rb") as file:
                lines = os.fsdecode(file.read()).split("\n")
        except unless_interrupt(OSError):
            return []
        return list(
            {
                line[line.index("/") :]: None
                for word in words
                for line in lines
                if word in line and "/" in line
            }
        )

    def adopt(handle: int) -> ctypes.CDLL | None:
        """A reference of our own to the library that has this handle. dlsym would crash on a wrong one."""
        for path in (None, *loaded_files([".so"])):
            dll = _if_open(path)
            if dll is not None:
                if dll._handle == handle:
                    return dll
                close(dll)
        return None
