"""Clocks and the memory gauge."""

import resource
import sys
import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any

from benchmarks.tasks import Settings

_MOST_ROUNDS = 7
_SECONDS_EACH = 0.6
_LONGEST_REPEATED_SECONDS = 0.5


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """Seconds, and the answer. `work` must wait for that, as it does by returning NumPy arrays."""
    began = time.perf_counter()
    answer = work()
    return time.perf_counter() - began, answer


def take_turns(works: Mapping[str, Callable[[], Any]], settings: Settings) -> dict[str, float]:
    """Each one's median seconds. Slow ones drop out after three rounds, and very slow after one."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for done in range(3 if settings.quick else _MOST_ROUNDS):
        for name, work in works.items():
            spent = sum(times[name])
            if spent < _SECONDS_EACH or (done < 3 and spent < done * _LONGEST_REPEATED_SECONDS):
                times[name].append(timed(work)[0])
    return {name: median(rounds) for name, rounds in times.items()}


def peak_megabytes(who: int = resource.RUSAGE_SELF) -> float:
    """The most memory that this process has held, or with RUSAGE_CHILDREN its largest child."""
    # ru_maxrss is in bytes on macOS, and in kilobytes elsewhere.
    return resource.getrusage(who).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
