"""Results as Markdown."""

from typing import Any

Results = dict[str, Any]


def number_text(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _figure(figure: dict[str, float]) -> str:
    spread = (figure["high"] - figure["low"]) / 2 / figure["median"]
    return number_text(figure["median"]) + (f" ±{spread:.0%}" if figure["high"] > figure["low"] else "")


def _verdict(verdict: Results, row: Results) -> str:
    if row["kind"] == "difference":
        value, target = f"{verdict['value']:+.1f} {row['unit']}", f"≤ +{verdict['target']:g}"
    else:
        value, target = (
            f"{verdict['value']:.2f}x",
            f"{'≥' if row['kind'] == 'rate' else '≤'} {verdict['target']:.3g}",
        )
    return f"{value} {verdict['against']} ({target}: {'met' if verdict['is_met'] else '**missed**'})"


def size_text(nbytes: int) -> str:
    power = (nbytes.bit_length() - 1) // 10
    return f"{nbytes >> 10 * power} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _line(row: Results) -> str:
    cells = {name: _figure(figure) for name, figure in row["figures"].items()}
    cells |= dict.fromkeys(row["errors"], "**failed**")
    title = (
        row["title"] if row["nbytes"] is None else f"Worst {row['title']} size: {size_text(row['nbytes'])}"
    )
    ours = cells.pop("dynacuda")
    others = ", ".join(f"{name} {cell}" for name, cell in cells.items())
    verdicts = "; ".join(_verdict(verdict, row) for verdict in row["verdicts"]) or "none"
    return f"| {title} | {row['unit']} | {ours} | {others} | {verdicts} |"


def _worst_of_sweep(rows: list[Results]) -> list[Results]:
    def ratio(row: Results) -> float:
        return row["verdicts"][0]["value"] if row["verdicts"] else 0

    sweep = sorted((row for row in rows if row["nbytes"] is not None), key=ratio, reverse=True)
    return list({row["title"]: row for row in sweep}.values())


def markdown(results: Results) -> str:
    machine, rows = results["machine"], results["rows"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    host = f"{machine['cpu']}, {machine['cores']} cores"
    return "\n".join(
        [
            f"{machine['gpu']}, driver for CUDA {machine['driver']}; {host}.",
            f"Python {machine['python']}, {versions}.",
            "",
            "| Work | Unit | dynacuda | Others | Against the best (target) |",
            "|---|---|---|---|---|",
            *(_line(row) for row in rows if row["nbytes"] is None),
            *map(_line, _worst_of_sweep(rows)),
        ]
    )
