"""A recording as a table, and as a trace in Chrome's JSON format, which Perfetto reads."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from ._activity import Activity

_NAME_WIDTH = 80


def summary(activities: Sequence[Activity], lost: int) -> str:
    groups: dict[tuple[str, str], list[Activity]] = {}
    for item in activities:
        if item.kind != "mark":
            groups.setdefault((item.kind, item.name), []).append(item)
    totals = {key: sum(item.duration_ns for item in items) for key, items in groups.items()}
    on_gpu = sum(total for (kind, _), total in totals.items() if kind != "range")
    rows = [("GPU %", "Total ms", "Calls", "Mean us", "GB/s", "Name")]
    for kind, name in sorted(groups, key=lambda key: (key[0] == "range", -totals[key])):
        items, total = groups[kind, name], totals[kind, name]
        nbytes = sum(item.nbytes for item in items)
        share = "host" if kind == "range" else f"{100 * total / (on_gpu or 1):.1f}"
        speed = f"{nbytes / total:.1f}" if nbytes and total else ""
        times = f"{total / 1e6:.3f}", str(len(items)), f"{total / len(items) / 1e3:.1f}"
        rows.append((share, *times, speed, _one_line(name)))
    widths = [max(len(row[column]) for row in rows) for column in range(5)]
    lines = ["  ".join([*map(str.rjust, row, widths), row[-1]]) for row in rows] if groups else []
    if all(item.device is None for item in activities):
        lines.append("No GPU work was recorded.")
    if lost:
        lines.append(f"{lost:,} records were lost or unfinished, and are not counted.")
    return "\n".join(lines)


def _one_line(name: str) -> str:
    """Control characters would break the table, or command the terminal."""
    text = "".join(
        letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name[: _NAME_WIDTH + 1]
    )
    return text if len(text) <= _NAME_WIDTH else text[: _NAME_WIDTH - 3] + "..."


def write_trace(activities: Sequence[Activity], file: TextIO) -> None:
    file.write('{"displayTimeUnit": "ns", "traceEvents": [')
    for index, event in enumerate(_events(activities)):
        file.write(f"{',' if index else ''}\n{json.dumps(event)}")
    file.write("\n]}\n")


def _events(activities: Sequence[Activity]) -> Iterator[dict[str, Any]]:
    # Perfetto drops an event that partly overlaps another on its track, as the branches of a graph and
    # interleaved coroutines do. So a stream or thread gets as many lanes as it needs.
    lanes: dict[tuple[int | None, int], list[tuple[int, list[int]]]] = {}
    devices: set[int | None] = set()
    last_id = 1000
    for item in activities:
        pid = 1 if item.device is None else 2 + item.device
        if item.device not in devices:
            devices.add(item.device)
            yield _label("process_name", pid, 0, "Host" if item.device is None else f"GPU {item.device}")
        own = lanes.setdefault((item.device, item.track), [])
        tid = next((tid for tid, ends in own if _fits(ends, item)), None)
        if tid is None:
            tid = last_id = last_id + 1
            own.append((tid, [item.start_ns + item.duration_ns]))
            yield _label(
                "thread_name", pid, tid, f"{'Thread' if item.device is None else 'Stream'} {item.track}"
            )
        shape = {"ph": "i", "s": "t"} if item.kind == "mark" else {"ph": "X", "dur": item.duration_ns / 1e3}
        details = {"bytes": item.nbytes, "grid": item.grid, "block": item.block}
        yield {
            "name": item.name.encode(errors="backslashreplace").decode(),
            "cat": item.kind,
            "pid": pid,
            "tid": tid,
            "ts": item.start_ns / 1e3,
            **shape,
            "args": {key: value for key, value in details.items() if value},
        }


def _fits(ends: list[int], item: Activity) -> bool:
    """Add `item` to a lane whose open events end at `ends`, if it follows them or is a nested range."""
    while ends and ends[-1] <= item.start_ns:
        ends.pop()
    end = item.start_ns + item.duration_ns
    if ends and (item.device is not None or end > ends[-1]):
        return False
    ends.append(end)
    return True


def _label(what: str, pid: int, tid: int, name: str) -> dict[str, Any]:
    return {"name": what, "ph": "M", "pid": pid, "tid": tid, "args": {"name": name}}
