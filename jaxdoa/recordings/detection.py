"""Tells the sources that a frame holds from those that a method found only because it was asked."""

from statistics import NormalDist
from typing import Any

import numpy as np
from jaxtyping import Bool, Complex, Float

# The search over a beamwidth is worth about this many independent looks.
_LOOKS_IN_A_BEAM = 3
# A bin's width and a source's motion smear it. Two points fit that better, by up to this share.
_SMEARED_SHARE = 0.01
# The squared cosine between the responses of two directions 0.6 beamwidths apart.
_ALIKE = 0.25


def likeness(responses: Complex[np.ndarray, "bins n z"]) -> Float[np.ndarray, "z z"]:
    """The squared cosine between each two sources' responses."""
    units = responses / np.linalg.norm(responses, axis=1, keepdims=True)
    return (np.abs(units.conj().swapaxes(1, 2) @ units) ** 2).mean(axis=0)


def are_detected(
    snapshots: Complex[np.ndarray, "bins n l"],
    responses: Complex[np.ndarray, "bins n z"],
    num_beams: float,
    false_alarm_rate: float,
) -> Bool[np.ndarray, " z"]:
    """Whether each source explains more than noise or a smear would, after those before it.

    Both inputs are scaled so that the sensors' noise is equal. Its level may differ by bin.
    """
    bins, sensors, length = snapshots.shape
    bases = np.linalg.qr(responses.astype(complex))[0]
    explained = (np.abs(bases.conj().swapaxes(1, 2) @ snapshots) ** 2).sum(axis=2)
    total = (np.abs(snapshots.astype(complex)) ** 2).sum(axis=(1, 2))[:, None]
    rest = np.maximum(total - explained.sum(axis=1, keepdims=True), 1e-6 * total)
    smear = _SMEARED_SHARE * explained @ np.triu(likeness(responses) > _ALIKE, 1)
    ratios = np.maximum(explained - smear, 0) / (rest + np.finfo(float).tiny)

    # In noise, a bin's log(1 + ratio) is a sum of exponential variables with these means.
    means = 1 / ((sensors - responses.shape[2]) * length + np.arange(length))
    mean, variance = bins * means.sum(), bins * (means**2).sum()
    deviations = -NormalDist().inv_cdf(false_alarm_rate / (_LOOKS_IN_A_BEAM * num_beams))
    # Wilson and Hilferty's quantile of the gamma law with that mean and variance.
    spread = variance / (9 * mean**2)
    return np.log1p(ratios).sum(axis=0) > mean * (1 - spread + deviations * np.sqrt(spread)) ** 3


def only_the_detected(
    found: Any, is_detected: Bool[np.ndarray, " z"], alike: Float[np.ndarray, "z z"]
) -> Any:
    """`found`, strongest first and then NaN. A source that was fitted as two is made one again.

    The other arguments cover the valid sources, which come first in `found`.
    """
    count, kept = len(is_detected), np.flatnonzero(is_detected)
    powers, shares = found.powers[:count].astype(float), np.eye(count)[kept]
    for k in np.flatnonzero(~is_detected):
        if alike[kept, k].max(initial=0) > _ALIKE:
            shares[alike[kept, k].argmax(), k] = 1
    totals = shares @ powers
    weights, order = shares * powers / totals[:, None], np.argsort(-totals)

    def padded(values: np.ndarray) -> np.ndarray:
        return np.append(values[order], np.full(len(found.angles) - len(kept), np.nan))

    turns = weights @ np.exp(1j * np.deg2rad(found.angles[:count].astype(float)))
    return found._replace(
        angles=padded(np.angle(turns, deg=True) % 360),
        elevations=padded(weights @ found.elevations[:count]),
        std=padded(np.asarray(found.std)[kept]),
        powers=padded(totals),
        valid=np.arange(len(found.angles)) < len(kept),
    )
