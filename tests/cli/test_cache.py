"""`dynacuda cache`."""

import pytest

from dynacuda._cli import main
from dynacuda.safe._compiler import _cache, build


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(_cache, "directory", lambda: str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_cache_that_does_not_exist_is_shown_empty_and_not_made(folder, capsys):
    assert main(["cache"]) == main(["cache", "clear"]) == 0
    assert f"Folder: {folder}\nHolds:  0 entries" in capsys.readouterr().out
    assert not folder.exists()


def test_clearing_removes_the_entries_and_nothing_else(folder, capsys):
    for arch in ("compute_80", "compute_86"):
        build("__global__ void k() {}", arch=arch)
    foreign = [folder / "notes.txt", next(folder.iterdir()) / "notes.txt"]
    for path in foreign:
        path.write_text("mine")
    main(["cache"])
    assert "2 entries" in capsys.readouterr().out
    assert main(["cache", "clear"]) == 0
    assert "Removed 2 entries" in capsys.readouterr().out
    assert {path for path in folder.rglob("*") if path.is_file()} == set(foreign)


def test_the_folder_follows_the_setting_and_else_the_users_cache_folder(python, tmp_path):
    code = "from dynacuda._cli import main; main(['cache'])"
    assert f"Folder: {tmp_path}\n" in python(code, env={"DYNACUDA_CACHE_DIR": tmp_path}).stdout
    defaults = {"DYNACUDA_CACHE_DIR": None, "XDG_CACHE_HOME": tmp_path, "LOCALAPPDATA": tmp_path}
    assert f"Folder: {tmp_path / 'dynacuda'}\n" in python(code, env=defaults).stdout
