"""From a recording to its sources and the state of its sensors, over any band."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jaxdoa.core.errors import unknown_name
from jaxdoa.core.result import Doubt, Estimate, Fault
from jaxdoa.estimators.diagnosis import Diagnosis
from jaxdoa.estimators.diagnosis.ambiguities import ambiguities_of
from jaxdoa.estimators.diagnosis.api import is_plane_wave, summed_up
from jaxdoa.estimators.diagnosis.causes import LEAST_SCALE_ERROR, likely_cause
from jaxdoa.estimators.request import checked_sector
from jaxdoa.estimators.table import METHODS
from jaxdoa.estimators.wideband import METHODS as WIDEBAND_METHODS
from jaxdoa.recordings.bands import Request, SolvedBand, search_part, solve_narrow, solve_wide
from jaxdoa.recordings.calibration import Calibration
from jaxdoa.recordings.clipping import ClippingWatch
from jaxdoa.recordings.directions import cosines
from jaxdoa.recordings.drift import NOTABLE_CHANGE, Drift, no_longer_fits
from jaxdoa.recordings.frame_sources import CALIBRATING_METHODS
from jaxdoa.recordings.locate_result import Located
from jaxdoa.recordings.offsets import offset_of, with_offset
from jaxdoa.recordings.recording import Recording, checked_positive
from jaxdoa.recordings.searching import (
    SLOWEST_SHARE,
    apparent_speeds,
    rejected_share,
    search_options,
)
from jaxdoa.recordings.spectra import checked_sensors, crossing_time

# A band is wide if its top is more than this many times its bottom.
_WIDE_RATIO = 1.25
_OF_A_DEAD_SENSOR = {"gains": 0, "faults": Fault.DEAD} | dict.fromkeys(
    ("noise", "delays", "gain_std", "phase_std"), np.nan
)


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
        positions: One row a channel, in metres, or a `SensorArray` with a response of its own.
        num_sources: If not given, `auto` counts them, whichever method then finds them.
        false_alarm: The chance that `auto` takes noise for a source. By default 0.01.
        elevation: The sources' elevation in degrees. If not given, any array but a line finds it.
        fit_speed: Find each source's apparent speed across a level array, instead of its elevation.
        calibration: Responses to divide out. `auto` holds them, unless they no longer fit.
        trusted: Channels known to be calibrated, counted as the files count them.
        options: For the estimator, such as `sector` and `ranges`.
    """
    require_method(method)
    sensors, speed = checked_sensors(recording, positions), checked_positive(speed, "The speed")
    recording.baseband(band)
    counting: dict[str, Any] = {} if false_alarm is None else {"false_alarm": false_alarm}
    options |= search_options(sensors, elevation, fit_speed)
    cautions, whole, live = [], recording, np.ones(len(sensors), bool)
    if calibration:
        calibration = calibration.select(recording.channels)
        cautions = calibration.check(sensors.positions, band)
        if method in CALIBRATING_METHODS and not (live := calibration.gains != 0).all():
            recording = recording.select(np.compress(live, recording.channels).tolist())
            calibration = calibration.select(recording.channels)
    if len(trusted):
        counting["trusted"] = options["trusted"] = recording.rows(trusted)
    clipping = ClippingWatch(recording)
    slowest = speed * SLOWEST_SHARE if fit_speed else speed
    is_wide = _is_wide(band, crossing_time(sensors, band, speed), method)
    settings = {
        "positions": sensors.select(np.flatnonzero(live).tolist()),
        "speed": slowest,
        "band": band,
    }
    solver: Any = solve_wide if is_wide else solve_narrow
    solve = partial(solver, clipping.recording, calibration, **settings, keep_dc=keep_dc)
    request = Request(method, num_sources, options, counting)
    if calibration and not len(trusted) and "calibrate" not in options:
        solution, doubts = _holding(solve, request, is_wide, recording.channels)
        cautions += doubts
    else:
        solution = solve(request)
    found, spectra = solution.found, solution.band

    # The data fix frequency times cosine, so each source moves to where its own frequency puts it.
    angles, elevations = (
        np.asarray(x[found.valid], float) for x in (found.angles, found.elevations)
    )
    if sensors.is_line:
        angles = _stretched(angles, solution.stretch)
    elif fit_speed or (sensors.is_level and elevation is None):
        elevations = _stretched(elevations, solution.stretch)
    placed = found._replace(angles=angles, elevations=elevations)  # type: ignore[arg-type]
    diagnosis = _diagnose(solution, placed, recording.channels, options)

    speeds = np.full_like(angles, np.nan)
    if fit_speed:
        speeds, elevations = apparent_speeds(slowest, elevations), speeds
    return Located(
        angles,
        elevations,
        speeds,
        solution.source_frequencies,
        with_offset(_with_the_dead(found, live), offset_of(calibration, slowest), sensors),
        spectra._replace(warnings=(*spectra.warnings, *clipping.warnings, *cautions)),
        float(solution.frequency),
        sensors.at_frequency(float(solution.frequency), speed),
        whole.channels,
        rejected_share(solution.blanked, found),
        diagnosis,
    )


def _holding(
    solve: Callable[[Request], SolvedBand], request: Request, is_wide: bool, channels: Sequence[int]
) -> tuple[SolvedBand, list[str]]:
    """The solution with the sensors held, unless the data show that they have changed."""
    hold = {"calibrate": False}
    can_hold = is_wide and request.method in CALIBRATING_METHODS
    options = request.options | (hold if can_hold else {})
    counting = request.counting | (
        hold if request.method == "auto" or not request.num_sources else {}
    )
    held = solve(request._replace(options=options, counting=counting))
    drift = Drift(held.array)
    drift.add(held.found, held.snapshots, held.ratios)
    if (drift.changes == 1).all():
        return held, []
    # A source that was not asked for leaves the same trace, but is not taken for wrong gains.
    free = solve(counted := Request("auto", None, search_part(request.options), request.counting))
    gains = np.asarray(free.found.gains, complex)
    changes = np.where(np.abs(gains - 1) > NOTABLE_CHANGE, gains, 1)
    if (changes == 1).all():
        return held, []
    warning = no_longer_fits(changes, channels)
    if request.method != "auto" or free.found.doubts & Doubt.LARGE_ERRORS:
        return held, [
            f"{warning} It is held all the same: calibrate again, unless echoes are the cause."
        ]
    refitted = solve(request) if request != counted else free
    return refitted, [f"{warning} The sensors are fitted again, blind."]


def _with_the_dead(found: Any, live: np.ndarray) -> Estimate:
    """With a row for each sensor that the calibration had left out."""
    rows = {}
    for name, fill in _OF_A_DEAD_SENSOR.items():
        if (values := getattr(found, name)) is not None:
            rows[name] = np.full(len(live), fill, values.dtype)
            rows[name][live] = values
    return found._replace(**rows)


def require_method(name: str) -> None:
    """Refuse a name that is a method for no band."""
    if name not in (known := {**METHODS, **WIDEBAND_METHODS}):
        raise unknown_name("method", name, known)


def _is_wide(band: tuple[float, float], crossing_seconds: float, method: str) -> bool:
    low, high = band
    is_wide = high > _WIDE_RATIO * low or (high - low) * crossing_seconds > 1
    return method not in METHODS or (is_wide and method in WIDEBAND_METHODS)


def _stretched(degrees: np.ndarray, stretch: np.ndarray) -> np.ndarray:
    """The angles whose cosines are `stretch` times these angles'."""
    return np.rad2deg(np.arccos(np.clip(cosines(degrees) * stretch, -1, 1)))


def _diagnose(
    solution: SolvedBand,
    placed: Estimate,
    channels: Sequence[int],
    options: Any,
) -> Diagnosis:
    array, ratios, stretch = solution.array, solution.ratios, solution.stretch
    if not is_plane_wave(solution.found, array):
        return summed_up(solution.found, None, [])
    sector = checked_sector(options.get("sector"), array)
    twins = [ambiguities_of(placed, k, array, ratios / x, sector) for k, x in enumerate(stretch)]
    cause = likely_cause(solution.snapshots, ratios, array, solution.found, channels)
    if cause and cause.scale:
        # A source at another frequency than the band's looks like one at another speed.
        is_explained = (abs(cause.scale * stretch - 1) < LEAST_SCALE_ERROR).any()
        cause = None if is_explained or options["slowness"] else cause
    return summed_up(solution.found, cause, twins)
