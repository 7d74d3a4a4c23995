"""From a recording to its sources and the state of its sensors, over any band."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxdoa.core.errors import InputError, unknown_name
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.result import Estimate, Fault, Status
from jaxdoa.estimators.api import estimate
from jaxdoa.estimators.table import METHODS
from jaxdoa.estimators.wideband import METHODS as WIDEBAND_METHODS
from jaxdoa.estimators.wideband import estimate_wideband
from jaxdoa.recordings.calibration import Calibration
from jaxdoa.recordings.directions import vectors_of
from jaxdoa.recordings.impulses import Blanker, is_a_source
from jaxdoa.recordings.located import Located, cosines
from jaxdoa.recordings.recording import Recording, checked_positive
from jaxdoa.recordings.snapshots import Narrowband, checked_sensors, narrowband
from jaxdoa.recordings.wideband import Wideband, wideband

# A band is wide if its top is more than this many times its bottom.
_WIDE_RATIO = 1.25
# A fitted speed is sought from this share of the given one upward.
_SLOWEST_SHARE = 0.5


def locate(
    recording: Recording,
    positions: Any,
    *,
    speed: float,
    band: tuple[float, float],
    num_sources: int = 1,
    method: str = "selfcal",
    elevation: float | None = None,
    fit_speed: bool = False,
    calibration: Calibration | None = None,
    trusted: Sequence[int] = (),
    keep_dc: bool = False,
    **options: Any,
) -> Located:
    """`narrowband` and `estimate`, or `wideband` and `estimate_wideband`, as the band requires.

    Args:
        elevation: The sources' elevation in degrees. If not given, any array but a line finds it.
        fit_speed: Find each source's apparent speed across a level array, instead of its elevation.
        calibration: Responses to divide out first.
        trusted: Channels known to be calibrated, counted as the files count them.
        options: For the estimator, such as `sector`.
    """
    require_method(method)
    sensors, speed = checked_sensors(recording, positions), checked_positive(speed, "The speed")
    recording.baseband(band)
    if len(trusted):
        options["trusted"] = recording.rows(trusted)
    searched = not (sensors.is_line or fit_speed)
    options |= {"elevation": searched if elevation is None else elevation, "slowness": fit_speed}
    cautions: list[str] = []
    if calibration:
        calibration = calibration.select(recording.channels)
        cautions = calibration.check(positions, band)
    slowest = speed * _SLOWEST_SHARE if fit_speed else speed
    settings: Any = {"positions": positions, "speed": slowest, "band": band, "keep_dc": keep_dc}

    spectra: Narrowband | Wideband
    if _is_wide(band, sensors.aperture / speed, method):
        suppress, keep = method in ("selfcal", "robust"), method == "selfcal"
        spectra = wideband(recording, **settings, suppress_impulses=suppress, keep_one_event=keep)
        hertz, centroids, rejected = spectra.frequencies, spectra.centroids, spectra.rejected
        if calibration:
            spectra = spectra._replace(snapshots=calibration.apply(spectra.snapshots, centroids))
        options |= {"method": method, "num_sources": num_sources, "centroids": centroids}
        found = _solved(estimate_wideband(spectra.snapshots, sensors, hertz, slowest, **options))
        powers = np.asarray(found.bin_powers, float)[found.valid] + np.finfo(float).tiny
        frequency, frequencies = hertz.mean(), powers @ centroids / powers.sum(axis=1)
        stretch = np.ones_like(frequencies)
    else:
        spectra, rejected = _narrowband(recording, settings, method == "robust")
        spectra, frequency = _calibrated(spectra, calibration), spectra.frequency
        found = _solved(estimate(spectra.snapshots, spectra.array, method, num_sources, **options))
        frequencies = _own_frequencies(spectra, found)
        stretch = frequency / frequencies

    angles, elevations = (
        np.asarray(x[found.valid], float) for x in (found.angles, found.elevations)
    )
    speeds = np.full_like(angles, np.nan)
    if sensors.is_line:
        angles = _stretched(angles, stretch)
    elif fit_speed:
        speeds, elevations = slowest / (stretch * cosines(elevations)), speeds
    elif sensors.is_level and elevation is None:
        elevations = _stretched(elevations, stretch)
    spectra = spectra._replace(warnings=(*spectra.warnings, *cautions))
    array = SensorArray(sensors.positions, speed / frequency)
    sources = angles, elevations, speeds, frequencies
    return Located(*sources, found, spectra, float(frequency), array, recording.channels, rejected)


def require_method(name: str) -> None:
    """Refuse a name that is a method for no band."""
    if name not in (known := {**METHODS, **WIDEBAND_METHODS}):
        raise unknown_name("method", name, known)


def _is_wide(band: tuple[float, float], crossing_seconds: float, method: str) -> bool:
    low, high = band
    is_wide = high > _WIDE_RATIO * low or (high - low) * crossing_seconds > 1
    return method not in METHODS or (is_wide and method in WIDEBAND_METHODS)


def _solved(estimated: Estimate) -> Estimate:
    found = jax.device_get(estimated)
    if found.status >= Status.FAILED:
        raise InputError(Status(int(found.status)).advice)
    return found


def _narrowband(recording: Recording, settings: Any, suppress: bool) -> tuple[Narrowband, float]:
    """The band, and the share of the samples that were taken out as impulses."""
    narrow = narrowband(recording, **settings)
    if not suppress:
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
