"""How far the default method can be trusted: its accuracy, counts, false alarms and intervals.

The count is not given unless a case says so. All data are simulated, but for the recorded noise,
which is read from $JAXDOA_DATA/impulsive-noise and left out without it.
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import jaxdoa
from benchmarks.tasks import Row, Rows, Settings, Task, Tier
from benchmarks.trust_cases import Case, Range, cases
from jaxdoa.recordings import open_recording
from jaxdoa.recordings.wideband import wideband
from jaxdoa.simulation import Scenario, draw_trials, run_study

TRIALS = 1000
_OVER_THE_BEST = 1.2


def run(seed: int, only: str, trials: int = TRIALS) -> Iterator[Row]:
    """A row for each score of each case. `only` is sought in the text "case: score"."""
    for case in cases():
        scores = {name: x for name, x in case.scores.items() if only in f"{case.name}: {name}"}
        if scores and (case.scenario.noise.law != "recorded" or "JAXDOA_DATA" in os.environ):
            settings = {"seed": seed, "trials": trials, "bound.model": "none"}
            for name, score, measured, target in _measure(case._replace(scores=scores), settings):
                row = {"case": name, "score": score, "trials": trials, "measured": measured}
                yield row | _judged(measured, target)


def tasks() -> Iterator[Task]:
    yield Task("trust", _rows, Tier.SLOW, filters=True)


def _rows(settings: Settings) -> Rows:
    for row in run(settings.seed, settings.only, settings.scaled(TRIALS)):
        yield {"name": f"{row.pop('case')}: {row.pop('score')}"} | row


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
    whole = open_recording(Path(os.environ["JAXDOA_DATA"], "impulsive-noise", noise.file))
    part = whole.excerpt(noise.start or 0.0, noise.duration)
    by_bin = wideband(part, tuple(noise.band)).snapshots
    return by_bin.transpose(1, 2, 0).reshape(part.num_channels, -1)


def _judged(measured: float, target: Range | None) -> Row:
    if target is None:
        return {"target": None, "holds": None}
    low, high = target
    ends = [f"{sign} {end:.3g}" for sign, end in zip("≥≤", target, strict=True) if end is not None]
    return {"target": ", ".join(ends), "holds": bool((low or 0) <= measured <= (high or np.inf))}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.trust", description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="run the rows that hold this text")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trials", type=int, default=TRIALS)
    print("| case | score | trials | measured | target | holds |\n|---|---|---|---|---|---|")
    for row in run(**vars(parser.parse_args())):
        verdict = {None: "", True: "yes", False: "**no**"}[row["holds"]]
        cells = row["case"], row["score"], row["trials"], f"{row['measured']:.3g}", row["target"]
        print("".join(f"| {cell or ''} " for cell in (*cells, verdict)) + "|", flush=True)


if __name__ == "__main__":
    main()
