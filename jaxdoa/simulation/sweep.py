"""Dotted keys, such as `errors.phase_std` or `sources.angles[1]`, into nested settings."""

import re
from typing import Any

from jaxdoa.core.errors import InputError

_KEY = re.compile(r"[^./\[\]]+(\.[^./\[\]]+)*(\[\d+\])?")


def flatten(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads a dotted key as nested tables. This puts the dots back."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        name = f"{prefix}{key}"
        flat |= flatten(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def replaced(table: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A copy of `table` with each dotted key set."""
    for key, value in changes.items():
        if not _KEY.fullmatch(key):
            raise InputError(f"{key!r} is not a key such as errors.phase_std or sources.angles[1].")
        table = _with(table, re.split(r"\.|(?=\[)", key), value, key)
    return table


def _with(within: Any, path: list[str], value: Any, key: str) -> Any:
    if not path:
        return value
    step, *rest = path
    if step.startswith("["):
        index = int(step[1:-1])
        if not isinstance(within, list) or index >= len(within):
            raise InputError(f"Cannot set {key}: there is no item {index} in {within!r}.")
        return [*within[:index], value, *within[index + 1 :]]
    if not isinstance(within, dict | None):
        raise InputError(f"Cannot set {key}: {step} would lie in {within!r}, which is no table.")
    within = within or {}
    return within | {step: _with(within.get(step), rest, value, key)}
