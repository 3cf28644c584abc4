"""Putting a run's JSON, its table and its charts into the docs."""

import json
from pathlib import Path

from benchmarks import chart, table

_START, _END = "<!-- results -->\n", "<!-- end of results -->\n"


def publish(source: Path, docs: Path) -> None:
    text = source.read_text(encoding="utf-8")
    results, page = json.loads(text), docs / "performance.md"
    before, rest = page.read_text(encoding="utf-8").split(_START)
    _, after = rest.split(_END)
    chart.draw(results, docs / "performance.svg")
    (docs / "performance.json").write_text(text, encoding="utf-8")
    page.write_text(f"{before}{_START}{table.markdown(results)}\n{_END}{after}", encoding="utf-8")
