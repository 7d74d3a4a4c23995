"""Tells a cable's delay from a constant phase, by a slope that is too slight for the solver.

Across a narrow band a delay turns the phase by a small fraction of a degree. Many frames, summed in
double precision, can still show whether it is there.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Complex, Float

from jaxdoa.recordings.calibration import Calibration

# The χ² by which a pure delay or a pure phase must fit better than the fitted mixture.
_DECISIVE = 6.0
# The scatter of fewer bins gives no standard error.
_FEWEST_BINS = 6


def correlations(
    snapshots: Complex[np.ndarray, "bins n l"],
    steering: Complex[np.ndarray, "bins n z"],
    response: Complex[np.ndarray, "bins n"],
) -> Complex[np.ndarray, "bins n"]:
    """Of each channel with what a perfect sensor would hear. The phase is that of its response."""
    ideal = steering @ (np.linalg.pinv(response[..., None] * steering) @ snapshots)
    return (snapshots * ideal.conj()).sum(axis=2)


def with_cables(
    fitted: Calibration,
    sums: Complex[np.ndarray, "bins n"],
    frequencies: Float[np.ndarray, " bins"],
) -> Calibration:
    """Each phase put down wholly to a delay, or not at all, where summed `correlations` say so."""
    weights = np.abs(sums).mean(axis=1)
    weights /= weights.sum()
    if _FEWEST_BINS * weights @ weights > 1:
        return fitted
    left = sums * fitted.response(frequencies).conj()
    phases = np.angle(left * left.sum(axis=0).conj())
    arms = 2 * np.pi * (frequencies - weights @ frequencies)
    readout = weights * arms / (weights @ arms**2)
    slopes = readout @ phases
    variances = readout**2 @ (phases - np.outer(arms, slopes)) ** 2 / (1 - 3 * weights @ weights)

    live = fitted.gains != 0
    measured, mixed, cables = (
        x - np.median(x[live])
        for x in (fitted.delays - slopes, fitted.delays, fitted.as_delays().delays)
    )
    choices = np.stack([mixed, cables, 0 * mixed])
    costs = (choices - measured) ** 2 + np.outer([0, _DECISIVE, _DECISIVE], variances)
    return replace(fitted, delays=np.choose(costs.argmin(axis=0), choices))
