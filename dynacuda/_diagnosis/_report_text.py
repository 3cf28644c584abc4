"""The doctor's report as text."""

from typing import Any


def report_lines(report: dict[str, Any]) -> list[str]:
    lines = [f"dynacuda {report['dynacuda']}, Python {report['python']}, {report['platform']}"]

    def section(title: str, entries: list[str], otherwise: str) -> None:
        # Paths and names come from outside, and must not be able to steer the terminal.
        shown = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in entry) for entry in entries)
        lines.extend(["", title, *([f"  {entry}" for entry in shown] or [f"  {otherwise}"])])

    gpus = [f"{g['index']}: {g['name']}, {g['arch']}, {g['memory'] / 2**30:.1f} GiB" for g in report["gpus"]]
    section("GPUs", gpus, "none")
    settings = [f"{key} = {s['value']} (from {s['source']})" for key, s in report["settings"].items()]
    section("Settings", settings, "all defaults")
    entries = []
    for name, library in report["libraries"].items():
        if library["path"]:
            entries.append(f"{name:<11}{library['version']:<6}{library['path']} ({library['why']})")
            if library["declarations"] != library["version"]:
                entries.append(f"{'':<17}used with the declarations of {library['declarations']}")
        else:
            entries.append(f"{name:<11}{'-':<6}{library['fix']}")
        for other in library["passed_over"]:
            release = f" ({other['version']})" if other["version"] else ""
            entries.append(f"{'':<17}passed over {other['path']}{release}: {other['reason']}")
    section("Libraries", entries, "")
    entries = []
    if nvcc := report["nvcc"]:
        entries = [
            f"{nvcc['version']:<6}{nvcc['path']} ({nvcc['why']})",
            f"with {nvcc['host_compiler'] or '-'}",
        ]
    section("nvcc", entries, 'none; only backend="nvcc" needs it')
    problems = [
        line
        for problem in report["problems"]
        for line in (
            f"{problem['severity']}: {problem['subject']}: {problem['message']}",
            f"  {problem['fix']}",
        )
    ]
    section("Problems", problems, "none")
    return lines
