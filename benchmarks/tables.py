"""A run, or the difference between two, as Markdown."""

import re
from collections.abc import Sequence
from typing import Any

from benchmarks.floors import worst_ratios
from benchmarks.record import PEERS, Record
from benchmarks.sections import TITLES
from benchmarks.tasks import Row

_COMPARED = (
    "µs",
    "RMSE",
    "times the fastest",
    "times the cost",
    "first call, s",
    "seconds",
    "peak MB",
    "ratio",
    "trials a second",
    "share agreeing",
    "failures",
    "measured",
    "rmse",
)


def report(record: Record) -> str:
    """The conditions, every section's table, and the summary."""
    sections = record["sections"]
    tables = [f"## {TITLES[x]}\n\n{table(sections[x])}" for x in TITLES if sections.get(x)]
    return "\n\n".join(["# Benchmark", conditions(record), *tables, summary(record)]) + "\n"


def conditions(record: Record) -> str:
    """The machine and the versions, and what they mean for the figures."""
    known = record["machine"] | {name: x for name, x in record["versions"].items() if x}
    lines = [", ".join(f"{key}: {x}" for key, x in known.items()) + f", seed: {record['seed']}."]
    if missing := [name for name in PEERS if not record["versions"].get(name)]:
        lines.append(f"Not installed: {', '.join(missing)}. In their races we are timed alone.")
    if record["quick"]:
        lines.append("A quick run: its few trials cannot judge a target of speed or accuracy.")
    return "\n".join(lines)


def summary(record: Record) -> str:
    """What missed its target or failed, and then the three worst ratios."""
    sections = record["sections"]
    rows = [(f"{x}: {_cell(row['name'])}", row) for x in TITLES for row in sections.get(x, [])]
    verdicts = [row["holds"] for _, row in rows if row.get("holds") is not None]
    lines = [f"{len(rows)} rows. Of the {len(verdicts)} that are judged, {sum(verdicts)} hold.", ""]
    lines += [f"- Missed, {name}" for name, row in rows if row.get("holds") is False]
    lines += [f"- Failed, {name}. {_cell(row['failed'])}" for name, row in rows if "failed" in row]
    parts = ["## Summary", "\n".join(lines).strip()]
    if worst := worst_ratios(sections.get("speed", []), sections.get("rates", [])):
        parts += ["## The worst ratios, and their floors", table(worst)]
    return "\n\n".join(parts)


def comparison(before: Record, after: Record) -> str:
    """Each figure that both runs have, before and after, with the second over the first."""
    parts = ["# Comparison", f"Before. {conditions(before)}", f"After. {conditions(after)}"]
    for section, title in TITLES.items():
        old, new = ({x["name"]: x for x in r["sections"].get(section, [])} for r in (before, after))
        if rows := [_changes(name, old.get(name), new.get(name)) for name in old | new]:
            parts += [f"## {title}", table(rows)]
    return "\n\n".join(parts)


def line(row: Row) -> str:
    """One row, for following a run."""
    cells = (f"{key} {_cell(row[key])}" for key in _columns([row]) if key != "name")
    return f"{row['name']}: {'; '.join(cells)}"


def table(rows: Sequence[Row]) -> str:
    columns = _columns(rows)
    body = [columns, *([_cell(row.get(key)) for key in columns] for row in rows)]
    lines = [f"| {' | '.join(cells)} |" for cells in body]
    return "\n".join([lines[0], "|" + "---|" * len(columns), *lines[1:]])


def _columns(rows: Sequence[Row]) -> list[str]:
    """Those that hold something, in the order of the fullest row."""
    keys = dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row)
    return [key for key in keys if any(not isinstance(x.get(key), dict | None) for x in rows)]


def _changes(name: str, old: Row | None, new: Row | None) -> Row:
    if old is None or new is None:
        return {"name": name, "note": "only after" if old is None else "only before"}
    row = {"name": name}
    for key in _COMPARED:
        if isinstance(old.get(key), int | float) and isinstance(new.get(key), int | float):
            ratio = f" ({new[key] / old[key]:.2f}×)" if old[key] else ""
            row[key] = f"{_cell(old[key])} → {_cell(new[key])}{ratio}"
    states = ["failed" if "failed" in x else _cell(x.get("holds")) for x in (old, new)]
    if any(states):
        row["holds"] = " → ".join(dict.fromkeys(state or "not judged" for state in states))
    return row


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "**no**"
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 999.5 else f"{value:.3g}"
    return "" if value is None else re.sub(r"\s+", " ", str(value)).replace("|", r"\|")
