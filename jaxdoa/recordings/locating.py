"""From a recording to its sources and the state of its sensors, over any band."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxdoa.core.errors import InputError, unknown_name
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.grids import Search
from jaxdoa.core.result import Estimate, Fault, Status
from jaxdoa.estimators.api import estimate
from jaxdoa.estimators.checks import checked_sector
from jaxdoa.estimators.diagnosis.api import summed_up
from jaxdoa.estimators.diagnosis.causes import LEAST_SCALE_ERROR, likely_cause
from jaxdoa.estimators.diagnosis.twins import twins_of
from jaxdoa.estimators.table import METHODS
from jaxdoa.estimators.wideband import METHODS as WIDEBAND_METHODS
from jaxdoa.estimators.wideband import estimate_wideband
from jaxdoa.recordings.calibration import Calibration
from jaxdoa.recordings.directions import vectors_of
from jaxdoa.recordings.impulses import Blanker, is_a_source
from jaxdoa.recordings.located import Located, cosines
from jaxdoa.recordings.recording import Recording, checked_positive
from jaxdoa.recordings.smearing import joined
from jaxdoa.recordings.snapshots import Narrowband, checked_sensors, narrowband
from jaxdoa.recordings.wideband import Wideband, wideband

# A band is wide if its top is more than this many times its bottom.
_WIDE_RATIO = 1.25
# A fitted speed is sought from this share of the given one upward.
SLOWEST_SHARE = 0.5
# The count for these must include the sources outside the sector.
_MODEL_EVERY_SOURCE = ("music", "root-music", "esprit", "ml")


def locate(
    recording: Recording,
    positions: Any,
    *,
    speed: float,
    band: tuple[float, float],
    num_sources: int | None = None,
    method: str = "auto",
    false_alarm: float | None = None,
    elevation: float | None = None,
    fit_speed: bool = False,
    calibration: Calibration | None = None,
    trusted: Sequence[int] = (),
    keep_dc: bool = False,
    **options: Any,
) -> Located:
    """`narrowband` and `estimate`, or `wideband` and `estimate_wideband`, as the band requires.

    Args:
        num_sources: If not given, `auto` counts them, whichever method then finds them.
        false_alarm: The chance that `auto` takes noise for a source. By default 0.01.
        elevation: The sources' elevation in degrees. If not given, any array but a line finds it.
        fit_speed: Find each source's apparent speed across a level array, instead of its elevation.
        calibration: Responses to divide out first.
        trusted: Channels known to be calibrated, counted as the files count them.
        options: For the estimator, such as `sector`.
    """
    require_method(method)
    sensors, speed = checked_sensors(recording, positions), checked_positive(speed, "The speed")
    recording.baseband(band)
    counting: dict[str, Any] = {} if false_alarm is None else {"false_alarm": false_alarm}
    if len(trusted):
        counting["trusted"] = options["trusted"] = recording.rows(trusted)
    searched = not (sensors.is_line or fit_speed)
    options |= {"elevation": searched if elevation is None else elevation, "slowness": fit_speed}
    cautions: list[str] = []
    if calibration:
        calibration = calibration.select(recording.channels)
        cautions = calibration.check(positions, band)
    slowest = speed * SLOWEST_SHARE if fit_speed else speed
    settings: Any = {"positions": positions, "speed": slowest, "band": band, "keep_dc": keep_dc}

    spectra: Narrowband | Wideband
    if _is_wide(band, sensors.aperture / speed, method):
        suppress, keep = method in ("auto", "selfcal", "robust"), method != "robust"
        spectra = wideband(recording, **settings, suppress_impulses=suppress, keep_one_event=keep)
        hertz, centroids, rejected = spectra.frequencies, spectra.centroids, spectra.rejected
        if calibration:
            spectra = spectra._replace(snapshots=calibration.apply(spectra.snapshots, centroids))
        given = spectra.snapshots, sensors, hertz, slowest
        solve = partial(estimate_wideband, *given, centroids=centroids)
        found = _counted(solve, method, num_sources, counting, options)
        powers = np.asarray(found.bin_powers, float)[found.valid] + np.finfo(float).tiny
        frequency, frequencies = hertz.mean(), powers @ centroids / powers.sum(axis=1)
        stretch = np.ones_like(frequencies)
        snapshots, ratios = spectra.snapshots, centroids / frequency
    else:
        spectra, rejected = _narrowband(recording, settings, method)
        spectra, frequency = _calibrated(spectra, calibration), spectra.frequency
        solve = partial(_estimate_narrow, spectra)
        found = _counted(solve, method, num_sources, counting, options)
        frequencies = _own_frequencies(spectra, found)
        stretch = frequency / frequencies
        snapshots, ratios = spectra.snapshots[None], np.ones(1)

    angles, elevations = (
        np.asarray(x[found.valid], float) for x in (found.angles, found.elevations)
    )
    if sensors.is_line:
        angles = _stretched(angles, stretch)
    elif fit_speed or (sensors.is_level and elevation is None):
        elevations = _stretched(elevations, stretch)
    searched_array = SensorArray(sensors.positions, slowest / frequency)
    placed = found._replace(angles=angles, elevations=elevations)  # type: ignore[arg-type]
    sector = checked_sector(options.get("sector"), sensors)
    twins = [twins_of(placed, k, searched_array, ratios / x, sector) for k, x in enumerate(stretch)]
    cause = likely_cause(snapshots, ratios, searched_array, found, recording.channels)
    # A source at another frequency than the band's looks like one at another speed.
    if (
        cause
        and cause.scale
        and (fit_speed or (abs(cause.scale * stretch - 1) < LEAST_SCALE_ERROR).any())
    ):
        cause = None

    speeds = np.full_like(angles, np.nan)
    if fit_speed:
        speeds, elevations = slowest / cosines(elevations), speeds
    return Located(
        angles,
        elevations,
        speeds,
        frequencies,
        found,
        spectra._replace(warnings=(*spectra.warnings, *cautions)),
        float(frequency),
        SensorArray(sensors.positions, speed / frequency),
        recording.channels,
        rejected + (1 - rejected) * (0 if found.rejected is None else float(found.rejected)),
        summed_up(found, cause, twins),
    )


def require_method(name: str) -> None:
    """Refuse a name that is a method for no band."""
    if name not in (known := {**METHODS, **WIDEBAND_METHODS}):
        raise unknown_name("method", name, known)


def _is_wide(band: tuple[float, float], crossing_seconds: float, method: str) -> bool:
    low, high = band
    is_wide = high > _WIDE_RATIO * low or (high - low) * crossing_seconds > 1
    return method not in METHODS or (is_wide and method in WIDEBAND_METHODS)


def _estimate_narrow(band: Narrowband, method: str, count: int | None, **options: Any) -> Estimate:
    found = jax.device_get(estimate(band.snapshots, band.array, method, count, **options))
    return joined(found, band) if count is None else found


def _counted(
    solve: Callable[..., Estimate], method: str, count: int | None, counting: Any, options: Any
) -> Estimate:
    """Where `auto` counts no source for another method, its own answer stands."""
    if count is not None or (method in METHODS and METHODS[method].counts):
        return _solved(solve(method, count, **counting | options))
    search = {key: value for key, value in options.items() if key in Search._fields}
    if method in _MODEL_EVERY_SOURCE:
        search["sector"] = None
    found = _solved(solve("auto", None, **counting | search))
    return _solved(solve(method, int(found.valid.sum()), **options)) if found.valid.any() else found


def _solved(estimated: Estimate) -> Estimate:
    found = jax.device_get(estimated)
    if found.status >= Status.FAILED:
        raise InputError(Status(int(found.status)).advice)
    return found


def _narrowband(recording: Recording, settings: Any, method: str) -> tuple[Narrowband, float]:
    """The band, and the share of the samples that were taken out as impulses."""
    narrow = narrowband(recording, **settings)
    if method not in ("auto", "robust"):
        return narrow, 0.0
    blanker = Blanker(recording)
    cleaned = narrowband(blanker.recording, **settings)
    impulses = narrow.snapshots - cleaned.snapshots
    return (narrow, 0.0) if is_a_source(impulses[None]) else (cleaned, blanker.share)


def _calibrated(narrow: Narrowband, calibration: Calibration | None) -> Narrowband:
    if calibration is None:
        return narrow
    factors = calibration.apply(np.ones((len(narrow.array), 1)), narrow.frequency)
    pairs = factors * factors.conj().T
    return narrow._replace(
        snapshots=calibration.apply(narrow.snapshots, narrow.frequency),
        covariance=pairs * narrow.covariance,
        moment=pairs * narrow.moment,
    )


def _stretched(degrees: np.ndarray, stretch: np.ndarray) -> np.ndarray:
    """The angles whose cosines are `stretch` times these angles'."""
    return np.rad2deg(np.arccos(np.clip(cosines(degrees) * stretch, -1, 1)))


def _own_frequencies(narrow: Narrowband, found: Estimate) -> np.ndarray:
    """The data fix only frequency times cosine, and sources in one band differ in frequency."""
    levels = narrow.covariance.diagonal().real
    usable = (levels > 0) & (np.asarray(found.faults) & Fault.DEAD == 0)
    vectors = vectors_of(narrow.array, found.angles, found.elevations)
    scale = usable / np.sqrt(np.where(usable, levels, 1))
    steering = np.exp(2j * np.pi * narrow.array.coordinates @ vectors[found.valid].T)
    beams = np.linalg.pinv((scale * np.asarray(found.gains))[:, None] * steering) * scale
    power, moment = (
        ((beams @ matrix) * beams.conj()).sum(axis=1).real
        for matrix in (narrow.covariance, narrow.moment)
    )
    # Noise that is flat across the band adds to a beam's power, and nothing to its moment.
    noise = np.abs(beams) ** 2 @ np.asarray(found.noise, float)
    signal = np.maximum(power - noise, power / 2)
    low, high = narrow.band
    bounds = min(low, narrow.frequency), max(high, narrow.frequency)
    return np.clip((low + high) / 2 + moment / signal, *bounds)
