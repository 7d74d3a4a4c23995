"""Tells the sources that a frame holds from those that a method found only because it was asked."""

from statistics import NormalDist

import numpy as np
from jaxtyping import Bool, Complex

# The search over a beamwidth is worth about this many independent looks.
_LOOKS_IN_A_BEAM = 3


def are_detected(
    snapshots: Complex[np.ndarray, "bins n l"],
    responses: Complex[np.ndarray, "bins n z"],
    num_beams: float,
    false_alarm_rate: float,
) -> Bool[np.ndarray, " z"]:
    """Whether each source explains more than noise would, once those before it are taken out.

    Both inputs are scaled so that the sensors' noise is equal. Its level may differ by bin.
    """
    bins, sensors, length = snapshots.shape
    bases = np.linalg.qr(responses.astype(complex))[0]
    explained = (np.abs(bases.conj().swapaxes(1, 2) @ snapshots) ** 2).sum(axis=2)
    total = (np.abs(snapshots.astype(complex)) ** 2).sum(axis=(1, 2))[:, None]
    rest = np.maximum(total - explained.sum(axis=1, keepdims=True), 1e-6 * total)
    evidence = np.log1p(explained / (rest + np.finfo(float).tiny)).sum(axis=0)

    # In noise, a bin's term is a sum of exponential variables with these means.
    means = 1 / ((sensors - responses.shape[2]) * length + np.arange(length))
    mean, variance = bins * means.sum(), bins * (means**2).sum()
    deviations = -NormalDist().inv_cdf(false_alarm_rate / (_LOOKS_IN_A_BEAM * num_beams))
    # Wilson and Hilferty's quantile of the gamma law with that mean and variance.
    spread = variance / (9 * mean**2)
    return evidence > mean * (1 - spread + deviations * np.sqrt(spread)) ** 3
