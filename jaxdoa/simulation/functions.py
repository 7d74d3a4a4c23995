"""Users' own estimators: plain functions of one trial, run outside JAX."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxdoa.core.geometry import SensorArray
from jaxdoa.simulation.scenario import Scenario
from jaxdoa.simulation.scores import Answer

Estimator = Callable[[np.ndarray, SensorArray, int], Any]
"""`(snapshots, array, num_sources)` to angles, or to a dict with `angles`, `std`, `gains`, `steps`.

With `sources.elevations` it needs `elevations` too, and may have `elevation_std`. With
`sources.ranges` it may have `ranges`.
An object with those attributes, such as an `Estimate`, serves as well as a dict.
"""


def run_function(
    function: Estimator, snapshots: Any, point: Scenario
) -> tuple[Answer, np.ndarray, Exception | None]:
    """Each trial's answer, NaN where the function failed, its seconds, and the first error."""
    count, array, num_sources = len(snapshots), point.array.build(), len(point.sources.angles)
    # In noise alone, whatever is returned is a false alarm, and no failure.
    slots = num_sources or len(array)
    answers = Answer(
        np.full((count, slots), np.nan, np.float32),
        np.full((count, slots), np.nan, np.float32),
        np.full((count, len(array)), np.nan, np.complex64),
        np.full(count, np.nan, np.float32),
        *np.full((2 * bool(point.sources.elevations), count, slots), np.nan, np.float32),
    )
    if point.sources.ranges:
        answers = answers._replace(ranges=np.full((count, slots), np.nan, np.float32))
    seconds, first_error = np.zeros(count), None
    for index, trial in enumerate(np.asarray(snapshots)):
        own_copy, began = trial.astype(np.complex128), time.perf_counter()
        try:
            returned = function(own_copy, array, num_sources)
            seconds[index] = time.perf_counter() - began
            _store(returned, answers, index, array.is_line)
        except Exception as error:
            seconds[index] = time.perf_counter() - began
            first_error = first_error or error
    return answers, seconds, first_error


def _store(returned: Any, answers: Any, index: int, is_line: bool) -> None:
    """The angles go in last, so that a trial with any unusable part stays failed."""
    if not isinstance(returned, dict):
        returned = {"angles": returned} | {
            name: getattr(returned, name)
            for name in Answer._fields
            if hasattr(returned, "angles") and hasattr(returned, name)
        }
    angles = np.ravel(returned["angles"]).astype(np.float32, casting="same_kind")
    if len(angles) > answers.angles.shape[1]:
        raise ValueError(f"{len(angles)} angles for {answers.angles.shape[1]} sources")
    if is_line and ((angles < 0) | (angles > 180)).any():
        raise ValueError("angles must be degrees from the array's axis, 0 to 180")
    if answers.elevations is not None:
        answers.elevations[index, : len(angles)] = returned["elevations"]
        answers.elevation_std[index, : len(angles)] = returned.get("elevation_std", np.nan)
    if answers.ranges is not None:
        answers.ranges[index, : len(angles)] = returned.get("ranges", np.nan)
    answers.std[index, : len(angles)] = returned.get("std", np.nan)
    answers.gains[index] = returned.get("gains", np.nan)
    answers.steps[index] = returned.get("steps", np.nan)
    answers.angles[index, : len(angles)] = angles
