"""One of our times over another: what `auto` costs, and what more snapshots cost."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.contests import Contest, narrow_band
from benchmarks.races import solver_trials
from benchmarks.tasks import QUIET, Rows, Settings, Task, at_most
from benchmarks.timing import take_turns
from benchmarks.workloads import shipped

_SPECIALISED = {
    "close-sources": "selfcal",
    "sensor-errors": "selfcal",
    "impulsive-noise": "robust",
    "long-line": "selfcal",
}
_MOST_AUTO_COST = 3
# Room for the scatter of the four times that the ratio is made of.
_MOST_LONGER_COST = 1.15


def tasks() -> Iterator[Task]:
    for name, method in _SPECIALISED.items():
        yield Task(f"auto, {name}", partial(_auto, name, method))
    for method, name in [("selfcal", "sensor-errors"), ("music", "long-line")]:
        label = f"{method}, {name}, ten times the snapshots"
        yield Task(label, partial(_longer, label, method, name))


def _auto(name: str, method: str, settings: Settings) -> Rows:
    scenario = shipped(name)
    build = partial(narrow_band, scenario=scenario, rivals=(), trials=solver_trials(scenario))
    contests = {
        method: build(method, settings=settings),
        "count given": build("auto", settings=settings),
        "count not given": build("auto", settings=settings, num_sources=None),
    }
    works = {label: _warm(contest) for label, contest in contests.items()}
    errors = {label: contests[label].rmse(work()) for label, work in works.items()}
    yield QUIET
    micros = _micros(works, len(contests[method].data), settings)
    for label in ("count given", "count not given"):
        row = {"name": f"auto, {name}, {label}", "µs": micros[label], "RMSE": errors[label]}
        row |= {"against": method, "its µs": micros[method], "its RMSE": errors[method]}
        yield row | _verdict(micros[label] / micros[method], _MOST_AUTO_COST)


def _longer(label: str, method: str, name: str, settings: Settings) -> Rows:
    """Only the covariance should cost more, and NumPy's product says how much more."""
    usual = shipped(name)
    longer = shipped(name, num_snapshots=10 * usual.num_snapshots)
    long = narrow_band(method, longer, (), settings)
    short = narrow_band(method, usual, (), settings, trials=len(long.data))
    works = {"short": _warm(short), "long": _warm(long)}
    works |= {"short product": _products(short.data), "long product": _products(long.data)}
    yield QUIET
    micros = _micros(works, len(long.data), settings)
    allowed = micros["short"] + micros["long product"] - micros["short product"]
    row = {"name": label, "µs": micros["long"], "RMSE": long.rmse(works["long"]())}
    row |= {"against": "the usual length, plus NumPy's longer covariance", "its µs": allowed}
    row |= {"its RMSE": short.rmse(works["short"]())}
    yield row | _verdict(micros["long"] / allowed, _MOST_LONGER_COST) | {"details": micros}


def _warm(contest: Contest) -> Callable[[], np.ndarray]:
    contest.solve(contest.data)
    return partial(contest.solve, contest.data)


def _products(trials: np.ndarray) -> Callable[[], Any]:
    """In blocks that stay in the cache."""
    blocks = np.array_split(trials, min(len(trials), max(1, trials.size // 2**15)))
    return lambda: [block @ block.conj().mT for block in blocks]


def _micros(works: dict[str, Any], trials: int, settings: Settings) -> dict[str, float]:
    return {name: 1e6 * time / trials for name, time in take_turns(works, settings).items()}


def _verdict(ratio: float, target: float) -> dict[str, Any]:
    return {"times the cost": ratio} | at_most(ratio, target)
