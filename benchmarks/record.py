"""A run's JSON file: the machine, the versions, and each section's rows."""

import json
import math
import os
import platform
import re
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.tasks import ROOT, Placed, Row
from jaxdoa import InputError, __version__
from jaxdoa.core.files import replacing

Record = dict[str, Any]

FORMAT_VERSION = 1
PEERS = ("doa-py", "pyroomacoustics", "obspy")
_CONDITIONS = ("machine", "versions", "seed", "quick")
_FLAGS = ("XLA_FLAGS", "JAX_DISABLE_MOST_OPTIMIZATIONS", "JAX_ENABLE_X64", "JAX_NUM_CPU_DEVICES")


def new_record(device: str, cores: int, seed: int, quick: bool) -> Record:
    """`device` is the kind that JAX reports."""
    machine = {
        "device": device,
        "processor": _processor(),
        "cores": cores,
        "memory, GB": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
    } | {name: os.environ[name] for name in _FLAGS if name in os.environ}
    versions: dict[str, str | None] = {"python": platform.python_version(), "jaxdoa": __version__}
    for name in ("jax", "jaxlib", "numpy", "scipy", *PEERS):
        versions[name] = None
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    conditions = {"machine": machine, "versions": versions, "seed": seed, "quick": quick}
    return {"format_version": FORMAT_VERSION, **conditions, "sections": {}, "finished": []}


def load(path: Path) -> Record:
    """A record that `save` wrote."""
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    if not isinstance(record, dict) or "format_version" not in record:
        raise InputError(f"{path} is not a run of this benchmark.")
    if record["format_version"] != FORMAT_VERSION:
        raise InputError(f"{path} has format {record['format_version']!r}, not {FORMAT_VERSION}.")
    if missing := [key for key in (*_CONDITIONS, "sections", "finished") if key not in record]:
        raise InputError(f"{path} has no {missing[0]!r}.")
    for section, rows in record["sections"].items():
        if not all("name" in row and "task" in row for row in rows):
            raise InputError(f"{path} has a row without its 'name' or 'task', in {section!r}.")
    return record


def continued(path: Path, fresh: Record) -> Record:
    """The record in `path` if there is one, provided that new rows belong with its own."""
    if not path.exists():
        return fresh
    stored = load(path)
    for key in _CONDITIONS:
        if stored[key] != fresh[key]:
            raise InputError(f"{path} is a run with another {key!r}. Choose another --output.")
    return stored


def save(record: Record, path: Path) -> None:
    with replacing(path) as scratch:
        text = json.dumps(record, indent=1, ensure_ascii=False, allow_nan=False)
        scratch.write_text(text, encoding="utf-8")


def add(record: Record, placed: Placed, row: Row, **about: Any) -> Row:
    """Put the row in its place, over any of its name and any word that its task gave none."""
    row = _plain(row | {"task": {"name": placed.task.name, "place": placed.place, **about}})
    rows = record["sections"].setdefault(placed.section, [])
    rows[:] = [x for x in rows if is_measured(x) or x["task"]["name"] != placed.task.name]
    names = [old["name"] for old in rows]
    place = names.index(row["name"]) if row["name"] in names else len(rows)
    rows[place : place + 1] = [row]
    rows.sort(key=lambda x: x["task"]["place"])
    return row


def is_measured(row: Row) -> bool:
    return "failed" not in row and "skipped" not in row


def mark(record: Record, placed: Placed, finished: bool) -> None:
    """Note whether the task has given all of its rows."""
    key = [placed.section, placed.task.name]
    record["finished"] = [x for x in record["finished"] if x != key] + [key] * finished


def is_finished(record: Record, placed: Placed) -> bool:
    return [placed.section, placed.task.name] in record["finished"]


def commit() -> str | None:
    """The checkout's commit, marked if it has been edited."""
    with suppress(OSError):
        words = ["git", "describe", "--always", "--dirty"]
        return (
            subprocess.run(words, cwd=ROOT, capture_output=True, text=True).stdout.strip() or None
        )
    return None


def _plain(value: Any) -> Any:
    """As JSON can hold it, which has no NumPy numbers and no NaN."""
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    value = value.item() if hasattr(value, "item") else value
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _processor() -> str:
    with suppress(OSError):
        if name := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return name[1]
    return platform.processor()
