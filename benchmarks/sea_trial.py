"""The simulated sea trial: RMSE in degrees on the vessel with the GPS, and false tracks.

The calibration comes from the first 100 s and the GPS track, and the scores from the rest. Every
frame through which the vessel sounds is scored by its nearest detection, however far off.
"""

from collections import Counter
from collections.abc import Iterator
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from benchmarks.tasks import Rows, Settings, Task, Tier
from jaxdoa.recordings import open_array
from jaxdoa.recordings.calibrating import calibrate
from jaxdoa.recordings.gps import course_of, read_gps
from jaxdoa.recordings.tracking import Frame, track
from jaxdoa.simulation import sea_trial

SEEDS, CALIBRATING_SECONDS = 10, 100
CASES = {
    "cbf": ("cbf", False),
    "cbf, calibrated": ("cbf", True),
    "auto, blind": ("auto", False),
    "auto, calibrated": ("auto", True),
    "selfcal, blind": ("selfcal", False),
    "selfcal, calibrated": ("selfcal", True),
}
_VESSELS = 3
_NO_DETECTION_DEGREES = 90
_SAME_SOURCE_DEGREES = 3


def tasks() -> Iterator[Task]:
    yield Task("sea trial", _rows, Tier.SLOW, filters=True)


def _rows(settings: Settings) -> Rows:
    names = [name for name in CASES if settings.only in f"sea trial, {name}"]
    seeds = settings.scaled(SEEDS) if names else 0
    trials = [measure(names, SEEDS * settings.seed + k) for k in range(seeds)]
    for name in names:
        errors, false_tracks, true_tracks = zip(*(trial[name] for trial in trials), strict=True)
        yield {
            "name": f"sea trial, {name}",
            "seeds": seeds,
            "frames": sum(map(len, errors)),
            "rmse": _rms(np.concatenate(errors)),
            "worst seed's rmse": max(map(_rms, errors)),
            "median error": float(np.median(np.concatenate(errors))),
            "longest false track, frames": max(false_tracks),
            "most tracks for the 3 vessels": max(true_tracks),
        }


def measure(names: list[str], seed: int) -> dict[str, tuple[np.ndarray, int, int]]:
    """One trial, read back from its files."""
    trial = sea_trial.simulate_sea_trial(seed)
    settings: dict[str, Any] = {
        "speed": sea_trial.SPEED,
        "band": sea_trial.BAND,
        "frame": sea_trial.FRAME,
    }
    with TemporaryDirectory() as folder:
        samples, geometry, gps = sea_trial.write_sea_trial(trial, folder)
        whole, positions = open_array(samples, geometry, start_time=sea_trial.START_TIME)
        site: dict[str, Any] = {
            "origin": sea_trial.ORIGIN,
            "heading": sea_trial.HEADING,
            "speed": sea_trial.SPEED,
        }
        course = course_of(read_gps(gps), whole, positions, **site)
        first, rest = whole.excerpt(0, CALIBRATING_SECONDS), whole.excerpt(CALIBRATING_SECONDS)
        calibration = calibrate(
            first, positions, course=course, num_sources=_VESSELS, **settings
        ).calibration
        scores = {}
        for name in names:
            method, is_calibrated = CASES[name]
            given = calibration if is_calibrated else None
            count = None if method == "auto" else _VESSELS
            frames = track(
                rest, positions, method=method, num_sources=count, calibration=given, **settings
            )
            scores[name] = _score(trial, frames)
    return scores


def _score(trial: sea_trial.SeaTrial, frames: Iterator[Frame]) -> tuple[np.ndarray, int, int]:
    """A track is false if most of its detections are of no vessel, or of one already taken."""
    errors, lengths, true_counts = [], Counter[int](), Counter[int]()
    for frame in frames:
        time, angles = frame.time + CALIBRATING_SECONDS, frame.angles[frame.tracks >= 0]
        truth = trial.angles([time])[0]
        sounding = trial.is_sounding(time + np.array([-0.499, 0.499]) * sea_trial.FRAME)
        if sounding.all():
            errors.append(np.abs(angles - truth[1]).min(initial=_NO_DETECTION_DEGREES))
        gaps = np.abs(angles[:, None] - truth[[True, sounding.any(), True]])
        rows, columns = linear_sum_assignment(np.minimum(gaps, _SAME_SOURCE_DEGREES))
        lengths.update(frame.tracks[: len(angles)].tolist())
        true_counts.update(frame.tracks[rows[gaps[rows, columns] < _SAME_SOURCE_DEGREES]].tolist())
    false = [length for number, length in lengths.items() if 2 * true_counts[number] <= length]
    return np.array(errors), max(false, default=0), len(lengths) - len(false)


def _rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(errors**2)))
