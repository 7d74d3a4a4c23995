"""A contest is one job: the data, our way of doing it, and each peer's."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import jaxdoa
from benchmarks import peers
from benchmarks.floors import Work, estimator_work
from benchmarks.tasks import Settings
from benchmarks.workloads import draws
from jaxdoa.simulation import Scenario


class Contest(NamedTuple):
    data: np.ndarray
    """One trial a row."""
    truth: np.ndarray | None
    """The angles that the answers are scored against, if they are angles."""
    solve: Callable[[np.ndarray], np.ndarray]
    """From some rows of `data` to their answers, in NumPy."""
    work: Callable[[], Work]
    """The least that a trial must cost, given the steps of the latest call of `solve`."""
    peers: Mapping[str, Callable[[], peers.Peer]]
    """Each raises ImportError if its library is missing. A target is a ratio to the first."""

    def rmse(self, answers: np.ndarray) -> float | None:
        """Of the answers to the first trials. A source that was not found counts as 90° off."""
        if self.truth is None:
            return None
        truth = np.sort(self.truth[: len(answers)])
        errors = np.sort(answers[:, : truth.shape[1]]) - truth
        return float(np.sqrt(np.mean(np.nan_to_num((errors + 180) % 360 - 180, nan=90.0) ** 2)))


def estimating(
    method: str,
    data: np.ndarray,
    truth: np.ndarray,
    estimate: Callable,
    rivals: Mapping,
    shape: tuple[int, ...] = (),
) -> Contest:
    """The contest of a call that returns an `Estimate`. `shape` is of a trial's snapshots."""
    latest: dict[str, Any] = {}

    def solve(trials: np.ndarray) -> np.ndarray:
        found = estimate(trials)
        latest.update(steps=found.steps, grid=found.grid)
        return np.asarray(found.angles)

    def work() -> Work:
        points, steps = latest["grid"].size, float(np.asarray(latest["steps"]).mean())
        return estimator_work(method, shape or data.shape[1:], truth.shape[1], points, steps)

    return Contest(data, truth, solve, work, rivals)


def narrow_band(
    method: str,
    scenario: Scenario,
    rivals: tuple[str, ...],
    settings: Settings,
    *,
    trials: int | None = None,
    **options: Any,
) -> Contest:
    """`estimate` on a batch of the scenario's trials, told the number of sources by default."""
    snapshots, truth = (part[:trials].copy() for part in draws(scenario, settings))
    array, count = scenario.array.build(), truth.shape[1]
    if method in ("selfcal", "auto"):
        options["trusted"] = scenario.errors.trusted
    if elevation := bool(scenario.sources.elevations):
        options["elevation"] = True
    estimate = partial(
        jaxdoa.estimate, array=array, method=method, **{"num_sources": count} | options
    )
    search = peers.Search.of(array, count, elevation)
    builders = {name: partial(peers.NARROW_BAND[name], search) for name in rivals}
    return estimating(method, snapshots, truth, estimate, builders)


def one_by_one(build: Callable[[Settings], Contest], settings: Settings) -> Contest:
    """The same contest, in which we too get one trial a call."""
    contest = build(settings)
    return contest._replace(solve=peers.each(contest.solve))
