"""Makes the text of every generated file."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from dynacuda.sys._libraries import KNOWN_LIBRARIES

from . import derive, parse, sources, starts, stubs, table
from .headers import Source
from .libraries import LIBRARIES

OUTPUT = Path(__file__).parent.parent / "dynacuda" / "sys" / "_generated"


def generate(names: Iterable[str], local: Iterable[Source] = ()) -> Iterator[tuple[str, str]]:
    """Yields each file's name and text. A `local` source adds a release, or replaces the wheel's."""
    yield "__init__.py", table.BANNER + "\n"  # A zipped wheel has no folders to be a namespace package.
    yield "typed.pyi", stubs.render_entry(LIBRARIES)
    yield "starts.py", starts.render()
    found = {(s.library.name, s.release): s for s in [*sources.from_wheels(names), *local]}
    with ProcessPoolExecutor() as pool:
        parsed = {key: pool.submit(parse.parse, source) for key, source in found.items()}
        for name in dict.fromkeys(name for name, _ in found):
            releases = {release: parsed.pop((n, release)).result() for n, release in found if n == name}
            bases = {release: base for release, base in derive.BASES[name].items() if release not in releases}
            for release, base in bases.items():
                releases[release] = derive.derive(release, found[name, base], releases[base])
            yield f"{name}.tsv", table.render(releases, derived=bases)
            yield f"{name}.pyi", stubs.render(name, releases, KNOWN_LIBRARIES[name].statuses)
