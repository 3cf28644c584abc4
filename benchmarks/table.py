"""Results as Markdown."""

from typing import Any

Results = dict[str, Any]


def number_text(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _figure(figure: dict[str, float]) -> str:
    spread = (figure["high"] - figure["low"]) / 2 / figure["median"]
    return number_text(figure["median"]) + (f" ±{spread:.0%}" if figure["high"] > figure["low"] else "")


def _verdict(verdict: Results, row: Results) -> str:
    is_difference = row["kind"] == "difference"
    value = f"{verdict['value']:+.1f} {row['unit']}" if is_difference else f"{verdict['value']:.2f}x"
    return f"{value} {verdict['against']}"


def missed_targets(results: Results) -> list[str]:
    """For whoever tunes. The manual shows only the figures."""
    return [
        f"{_title(row)}: {_verdict(verdict, row)}, and the target is {verdict['target']:.3g}"
        for row in results["rows"]
        for verdict in row["verdicts"]
        if not verdict["is_met"]
    ]


def size_text(nbytes: int) -> str:
    power = (nbytes.bit_length() - 1) // 10
    return f"{nbytes >> 10 * power} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _title(row: Results) -> str:
    return row["title"] if row["nbytes"] is None else f"Worst {row['title']} size: {size_text(row['nbytes'])}"


def _line(row: Results) -> str:
    cells = {name: _figure(figure) for name, figure in row["figures"].items()}
    cells |= dict.fromkeys(row["errors"], "**failed**")
    ours = cells.pop("dynacuda")
    others = ", ".join(f"{name} {cell}" for name, cell in cells.items())
    verdicts = "; ".join(dict.fromkeys(_verdict(verdict, row) for verdict in row["verdicts"])) or "none"
    return f"| {_title(row)} | {row['unit']} | {ours} | {others} | {verdicts} |"


def _worst_of_sweep(rows: list[Results]) -> list[Results]:
    def ratio(row: Results) -> float:
        return row["verdicts"][0]["value"] if row["verdicts"] else 0

    sweep = sorted((row for row in rows if row["nbytes"] is not None), key=ratio, reverse=True)
    return list({row["title"]: row for row in sweep}.values())


def _math_lines(rows: list[Results]) -> list[str]:
    """The rows come in pairs: on Arrays, then on tensors."""

    def cell(row: Results) -> str:
        if not row["verdicts"]:
            return "**failed**"
        return f"{number_text(row['figures']['dynacuda']['median'])} µs, {row['verdicts'][0]['value']:.2f}x"

    lines = [
        f"| `{ours['title'].removesuffix(', on Arrays')}` | {cell(ours)} | {cell(theirs)} |"
        for ours, theirs in zip(rows[::2], rows[1::2], strict=False)
    ]
    return lines and [
        "",
        "| A small call, against PyTorch's | On Arrays | On tensors |",
        "|---|---|---|",
        *lines,
    ]


def markdown(results: Results) -> str:
    machine, rows = results["machine"], results["rows"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    host = f"{machine['cpu']}, {machine['cores']} cores"
    return "\n".join(
        [
            f"{machine['gpu']}, driver for CUDA {machine['driver']}; {host}.",
            f"Python {machine['python']}, {versions}.",
            "",
            "| Work | Unit | dynacuda | Others | Against the best |",
            "|---|---|---|---|---|",
            *(_line(row) for row in rows if row["nbytes"] is None and row["group"] != "math"),
            *map(_line, _worst_of_sweep(rows)),
            *_math_lines([row for row in rows if row["group"] == "math"]),
        ]
    )
