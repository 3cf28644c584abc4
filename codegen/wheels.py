"""Fetches headers from NVIDIA's wheels by range requests, checks their hashes and caches them."""

import functools
import hashlib
import html
import os
import re
import sys
import tempfile
import tomllib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

import requests
from remotezip import RemoteZip, RemoteZipError

from .errors import GeneratorError

RELEASES = Path(__file__).with_name("releases.toml")
LOCK = Path(__file__).with_name("wheels.lock")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dynacuda-codegen"


class Pin(NamedTuple):
    """A line of the lock file. Range requests never see a whole wheel, so headers have their own hash."""

    requirement: str
    wheel: str
    wheel_sha256: str
    headers_sha256: str


_fetched: dict[str, Pin] = {}


def read_releases() -> dict[str, dict[str, dict[str, str]]]:
    """Product -> release -> component -> `package==version`."""
    return tomllib.loads(RELEASES.read_text(encoding="utf-8"))


def read_lock() -> dict[str, Pin]:
    lines = LOCK.read_text(encoding="utf-8").splitlines()
    return {pin.requirement: pin for pin in (Pin(*line.split()) for line in lines if line[:1] != "#")}


def update_lock() -> None:
    """Pins the wheels that were fetched for the first time, and drops those that no release names."""
    named = {
        pin
        for product in read_releases().values()
        for release in product.values()
        for pin in release.values()
    }
    lines = sorted(" ".join(pin) for pin in (read_lock() | _fetched).values() if pin.requirement in named)
    banner = "# Written by `python -m codegen`: requirement, wheel, its SHA-256, SHA-256 of its headers."
    LOCK.write_text("\n".join([banner, *lines]) + "\n", encoding="utf-8", newline="\n")


def folder(requirement: str) -> Path:
    """Where a wheel's `include` folder is kept."""
    return CACHE / "headers" / requirement.replace("==", "-")


def fetch(requirements: Iterable[str]) -> None:
    """Fills the cache, and checks it against the lock file."""
    lock = read_lock()
    wanted = sorted(set(requirements) - set(_fetched))
    with ThreadPoolExecutor(8) as pool:
        for count, (pin, is_new) in enumerate(pool.map(lambda r: _fetch(r, lock.get(r)), wanted), 1):
            _fetched[pin.requirement] = pin
            if is_new:
                print(f"[{count}/{len(wanted)}] fetched the headers of {pin.requirement}", file=sys.stderr)


def locate(requirement: str, pin: Pin | None) -> tuple[str, str, str]:
    """The name, URL and SHA-256 of a requirement's Linux x86-64 wheel, on pip's index."""
    package, version = requirement.split("==")
    for name, (url, sha256) in _listing(package).items():
        if name == pin.wheel if pin else re.search(rf"-{re.escape(version)}-.*linux.*x86_64\.whl$", name):
            if pin and sha256 != pin.wheel_sha256:
                raise GeneratorError(f"The index gives {name} the hash {sha256}, not {pin.wheel_sha256}.")
            return name, url, sha256
    raise GeneratorError(f"The index has no Linux x86-64 wheel for {requirement}. Check {RELEASES.name}.")


def digest(root: Path) -> str:
    total = hashlib.sha256()
    for name in sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()):
        total.update(name.encode() + b"\0" + hashlib.sha256((root / name).read_bytes()).digest())
    return total.hexdigest()


def _fetch(requirement: str, pin: Pin | None) -> tuple[Pin, bool]:
    target = folder(requirement)
    if pin and target.is_dir():
        if digest(target) != pin.headers_sha256:
            raise GeneratorError(f"{target} differs from {LOCK.name}. Delete it and run again.")
        return pin, False
    name, url, sha256 = locate(requirement, pin)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as temporary:
        staged = Path(temporary, "include")
        _extract_headers(url, staged)
        found_pin = Pin(requirement, name, sha256, digest(staged))
        if pin and found_pin != pin:
            raise GeneratorError(f"The headers in {name} differ from {LOCK.name}.")
        if not target.is_dir():  # another process may have been quicker
            staged.rename(target)
    return found_pin, True


def _extract_headers(url: str, target: Path) -> None:
    target.mkdir()
    try:
        # Each header is a request of its own, and a new TLS connection for each would take most of the time.
        with requests.Session() as session, RemoteZip(url, session=session, timeout=180) as wheel:
            for member in wheel.infolist():
                _, found, member.filename = member.filename.partition("/include/")
                if found and member.filename.endswith((".h", ".hpp")):
                    wheel.extract(member, target)
    except RemoteZipError as error:
        raise GeneratorError(f"Cannot read {url} by range requests: {error}") from error


@functools.cache
def _listing(package: str) -> dict[str, tuple[str, str]]:
    page = requests.get(f"{_index().rstrip('/')}/{package}/", timeout=180)
    if not page.ok:
        raise GeneratorError(f"The index answered {page.status_code} for {package}. Check {RELEASES.name}.")
    links = re.findall(r'href="([^"#]+)#sha256=(\w+)"', page.text)
    return {url.rpartition("/")[2]: (urljoin(page.url, html.unescape(url)), sha) for url, sha in links}


@functools.cache
def _index() -> str:
    # `pip config` shows only what is set; pip's option parser also knows the default.
    from pip._internal.commands import create_command

    return str(create_command("download").parse_args([])[0].index_url)
