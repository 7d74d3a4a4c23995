"""Prints rows as a Markdown table, each as soon as it is measured."""

from collections.abc import Iterable
from typing import Any


def show(rows: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """The rows, once all are printed."""
    shown: list[dict[str, Any]] = []
    for row in rows:
        if not shown:
            print(f"\n| {' | '.join(row)} |\n|{'---|' * len(row)}")
        print(f"| {' | '.join(map(_cell, row.values()))} |", flush=True)
        shown.append(row)
    return shown


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 999.5 else f"{value:.3g}"
    return "" if value is None else str(value)
