"""`diagnose`: what is too costly to ask of every trial in a batch, asked of one on the host."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.result import Doubt, Estimate
from jaxdoa.estimators.checks import checked_snapshots
from jaxdoa.estimators.diagnosis.ambiguities import Ambiguities, ambiguities_of
from jaxdoa.estimators.diagnosis.causes import Cause, likely_cause
from jaxdoa.estimators.request import checked_sector
from jaxdoa.estimators.wideband import inputs


class Diagnosis(NamedTuple):
    """What should temper trust in one estimate."""

    doubts: Doubt
    """The estimate's own, and that of the `cause`."""
    cause: Cause | None
    twins: list[Ambiguities]
    """For each valid source, the other directions that give the same data."""

    @property
    def reasons(self) -> list[str]:
        """The advice for each doubt but the twins, or the cause in place of those it explains."""
        doubts = self.doubts & ~(Doubt.MIRRORED | Doubt.ALIASED)
        if self.cause is None:
            return [doubt.advice for doubt in doubts]
        doubts &= ~(self.cause.doubt | Doubt.MISFIT | Doubt.LARGE_ERRORS | Doubt.FAINT)
        return [self.cause.message, *(doubt.advice for doubt in doubts)]

    @property
    def warnings(self) -> list[str]:
        """The reasons, and then each source's twins."""
        return self.reasons + [twins.message for twins in self.twins if twins.message]


def diagnose(
    snapshots: Any,
    array: SensorArray,
    found: Estimate,
    *,
    frequencies: Any = None,
    speed: float | None = None,
    sector: Any = None,
) -> Diagnosis:
    """Name the ambiguities of one trial's estimate, and look for a wrong description of the array.

    Args:
        snapshots: Those that gave `found`: (sensors, snapshots), or (bins, sensors, snapshots).
        array: As it was given to `estimate` or `estimate_wideband`.
        found: The estimate.
        frequencies: For a wide band, those of the bins, in Hz.
        speed: For a wide band, in metres a second.
        sector: The one that was searched, if any. Twins outside it are left out.
    """
    snapshots = np.asarray(checked_snapshots(snapshots, array))
    if not isinstance(found, Estimate) or np.shape(found.gains) != (len(array),):
        raise InputError("diagnose takes the Estimate of one trial on this array, and no batch.")
    if (frequencies is None) != (found.bin_powers is None) or snapshots.ndim != 2 + (
        frequencies is not None
    ):
        raise InputError("diagnose takes one trial, with its frequencies if the band is wide.")
    if frequencies is None:
        snapshots, ratios = snapshots[None], np.ones(1)
    else:
        hertz = inputs.checked_frequencies(frequencies, snapshots.shape)
        array, ratios = inputs.at_frequency(array, hertz.mean(), speed), hertz / hertz.mean()
    found, sector = jax.device_get(found), checked_sector(sector, array)
    if not is_plane_wave(found, array):
        return summed_up(found, None, [])
    twins = [ambiguities_of(found, k, array, ratios, sector) for k in range(found.valid.sum())]
    cause = likely_cause(snapshots, ratios, array, found, range(len(array)))
    return summed_up(found, cause, twins)


def is_plane_wave(found: Estimate, array: SensorArray) -> bool:
    """Twins are named, and causes sought, only for distant sources on an ideal array."""
    return array.is_ideal and found.ranges is None


def summed_up(found: Estimate, cause: Cause | None, twins: list[Ambiguities]) -> Diagnosis:
    """With the doubts of all three."""
    doubts = int(found.doubts) | (cause.doubt if cause else 0)
    return Diagnosis(Doubt(doubts | Doubt.ALIASED * any(x.aliases for x in twins)), cause, twins)
