"""Settings from files and the environment."""

import os

import pytest

from dynacuda import config, configure
from dynacuda._errors import ConfigError
from dynacuda.sys._discovery import _opened
from dynacuda.sys._settings import _config


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("DYNACUDA_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(_config, "configured", {})
    monkeypatch.setattr(_config, "_files_read", {})
    monkeypatch.setattr(_config, "_variables_read", {})
    monkeypatch.setattr(_opened, "defaults", {})
    monkeypatch.chdir(tmp_path)
    return tmp_path.resolve()


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("12", "12"),
        ('"12"', "12"),
        ("12.4", "12.4"),
        ("12.0", "12.0"),
        ('"12.4.1"', "12.4.1"),
        ("12.4.1", "12.4.1"),
    ],
)
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", " # a note"])
def test_a_version_is_read_as_typed(folder, written, read, start, ending):
    (folder / "dynacuda.toml").write_bytes(start + f"cuda-version = {written}{ending}".encode())
    assert config().cuda_version == read


def test_an_unquoted_minor_keeps_its_last_zero(folder):
    (folder / "dynacuda.toml").write_text("[versions]\ncudnn = 9.10\nNCCL = 2.20")
    assert config().versions == {"cudnn": "9.10", "nccl": "2.20"}


@pytest.mark.parametrize(
    "text",
    [
        "[tool.dynacuda]\ncuda-version = 12",
        '[ tool . "dynacuda" ]\ncuda_version = 12',
        "[tool]\ndynacuda = { cuda-version = 12 }",
        "tool = { dynacuda.cuda-version = 12 }",
    ],
)
@pytest.mark.parametrize("name", ["pyproject.toml", "dynacuda.toml"])
def test_the_tool_table_is_found_however_it_is_spelled(folder, name, text):
    (folder / name).write_text(text)
    assert config().cuda_version == "12"


def test_the_nearest_file_with_settings_is_the_only_one_read(folder, monkeypatch):
    (folder / "a/b").mkdir(parents=True)
    (folder / "dynacuda.toml").write_text('cuda-version = 11\nfallback = "latest"')
    (folder / "a/pyproject.toml").write_text("[tool.dynacuda]\ncuda-version = 12")
    (folder / "a/b/pyproject.toml").write_text("[tool.other]\nnot even TOML")
    monkeypatch.chdir(folder / "a/b")
    found = config()
    assert (found.cuda_version, found.fallback, found.file) == (
        "12",
        "none",
        str(folder / "a/pyproject.toml"),
    )


def test_each_setting_says_where_it_came_from(folder, monkeypatch):
    (folder / "dynacuda.toml").write_text("cuda-version = 11\n[versions]\ncudnn = 9\nnccl = 2")
    monkeypatch.setenv("DYNACUDA_NCCL_VERSION", "2.27")
    monkeypatch.setenv("DYNACUDA_CUDA_ROOT", "")
    configure(cache_dir="cache")
    configure(cuda_version=12)
    assert config().cache_dir == str(folder / "cache")
    assert config().sources == {
        "cuda_version": "cuda_version in configure()",
        "cache_dir": "cache_dir in configure()",
        "versions.cudnn": f"versions.cudnn in {folder / 'dynacuda.toml'}",
        "versions.nccl": "DYNACUDA_NCCL_VERSION",
    }


@pytest.mark.parametrize("line", ['root = "here"', 'cache-dir = "here"', 'paths.nvrtc = "here"'])
def test_only_a_named_file_may_set_a_path_and_it_starts_at_the_file(folder, monkeypatch, line):
    (folder / "dynacuda.toml").write_text(line)
    with pytest.raises(ConfigError, match="merely found"):
        config()
    monkeypatch.setenv("DYNACUDA_CONFIG", str(folder / "dynacuda.toml"))
    monkeypatch.chdir(folder.parent)
    found = config()
    assert (found.root or found.cache_dir or found.paths["nvrtc"]) == str(folder / "here")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"cuda-verison = 12", ["'cuda-verison'", "'cuda-version'"]),
        (b"cudnn = 9", ["'versions.cudnn'"]),
        (b"[dynacuda]\ncuda-version = 12", ["'dynacuda'", "header"]),
        (b"[versions]\ncudn = 9", ["versions.cudn", "'cudnn'"]),
        (b"[versions]\ncudnn = 9\nfallback = 'none'", ["versions.fallback", "above"]),
        (b"cuda-version = 12.12", ["cuda-version", "nearest is 12.9"]),
        (b"cuda-version = [12]", ["cuda-version", "not a version"]),
        (b"cuda-version = 12\ncuda_version = 13", ["twice"]),
        (b"versions = 12", ["versions", "library names"]),
        (b"fallback = 'newest'", ["fallback", '"latest"']),
        (b"cuda-version = 12\nfallback = latest\n", ["not valid TOML", "line 2", "fallback = latest"]),
        (b"cuda-version = " + b"[" * 5000, ["not valid TOML"]),
        (b"a" + b".a" * 400_000 + b" = 1", ["dotted parts"]),
        ("cuda-version = 12".encode("utf-16"), ["UTF-8"]),
        (b"#" * 1_000_001, ["1 MB"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_named_with_the_key_and_the_nearest_choice(folder, content, words):
    (folder / "dynacuda.toml").write_bytes(content)
    with pytest.raises(ConfigError) as caught:
        config()
    assert all(word in str(caught.value) for word in [str(folder / "dynacuda.toml"), *words]), caught.value


@pytest.mark.parametrize("name", ["DYNACUDA_CUDA_VERSION", "DYNACUDA_FALLBACK", "DYNACUDA_CONFIG"])
def test_a_bad_variable_is_named(monkeypatch, name):
    monkeypatch.setenv(name, "nonsense")
    with pytest.raises(ConfigError, match=name):
        config()


def test_a_bad_argument_changes_nothing():
    with pytest.raises(ConfigError, match=r"paths.nvrtc in configure\(\)"):
        configure(cuda_version=12, paths={"nvrtc": 3})
    assert config().sources == {}


def test_a_file_that_was_read_holds_until_another_is_named(folder, monkeypatch):
    (folder / "other").mkdir()
    (folder / "other/dynacuda.toml").write_text("cuda-version = 11")
    (folder / "dynacuda.toml").write_text("cuda-version = 12")
    assert config().cuda_version == "12"
    (folder / "dynacuda.toml").unlink()
    monkeypatch.chdir(folder / "other")
    assert (config().cuda_version, config().file) == ("12", str(folder / "dynacuda.toml"))
    monkeypatch.setenv("DYNACUDA_CONFIG", "dynacuda.toml")
    assert config().cuda_version == "11"
    monkeypatch.chdir(folder)
    assert config().cuda_version == "11"


def test_a_file_that_was_refused_can_be_corrected(folder):
    (folder / "dynacuda.toml").write_text("cuda-version = twelve")
    with pytest.raises(ConfigError):
        config()
    (folder / "dynacuda.toml").write_text("cuda-version = 12")
    assert config().cuda_version == "12"


def test_a_relative_path_in_a_variable_stays_where_it_first_led(folder, monkeypatch):
    monkeypatch.setenv("DYNACUDA_CUDA_ROOT", "cuda")
    assert config().root == str(folder / "cuda")
    monkeypatch.chdir(folder.parent)
    assert config().root == str(folder / "cuda")


def test_a_tilde_with_no_home_is_refused(monkeypatch):
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)  # As it does when it finds no home.
    with pytest.raises(ConfigError, match="no home folder"):
        configure(cache_dir="~/kernels")
