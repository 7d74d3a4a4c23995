"""How far the default method can be trusted: its accuracy, counts, false alarms and intervals.

The count is not given unless a case says so. All data are simulated, but for the recorded noise,
which is read from $JAXDOA_DATA/impulsive-noise and left out without it.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import jaxdoa
from benchmarks.tasks import Row, Rows, Settings, Task, Tier
from benchmarks.trust_cases import Case, Range, cases
from jaxdoa.cli.study import read_noise
from jaxdoa.simulation import Scenario, draw_trials, run_study

_TRIALS = 1000
_OVER_THE_BEST = 1.2


def tasks() -> Iterator[Task]:
    yield Task("trust", _rows, Tier.SLOW, filters=True)


def _rows(settings: Settings) -> Rows:
    """A row for each score of each case."""
    trials = settings.trials or settings.scaled(_TRIALS)
    changes = {"seed": settings.seed, "trials": trials, "bound.model": "none"}
    for case in cases():
        scores = {k: x for k, x in case.scores.items() if settings.only in f"{case.name}: {k}"}
        if scores and (case.scenario.noise.law != "recorded" or "JAXDOA_DATA" in os.environ):
            for name, score, measured, target in _measure(case._replace(scores=scores), changes):
                row = {"name": f"{name}: {score}", "trials": trials, "measured": measured}
                yield row | _judged(measured, target)


def _measure(
    case: Case, settings: dict[str, Any]
) -> Iterator[tuple[str, str, float, Range | None]]:
    scenario = case.scenario.replace(settings)
    results = _study(scenario, case.call)
    for score, target in case.scores.items():
        if case.rivals:
            theirs = _study((case.rivals_scenario or scenario).replace(settings), *case.rivals)
            best = theirs[score].min().item()
            yield f"{case.name}, by {theirs[score].idxmin().item()}", score, best, None
            target = None, _OVER_THE_BEST * best
        yield case.name, score, results[score].item(), target
        for criterion in case.criteria if score in ("count_rate", "false_alarm_rate") else ():
            right = _share_counted_right(scenario, criterion)
            share = right if score == "count_rate" else 1 - right
            yield f"{case.name}, by {criterion.upper()}", score, share, None


def _study(scenario: Scenario, *calls: dict[str, Any]) -> xr.Dataset:
    chosen = scenario.replace({"methods": {call["method"]: call for call in calls}})
    return run_study(chosen, recorded_noise=_read_noise, progress=False)


def _share_counted_right(scenario: Scenario, criterion: str) -> float:
    snapshots = draw_trials(scenario, recorded_noise=_read_noise).snapshots
    counts = jaxdoa.count_sources(snapshots, scenario.array.build(), criterion=criterion)
    return float(np.mean(np.asarray(counts) == len(scenario.sources.angles)))


def _read_noise(noise: Any) -> np.ndarray:
    return read_noise(Path(os.environ["JAXDOA_DATA"], "impulsive-noise"), noise)


def _judged(measured: float, target: Range | None) -> Row:
    if target is None:
        return {"target": None, "holds": None}
    low, high = target
    ends = [f"{sign} {end:.3g}" for sign, end in zip("≥≤", target, strict=True) if end is not None]
    return {"target": ", ".join(ends), "holds": bool((low or 0) <= measured <= (high or np.inf))}
