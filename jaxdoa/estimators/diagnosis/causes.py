"""The likely cause, where plane waves and the array as described do not fit the data.

Sensor errors can explain almost anything. So the signal is fitted without them, to the array as
given and to its common misdescriptions, and one of those is named if it fits far beyond chance.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxdoa.core.angles import unit_vectors
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.result import Doubt, Estimate, Fault, Status
from jaxdoa.estimators.diagnosis import orders
from jaxdoa.estimators.diagnosis.waves import WaveFitter, Waves, signal_in

_MOST_WAVES = 4
# Shares of the signal's power left unexplained: too little to need a cause, and too much for
# ordinary sensor errors.
_SLIGHT, _GROSS = 0.003, 0.25
# A cause must leave at most this share of what was unexplained, and beat these odds of luck.
_MOST_LEFT = 0.4
_CHANCE = 1e-3
# With too few sensors for such odds, it is enough to leave this share of a gross misfit.
_MOST_LEFT_OF_GROSS = 0.08
_TIE = 1.2
_OUTLIER = 6.0
_SUSPECTS = 8
_FINALISTS = 4
LEAST_SCALE_ERROR = 0.08
_AT_ONCE_BEAMWIDTHS = 0.03


class Cause(NamedTuple):
    """A description that fits the data much better than the one given."""

    doubt: Doubt
    message: str
    order: np.ndarray | None = None
    """For `Doubt.ORDER`: `positions[order]` fit the channels."""
    scale: float | None = None
    """For `Doubt.SCALE`: `scale * positions` fit, as does the speed divided by it."""


class _Rival(NamedTuple):
    cause: Cause
    waves: Waves
    tries: int
    """How many of its kind it is the best of."""


def likely_cause(
    snapshots: np.ndarray,
    ratios: np.ndarray,
    array: SensorArray,
    found: Estimate,
    names: Sequence[int],
) -> Cause | None:
    """For bins at `ratios` times the array's frequency. `names` are the channels' numbers."""
    live = (np.asarray(found.faults) & Fault.DEAD == 0) & snapshots.any(axis=(0, 2))
    # The phases that one wave cannot take up.
    spare, count = live.sum() - 1 - len(array.sensed_axes), int(found.valid.sum())
    if found.status >= Status.FAILED or spare < 1:
        return None
    most = max(min(int(live.sum()) // 2 - 1, max(count, 1) + 1, _MOST_WAVES), 1)
    signal, bins = signal_in(snapshots, live, most)
    angles, elevations = np.deg2rad(np.nan_to_num([found.angles, found.elevations]))[:, :count]
    starts = unit_vectors(angles, elevations, np).T.astype(float)
    starts = starts[:, :1] * array.axis if array.is_line else starts
    is_known = count and not array.is_line and found.elevation_std is None
    known = float(elevations[0]) if is_known else None
    fitter = WaveFitter(signal, live, ratios[bins], array, known, starts)

    given = fitter.fit(np.arange(len(array)))
    if not given.unexplained > _SLIGHT:
        return None
    # Sensors' errors are alike for all bins and waves, so a second adds evidence and no more do.
    freedom = spare * min(len(bins) * signal.shape[-1], 2)

    def log_chance(rival: _Rival) -> float:
        left = max(rival.waves.unexplained / given.unexplained, 1e-4)
        return np.log(rival.tries) + freedom / 2 * np.log(left)

    reordered = _other_order(fitter, given, names)
    if _mends_two_outliers(reordered, given, live):
        return reordered.cause
    best = min(filter(None, [_other_speed(fitter, array), reordered]), key=log_chance)
    left = best.waves.unexplained
    if left > min(_MOST_LEFT * given.unexplained, _GROSS):
        return None
    is_mended = given.unexplained > max(_GROSS, left / _MOST_LEFT_OF_GROSS) and freedom > 1
    if log_chance(best) > np.log(_CHANCE) and not is_mended:
        return None
    return None if _without_one_fault(fitter, given) < _TIE * left else best.cause


def _mends_two_outliers(rival: _Rival, given: Waves, live: np.ndarray) -> bool:
    """On a large array a swap is a small part of the whole misfit, but plain on its channels."""
    moved = (np.asarray(rival.cause.order) != np.arange(len(live)))[live]
    before, after = given.residuals[moved], rival.waves.residuals[moved]
    is_outlying = before > max(_OUTLIER * np.median(given.residuals), 2 * _GROSS / live.sum())
    return moved.sum() == 2 and bool((is_outlying & (after < before / _OUTLIER)).all())


def _without_one_fault(fitter: WaveFitter, given: Waves) -> float:
    """What is left if one channel is inverted or at fault, which is likelier than any cause."""
    rows, plain = given.residuals.argsort(), np.arange(len(fitter.live))
    inverted = (fitter.with_inverted(row).fit(plain).unexplained for row in rows[-_SUSPECTS:])
    return min(*inverted, given.residuals[rows[:-1]].sum() / 2)


def _other_speed(fitter: WaveFitter, array: SensorArray) -> _Rival | None:
    """A wave that is slower than any can be, or faster than its direction allows."""
    waves = fitter.fit(np.arange(len(array)), any_speed=True)
    lengths, allowed = np.linalg.norm([waves.vectors, fitter.nearest_real(waves.vectors)], axis=2)
    scales, is_flat = (lengths + 1e-9) / (allowed + 1e-9), len(array.sensed_axes) < 3
    odd = np.abs(np.log(scales)).argmax()
    scale = float(scales[odd])
    if abs(scale - 1) < LEAST_SCALE_ERROR:
        return None
    if scale < 0.1 and lengths[odd] * array.aperture < _AT_ONCE_BEAMWIDTHS:
        message = (
            "A signal reaches all channels at once, which no wave from the directions searched "
            "can do. It is likely hum or crosstalk in the wiring."
        )
        return _Rival(Cause(Doubt.COMMON, message), waves, 1)
    if scale > 1:
        message = (
            "A wave crosses the array more slowly than the speed allows. The speed is likely too "
            f"high, or the spacing too small, by a factor of {'at least ' * is_flat}{scale:.2f}."
        )
    else:
        message = (
            "A wave crosses the array faster than expected. The speed is likely too low, or the "
            f"spacing too large, by a factor of {1 / scale:.2f}"
            f"{', unless the elevation is not the one assumed' * is_flat}."
        )
    return _Rival(Cause(Doubt.SCALE, message, scale=scale), waves, 1)


def _other_order(fitter: WaveFitter, given: Waves, names: Sequence[int]) -> _Rival:
    """All are tried on the grid, and the best few are refined."""
    suspects = np.flatnonzero(fitter.live)[given.residuals.argsort()[-_SUSPECTS:]]
    tried = orders.common_mistakes(suspects.tolist(), names)
    rough = [fitter.fit(order, steps=0).unexplained for order, _ in tried]
    finalists = [tried[k] for k in np.sort(np.argsort(rough, kind="stable")[:_FINALISTS])]
    fits = [fitter.fit(order) for order, _ in finalists]
    least = min(waves.unexplained for waves in fits)
    # One source, or a symmetric array, may fit several orders equally.
    margin = min((_TIE - 1) * least, abs(given.unexplained - least) / 10) + 1e-6
    ties = [k for k, waves in enumerate(fits) if waves.unexplained <= least + margin]
    message = (
        f"The data fit the array much better if {', or if '.join(finalists[k][1] for k in ties)}. "
        "Check the wiring, and the order of the positions."
    )
    return _Rival(
        Cause(Doubt.ORDER, message, order=finalists[ties[0]][0]), fits[ties[0]], len(tried)
    )
