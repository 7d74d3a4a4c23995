"""What a section lists: tasks, each of which measures some rows of its table."""

from collections.abc import Callable, Iterator
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

Row = dict[str, Any]
"""Cells by column, with a `name` that is unique in its section. Dicts go to the JSON alone."""

QUIET = None
"""A task yields this when it has compiled. It resumes once no other task is working."""

Rows = Iterator[Row | None]

ROOT = Path(__file__).parents[1]


class Tier(IntEnum):
    """The shortest kind of run that includes a task."""

    QUICK = 0
    DEFAULT = 1
    SLOW = 2


class Settings(NamedTuple):
    """What all the tasks of a run share."""

    scratch: Path
    cores: tuple[int, ...]
    seed: int = 0
    quick: bool = False
    only: str = ""
    device: str = "cpu"
    trials: int | None = None
    """In place of the usual number, for the rows that are scored and not timed."""

    def scaled(self, size: int, least: int = 1) -> int:
        """A number of trials or seconds, cut down in a quick run."""
        return min(size, max(least, size // 32)) if self.quick else size


class Task(NamedTuple):
    name: str
    measure: Callable[[Settings], Rows]
    """It is pickled, so it is a module's function, or a partial or method of one."""
    tier: Tier = Tier.DEFAULT
    shares: str | None = None
    """Tasks with the same text here run in one process, and so compile once."""
    filters: bool = False
    """True if it has many rows, and applies `Settings.only` to them itself."""


class Placed(NamedTuple):
    """A task, and where its rows go."""

    section: str
    place: int
    task: Task


def at_most(measured: float, target: float | None) -> Row:
    """The last two cells of a row whose figure should be low."""
    return {"target": target, "holds": None if target is None else bool(measured <= target)}


def at_least(measured: float, target: float | None) -> Row:
    """The last two cells of a row whose figure should be high."""
    return {"target": target, "holds": None if target is None else bool(measured >= target)}
