"""Solves a recording's band, as one frequency or bin by bin."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.grids import Search
from jaxdoa.core.result import Estimate, Fault
from jaxdoa.estimators.api import estimate
from jaxdoa.estimators.detection.thresholds import FALSE_ALARM
from jaxdoa.estimators.table import METHODS
from jaxdoa.estimators.wideband import estimate_wideband
from jaxdoa.recordings.calibration import Calibration
from jaxdoa.recordings.directions import steering_of
from jaxdoa.recordings.impulses import Blanker, is_a_source
from jaxdoa.recordings.narrowband import Narrowband, narrowband
from jaxdoa.recordings.recording import Recording
from jaxdoa.recordings.searching import estimate_at_any_size, solved
from jaxdoa.recordings.smearing import joined
from jaxdoa.recordings.wideband import Wideband, wideband

# The count for these must include the sources outside the sector.
_MODEL_EVERY_SOURCE = ("music", "root-music", "esprit", "ml")


class Request(NamedTuple):
    """What is asked of the estimator."""

    method: str
    num_sources: int | None
    options: dict[str, Any]
    counting: dict[str, Any]
    """Further options, for whichever method counts the sources."""


class SolvedBand(NamedTuple):
    """An estimate, and what it was made from."""

    found: Estimate
    band: Narrowband | Wideband
    blanked: float
    """The share of the samples that were taken out as impulses, before the transform."""
    frequency: float
    """In Hz: the one that the gains refer to."""
    source_frequencies: Float[np.ndarray, " z"]
    stretch: Float[np.ndarray, " z"]
    """The frequency at which each source was sought, over its own."""
    snapshots: Complex[np.ndarray, "bins n l"]
    ratios: Float[np.ndarray, " bins"]
    """Each bin's frequency, over `frequency`."""
    array: SensorArray
    """With the wavelength that was searched, at `frequency`."""


def solve_wide(
    recording: Recording, calibration: Calibration | None, request: Request, **settings: Any
) -> SolvedBand:
    """`settings` are those of `wideband`."""
    suppress, keep = request.method in ("auto", "selfcal", "robust"), request.method != "robust"
    wide = wideband(recording, **settings, suppress_impulses=suppress, keep_one_event=keep)
    centroids, frequency = wide.centroids, wide.frequencies.mean()
    if calibration:
        wide = wide._replace(snapshots=calibration.apply(wide.snapshots, centroids))
    given = wide.snapshots, settings["positions"], wide.frequencies, settings["speed"]
    of_bins: Any = {"centroids": centroids, "bin_width": wide.bin_width}
    solve = partial(estimate_at_any_size, estimate_wideband, *given, **of_bins)
    found = _counted(solve, request)
    powers = np.asarray(found.bin_powers, float)[found.valid] + np.finfo(float).tiny
    own = powers @ centroids / powers.sum(axis=1)
    stretch, ratios = np.ones_like(own), centroids / frequency
    bins = wide.snapshots, ratios, settings["positions"].at_frequency(frequency, settings["speed"])
    return SolvedBand(found, wide, wide.rejected, frequency, own, stretch, *bins)


def solve_narrow(
    recording: Recording, calibration: Calibration | None, request: Request, **settings: Any
) -> SolvedBand:
    """`settings` are those of `narrowband`."""
    narrow, blanked = _without_impulses(recording, settings, request.method)
    narrow = _calibrated(narrow, calibration)
    found = _counted(partial(_estimate_narrow, narrow), request)
    frequency, own = narrow.frequency, _own_frequencies(narrow, found)
    one_bin = narrow.snapshots[None], np.ones(1), narrow.array
    # A table at one frequency says nothing of how the response moves with it.
    if narrow.array.elements and not narrow.array.coverage.frequencies:
        own = np.full_like(own, frequency)
    return SolvedBand(found, narrow, blanked, frequency, own, frequency / own, *one_bin)


def _counted(solve: Callable[..., Estimate], request: Request) -> Estimate:
    """Where `auto` counts no source for another method, its own answer stands."""
    method, count, options, counting = request
    # The default is spelt out, so that another rate needs no program of its own.
    for_auto = {"false_alarm": FALSE_ALARM} | counting
    if count is not None or (method in METHODS and METHODS[method].counts):
        options = (for_auto if method == "auto" else counting) | options
        return solved(solve(method=method, num_sources=count, **options))
    search = search_part(options)
    if method in _MODEL_EVERY_SOURCE:
        search["sector"] = None
    found = solved(solve(method="auto", num_sources=None, **for_auto | search))
    count = int(found.valid.sum())
    return solved(solve(method=method, num_sources=count, **options)) if count else found


def search_part(options: dict[str, Any]) -> dict[str, Any]:
    """The options that any method takes."""
    return {key: value for key, value in options.items() if key in Search._fields}


def _estimate_narrow(band: Narrowband, **options: Any) -> Estimate:
    found = estimate_at_any_size(estimate, band.snapshots, band.array, **options)
    return joined(found, band) if options["num_sources"] is None and found.ranges is None else found


def _without_impulses(recording: Recording, settings: Any, method: str) -> tuple[Narrowband, float]:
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


def _own_frequencies(narrow: Narrowband, found: Estimate) -> np.ndarray:
    """The data fix only frequency times cosine, and sources in one band differ in frequency."""
    levels = narrow.covariance.diagonal().real
    usable = (levels > 0) & (np.asarray(found.faults) & Fault.DEAD == 0)
    scale = usable / np.sqrt(np.where(usable, levels, 1))
    steering = steering_of(narrow.array, found, 1.0)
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
