"""Tables and JSON on standard output, and everything else on standard error."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import typer


def strict(value: Any) -> Any:
    """Plain Python values, with None for NaN and infinity, which JSON cannot hold."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_json(document: Any) -> str:
    return json.dumps(strict(document), indent=2, allow_nan=False)


def print_json(document: Mapping[str, Any]) -> None:
    typer.echo(to_json(document))


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        typer.echo(f"Warning: {warning}", err=True)


def print_saved(paths: Iterable[Path | None]) -> None:
    if names := ", ".join(str(path) for path in paths if path):
        typer.echo(f"Saved {names}", err=True)


def print_table(columns: Mapping[str, tuple[str, str]], rows: Sequence[Mapping[str, Any]]) -> None:
    """`columns` gives a key its heading and format. A column that no row fills is left out.

    Nothing is wrapped or cut to the terminal's width, so that a number is always whole.
    """
    filled = []
    for key, (heading, spec) in columns.items():
        cells = [_cell(strict(row[key]), spec) for row in rows]
        if any(cells):
            width = max(map(len, [heading, *cells]))
            align = "<" if spec == "s" else ">"
            filled.append([f"{cell:{align}{width}}" for cell in [heading, *cells]])
    for line in zip(*filled, strict=True):
        typer.echo(("  " + "   ".join(line)).rstrip())


def _cell(value: Any, spec: str) -> str:
    if isinstance(value, list):
        between = "; " if value and isinstance(value[0], list) else ", "
        return between.join(filter(None, (_cell(item, spec) for item in value)))
    return "" if value is None else format(value, spec)
