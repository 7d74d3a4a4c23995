"""Measures the sensors' responses, and checks them against the data.

A known source that is alone is fitted directly, as `known_source` describes. Among others, which
need not be known, the responses are learnt with all the sources, and `ramps` then fixes the shift.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import SensorArray, as_array
from jaxdoa.core.result import Status
from jaxdoa.estimators.api import estimate_from_covariance
from jaxdoa.estimators.checks import checked_covariance
from jaxdoa.recordings import known_source, ramps
from jaxdoa.recordings.cables import with_cables
from jaxdoa.recordings.calibration import Calibration
from jaxdoa.recordings.directions import vectors_of, vectors_toward
from jaxdoa.recordings.following import Summary
from jaxdoa.recordings.frame_sources import CALIBRATING_METHODS
from jaxdoa.recordings.gps import Course
from jaxdoa.recordings.known_source import Responses, Steered
from jaxdoa.recordings.recording import Recording, checked_positive
from jaxdoa.recordings.running_calibration import without_the_dead
from jaxdoa.recordings.searching import search_options, solved
from jaxdoa.recordings.tracking import Tracker, tracker_for

# Among several sources, only small phase errors show which is the known one. Arbitrary phases pass
# for small ones, and so may name the wrong source, at most this often.
_ARBITRARY_PHASES = 0.01
# Misfits, in degrees, that are warned about and refused. docs/calibration.md has their simulation.
_NOTABLE_MISFIT, _WORST_MISFIT = 6.0, 15.0
# Equal sensors fit a wrong direction well enough to be of note, if chance would this seldom.
_SUSPICIOUS = 1e-3
_MOST_PULLS = 3
_NOT_THERE = (
    "No source was found within a beamwidth of where one is known to be. Check its direction, and "
    "raise --num-sources if others are louder. If the phases are arbitrary and the known source is "
    "the loudest, give --strongest."
)


class Calibrated(NamedTuple):
    """A calibration, and how well the data and the known directions agreed with it."""

    calibration: Calibration
    shift: float = np.nan
    """How far the known directions moved the blind ones, in degrees at broadside."""
    scatter: float = np.nan
    """The rms of what the shift left, in the same unit."""
    num_sightings: int = 0
    """Of a known source in a frame."""
    warnings: Sequence[str] = ()
    misfit: float = np.nan
    """Between the known source as calibrated and as heard: near enough, degrees rms of phase."""
    phase_std: float = np.nan
    """After a direct fit: the median standard error of the phases, in degrees."""


class _Blind(NamedTuple):
    """A blind calibration, and the sources that were found with it."""

    calibration: Calibration
    known: Float[np.ndarray, "t k 3"]
    found: Float[np.ndarray, "t z 3"]
    """Directions, frame by frame."""
    powers: Float[np.ndarray, "t z"]
    warnings: Sequence[str]
    has_horizon: bool
    """Whether a source that seems to lie beyond the horizon is reported on it."""

    @property
    def num_sources(self) -> float:
        return np.median(np.isfinite(self.powers).sum(axis=1))

    def as_result(self) -> Calibrated:
        return Calibrated(self.calibration, warnings=self.warnings)


_Learn = Callable[[Calibration | None], _Blind]
"""Calibrates blind, starting from the responses given, or from equal ones."""


def calibrate(
    recording: Recording,
    positions: Any,
    *,
    speed: float,
    band: tuple[float, float],
    angles: Sequence[float] = (),
    elevations: Sequence[float] = (),
    course: Course | None = None,
    num_sources: int | None = None,
    strongest: bool = False,
    noise_source: bool = False,
    **settings: Any,
) -> Calibrated:
    """Each sensor's gain, phase and delay.

    Args:
        recording: From `open_recording` or `Recording.from_samples`.
        positions: One row a channel, in metres.
        speed: Of the waves, in metres a second.
        band: The lowest and highest frequency in Hz.
        angles: Of the sources that are known and still, in degrees, in the array's convention.
        elevations: One for each of them. With these, `angles` are azimuths on a line too.
            Without them, the sources are at the setting `elevation`, or else at 0.
        course: Of a moving source, from `course_of`.
        num_sources: How many there are, known or not. If not given, `auto` counts them, and the
            other methods take those known, or 1.
        strongest: The first known source is the strongest, however far off it seems to be.
        noise_source: The recording is of one source that is wired to all the channels.
        settings: For `Tracker`, such as `frame` and `method`.
    """
    if (method := settings.get("method", "auto")) not in CALIBRATING_METHODS:
        raise InputError(f"Only auto, selfcal and robust can calibrate, not {method}.")
    if method == "auto":
        settings.setdefault("gain_threshold", 0.0)
    sensors = as_array(positions)
    _require_ideal(sensors)
    sensors = SensorArray(sensors.positions)
    level = settings.get("elevation") or 0
    still = _known_vectors(sensors, angles, elevations, level)
    settings["num_sources"] = _count(num_sources, len(still) + (course is not None), method)
    _require_one_kind(noise_source, len(still) + (course is not None))
    start_tracker = partial(tracker_for, recording, positions, speed=speed, band=band, **settings)
    tracker = start_tracker()

    def known_at(time: float) -> Float[np.ndarray, "k 3"]:
        if course is None:
            return np.zeros((1, 3)) if noise_source else still
        return np.vstack([vectors_toward(sensors, course.azimuths(time), level), still])

    def learn(start: Calibration | None) -> _Blind:
        learning = start_tracker(initial_calibration=start)
        rows, summary = [], Summary(learning.array)
        for frame in learning.follow(recording):
            summary.add(frame)
            if not frame.clipped:
                found = vectors_of(sensors, frame.angles, frame.elevations)
                rows.append((known_at(frame.time), found, frame.powers))
        if learning.calibration is None:
            raise _no_source(recording)
        known, found, powers = map(np.array, zip(*rows, strict=True))
        has_horizon = _has_horizon(sensors, settings.get("elevation"))
        return _Blind(learning.calibration, known, found, powers, summary.warnings, has_horizon)

    equal = Calibration.of_equal_sensors(sensors.positions, band, recording.channels)
    if not len(known_at(0)):
        result = learn(None).as_result()
    else:
        data = _steered(recording, tracker, sensors.coordinates / speed, known_at)
        alone = still[0] if len(still) == 1 and course is None else None
        result = (
            _from_noise_source(data, equal, _no_source(recording))
            if noise_source
            else _from_known(data, equal, tracker.array, alone, strongest, learn)
        )
    return result._replace(warnings=[*tracker.warnings, *result.warnings])


def calibrate_from_covariance(
    covariance: Any,
    array: SensorArray,
    *,
    frequency: float,
    num_snapshots: int,
    angles: Sequence[float] = (),
    elevations: Sequence[float] = (),
    num_sources: int | None = None,
    strongest: bool = False,
    noise_source: bool = False,
    elevation: float | None = None,
    **options: Any,
) -> Calibrated:
    """As `calibrate`, at one frequency in Hz, which cannot tell a delay from a phase.

    The array's positions and wavelength are in metres. `options` are `estimate`'s.
    """
    frequency = checked_positive(frequency, "The frequency")
    _require_ideal(array)
    if np.ndim(covariance) != 2:
        raise InputError(f"Give one covariance, not an array of shape {np.shape(covariance)}.")
    known = _known_vectors(array, angles, elevations, elevation or 0)
    count = _count(num_sources, len(known), options.get("method", "auto"))
    options = search_options(array, elevation) | options
    _require_one_kind(noise_source, len(known))
    covariance = np.asarray(checked_covariance(covariance, array, num_snapshots), complex)
    if not np.isfinite(covariance).all():
        raise InputError(Status.NOT_FINITE.advice)
    equal = Calibration.of_equal_sensors(array.positions, (frequency, frequency), range(len(array)))
    no_source = InputError("The covariance has no source to calibrate on.")

    def learn(start: Calibration | None) -> _Blind:
        first = equal.gains if start is None else np.where(start.gains == 0, 1, start.gains)
        corrected = covariance / np.outer(first, first.conj())
        found: Any = solved(
            estimate_from_covariance(corrected, array, num_snapshots, num_sources=count, **options)
        )
        if not found.valid.any():
            raise no_source
        gains = without_the_dead(first * found.gains, found.noise * np.abs(first) ** 2)
        rows = (
            known[None],
            vectors_of(array, found.angles, found.elevations)[None],
            found.powers[None],
        )
        advice = [Status(int(found.status)).advice] if found.status else []
        return _Blind(replace(equal, gains=gains), *rows, advice, _has_horizon(array, elevation))

    if not (noise_source or len(known)):
        return learn(None).as_result()
    wave = equal.gains if noise_source else np.exp(2j * np.pi * array.coordinates @ known[0])
    steered = covariance * np.outer(wave.conj(), wave)
    data = Steered(steered[None], np.array([frequency]), 0.0, num_snapshots)
    if noise_source:
        return _from_noise_source(data, equal, no_source)
    alone = known[0] if len(known) == 1 else None
    result = _from_known(data, equal, array, alone, strongest, learn)
    return result._replace(calibration=replace(result.calibration, delays=equal.delays))


def _steered(
    recording: Recording, tracker: Tracker, leads: np.ndarray, known_at: Callable[..., np.ndarray]
) -> Steered:
    """Over the frames that are not clipped. `leads` are the positions over the speed."""
    sums: Any = 0.0
    moments: Any = 0.0
    count, step = 0, 0.0
    for index, (wide, is_finite, clipped) in enumerate(tracker.snapshots_of(recording)):
        seconds = leads @ known_at((index + 0.5) * tracker.frame)[0]
        if is_finite and not clipped and np.isfinite(seconds).all():
            centroids, step = wide.centroids.clip(*wide.band), wide.bin_width
            y = wide.snapshots * np.exp(-2j * np.pi * np.outer(centroids, seconds))[..., None]
            sums, count = sums + y @ y.conj().swapaxes(1, 2), count + y.shape[2]
            moments = moments + np.linalg.norm(y, axis=(1, 2)) ** 2 * centroids
    if not np.any(sums):
        raise _no_source(recording)
    energies = np.trace(sums, axis1=1, axis2=2).real
    return Steered(sums / count, moments / energies, step, count)


def _from_noise_source(data: Steered, equal: Calibration, no_source: InputError) -> Calibrated:
    if not known_source.has_a_source(data):
        raise no_source
    found = _direct(known_source.fit_responses(data), data, equal)
    advice = "The source must be on throughout, in a band where the receivers keep their phases."
    return _checked(found, found.misfit, advice)


def _from_known(
    data: Steered,
    equal: Calibration,
    array: SensorArray,
    alone: Float[np.ndarray, " 3"] | None,
    strongest: bool,
    learn: _Learn,
) -> Calibrated:
    """`alone` is the known direction, if there is only one and it is still."""
    if not known_source.has_a_source(data):
        return _among_others(learn, learn(None), data, array, strongest)
    fit = known_source.fit_responses(data)
    direct = _direct(fit, data, equal)
    if alone is not None and fit.is_alone:
        at_source = SensorArray(array.positions, array.wavelength * equal.reference / fit.frequency)
        return _if_plausible(
            direct, without_the_dead(fit.gains, fit.noise), at_source, alone, strongest
        )
    if strongest:
        return _among_others(learn, learn(direct.calibration), data, array, strongest)
    try:
        return _among_others(learn, learn(None), data, array, strongest)
    except InputError:
        blind = learn(direct.calibration)
    # Whatever the phases, a source that is found to be the only one is the known one.
    found = _among_others(learn, blind, data, array, strongest=blind.num_sources <= 1)
    if alone is None:
        return found
    return _if_plausible(found, found.calibration.gains, array, alone, strongest)


def _direct(fit: Responses, data: Steered, equal: Calibration) -> Calibrated:
    gains = without_the_dead(fit.gains, fit.noise)
    found = replace(equal, gains=gains, delays=fit.delays, reference=fit.frequency, is_blind=False)
    found = with_cables(found, fit.correlations, data.frequencies)
    found = replace(found, gains=found.response(equal.reference)[0], reference=equal.reference)
    phase_std = np.rad2deg(np.median(fit.phase_std[gains != 0]))
    misfit = np.rad2deg(np.arctan(fit.unexplained**0.5))
    return Calibrated(found, misfit=misfit, phase_std=phase_std)


def _if_plausible(
    result: Calibrated, gains: np.ndarray, array: SensorArray, known: np.ndarray, strongest: bool
) -> Calibrated:
    """One source fits any direction, but phases that are nearly a plane wave's betray another."""
    shift, chance = ramps.ramp_in(gains, array, known)
    if chance > _SUSPICIOUS:
        return result
    result = result._replace(shift=float(np.rad2deg(shift)))
    if strongest or shift * array.aperture < ramps.LARGEST_SHIFT:
        return result
    if chance < known_source.FALSE_ALARM:
        raise InputError(_NOT_THERE)
    doubt = f"Equal sensors would put the source {result.shift:.0f}° away. Check its direction."
    return result._replace(warnings=[*result.warnings, doubt])


def _among_others(
    learn: _Learn,
    blind: _Blind,
    data: Steered,
    array: SensorArray,
    strongest: bool,
    pulls: int = _MOST_PULLS,
) -> Calibrated:
    """A known source that seems to lie beyond the horizon is first drawn inside it by a ramp."""
    shift = ramps.find_shift(blind.known, blind.found, blind.powers, array, strongest)
    if shift is None:
        raise InputError(_NOT_THERE)
    if pulls and blind.has_horizon and shift.inward.any():
        drawn_in = learn(ramps.shifted(blind.calibration, array, -shift.inward))
        return _among_others(learn, drawn_in, data, array, strongest, pulls - 1)
    calibration = ramps.shifted(blind.calibration, array, shift.vector)
    is_in_doubt = not strongest and blind.num_sources > blind.known.shape[1]
    if is_in_doubt and ramps.chance_of(calibration.gains) > _ARBITRARY_PHASES:
        raise InputError(
            "The phases are too scattered to tell which of the sources is the known one. Check "
            "its direction. Give --strongest if it is the loudest, or record it alone."
        )
    size, scatter = np.rad2deg([float(np.linalg.norm(shift.vector)), shift.scatter]).tolist()
    result = Calibrated(calibration, size, scatter, shift.num_sightings, blind.warnings)
    response = calibration.response(data.frequencies)
    misfit = np.rad2deg(known_source.misfit_of(data, response, shift.power or 1e-300))
    advice = "It may have echoes. " + "If it is the loudest, give --strongest. " * (not strongest)
    return _checked(result, misfit, advice + "Otherwise, record it alone and in the open.")


def _checked(result: Calibrated, misfit: float, advice: str) -> Calibrated:
    finding = f"The source as heard is {misfit:.0f}° from what the calibration predicts. {advice}"
    if misfit > _WORST_MISFIT:
        raise InputError(f"The calibration does not fit the data, and is not kept. {finding}")
    warnings = [*result.warnings, *[finding] * bool(misfit > _NOTABLE_MISFIT)]
    return result._replace(misfit=float(misfit), warnings=warnings)


def _has_horizon(array: SensorArray, elevation: float | None) -> bool:
    return array.is_line or (elevation is None and len(array.sensed_axes) == 2)


def _no_source(recording: Recording) -> InputError:
    at_carrier = " For one at exactly the carrier, give --keep-dc." * recording.is_complex
    return InputError(
        f"{recording.name} has no source in this band to calibrate on, in any frame that is not "
        f"clipped.{at_carrier}"
    )


def _require_ideal(array: SensorArray) -> None:
    if not array.is_ideal:
        raise InputError("A calibration is measured against plane waves: give the positions alone.")


def _require_one_kind(noise_source: bool, num_known: int) -> None:
    if noise_source and num_known:
        raise InputError("A wired noise source has no direction: leave out --known and --gps.")


def _known_vectors(
    array: SensorArray, angles: Any, elevations: Any, level: float
) -> Float[np.ndarray, "k 3"]:
    angles, elevations = np.ravel(angles).astype(float), np.ravel(elevations).astype(float)
    if elevations.size not in (0, angles.size):
        raise InputError(f"There are {angles.size} known angles, but {elevations.size} elevations.")
    if not np.isfinite(angles).all() or not (np.abs(elevations) <= 90).all():
        raise InputError("Known angles must be finite, and elevations within ±90 degrees.")
    if elevations.size:
        return vectors_toward(array, angles, elevations)
    if array.is_line and ((angles < 0) | (angles > 180)).any():
        raise InputError(f"Angles from a line's axis lie between 0 and 180, not {angles.tolist()}.")
    return vectors_of(array, angles, level)


def _count(num_sources: int | None, num_known: int, method: str) -> int | None:
    if num_sources is not None and num_sources < num_known:
        raise InputError(f"{num_known} sources are known, so there are not only {num_sources}.")
    return max(num_known, 1) if num_sources is None and method != "auto" else num_sources
