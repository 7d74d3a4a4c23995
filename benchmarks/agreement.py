"""The device's answers beside the CPU's, on the same draws."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import jax
import numpy as np

from benchmarks.contests import Contest
from benchmarks.races import Race, races
from benchmarks.tasks import Row, Rows, Settings, Task, Tier, at_least

# Rounding can stop an iteration a step sooner, or tip a close choice between two peaks.
_SHARE_OF_RMSE, _LEAST_SHARE_AGREEING = 0.1, 0.95
_BOUND_TOLERANCE = 1e-5


def tasks() -> Iterator[Task]:
    """The first race of each method and of each bound. Its other races are for long runs."""
    seen = set()
    for race in races():
        method = race.name.partition(",")[0]
        tier = Tier.SLOW if method in seen and "with" not in race.name else race.tier
        seen.add(method)
        yield Task(race.name, partial(_measure, race), tier)


def compare_answers(contest: Contest, ours: np.ndarray, reference: np.ndarray) -> Row:
    """Angles agree if they differ by a small part of the RMSE, and bounds if by rounding."""
    error = contest.rmse(reference)
    if error is None:
        tolerance, target = _BOUND_TOLERANCE * np.abs(reference), 1.0
    else:
        ours, reference = np.sort(ours), np.sort(reference)
        tolerance, target = np.array(_SHARE_OF_RMSE * error), _LEAST_SHARE_AGREEING
    both_missing = np.isnan(ours) & np.isnan(reference)
    gaps = np.nan_to_num(np.where(both_missing, 0, np.abs(ours - reference)), nan=180.0)
    share = float(np.mean((both_missing | (gaps <= tolerance)).all(axis=1)))
    return {
        "trials": len(ours),
        "RMSE": contest.rmse(ours),
        "CPU's RMSE": error,
        "median difference": float(np.median(gaps)),
        "largest difference": float(gaps.max()),
        "share agreeing": share,
    } | at_least(share, target)


def _measure(race: Race, settings: Settings) -> Rows:
    """The CPU works in a process that cannot see the device."""
    contest = race.contest(settings)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as pool:
        reference = pool.submit(_on_cpu, race, settings, contest.data)
        ours = contest.solve(contest.data)
        yield {"name": race.name} | compare_answers(contest, ours, reference.result())


def _on_cpu(race: Race, settings: Settings, data: np.ndarray) -> np.ndarray:
    jax.config.update("jax_platforms", "cpu")
    if jax.default_backend() != "cpu":
        raise RuntimeError("JAX had chosen its device before it could be confined to the CPU.")
    return race.contest(settings).solve(data)
