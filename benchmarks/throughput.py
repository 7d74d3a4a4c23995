"""Trials a second in a study, drawn, solved and scored on the device, beside the H100's targets."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.tasks import QUIET, Rows, Settings, Task, Tier
from benchmarks.timing import timed
from benchmarks.workloads import shipped
from jaxdoa.simulation import run_study

# Each with its targets: trials a second, and RMSE.
_STUDIES: list[tuple[str, str, dict[str, Any], int, float]] = [
    ("selfcal", "sensor-errors", {"trusted": [0]}, 1_000_000, 1.0),
    ("robust", "impulsive-noise", {}, 50_000, 0.011),
]
_SECONDS_AT_THE_TARGET = 2


def tasks() -> Iterator[Task]:
    for study in _STUDIES:
        yield Task(f"{study[0]}, {study[1]}", partial(_measure, *study), Tier.QUICK)


def _measure(
    method: str, name: str, options: dict[str, Any], rate: int, rmse: float, settings: Settings
) -> Rows:
    """The whole of a second call of `run_study`, with no bound."""
    trials = settings.scaled(
        rate * _SECONDS_AT_THE_TARGET // (64 if settings.device == "cpu" else 1)
    )
    changes: dict[str, Any] = {"trials": trials, "seed": settings.seed, "bound__model": "none"}
    study = partial(run_study, shipped(name, methods={method: options}, **changes), progress=False)
    first_call, results = timed(study)
    yield QUIET
    measured, error = trials / timed(study)[0], results["rmse"].item()
    yield {
        "name": f"{method}, {name}",
        "trials": trials,
        "trials a second": measured,
        "target on an H100": rate,
        "RMSE": error,
        "target": rmse,
        "holds": measured >= rate and error <= rmse if settings.device == "gpu" else None,
        "first call, s": first_call,
    }
