"""Tells when a calibration that is being held no longer fits.

With P the projector on the sources found and R the calibrated covariance, sensor n's remaining
response is its regression on what the other sensors say that it should hear:

    c_n = Σ_{m≠n} R_nm P_mn / Σ_{m≠n} (P R P)_nm P_mn.

Its own noise is left out with m = n, so a noisy channel does not pass for a loud one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Complex

from jaxdoa.core.geometry import SensorArray
from jaxdoa.recordings.directions import steering_of
from jaxdoa.recordings.known_source import FALSE_ALARM

# 14° or 2 dB. Real sensors differ by nearly as much from one direction to another.
NOTABLE_CHANGE = 0.25
# One frame's echoes fade, and a change that lasts shows within a few.
_MEMORY_IN_FRAMES = 10
_MOST_NAMED = 8


class Drift:
    """The running regression, over frames and bins."""

    def __init__(self, array: SensorArray) -> None:
        self._array = array
        self._heard, self._expected, self._variance = np.zeros((3, len(array)), complex)

    def add(self, found: Any, snapshots: Complex[np.ndarray, "bins n l"], ratios: Any) -> None:
        """`ratios` are the bins' frequencies over the array's."""
        if not found.valid.any():
            # Wrong gains can hide a source from the count, but leave a peak near it.
            peak = np.argmax(np.nan_to_num(found.spectrum), keepdims=True)
            heights = found.grid_elevations
            ranges = None if found.grid_ranges is None else np.asarray(found.grid_ranges)[peak]
            up = np.zeros(1) if heights is None else np.asarray(heights)[peak]
            found = found._replace(
                angles=np.asarray(found.grid)[peak], elevations=up, valid=[True], ranges=ranges
            )
        basis = np.linalg.qr(steering_of(self._array, found, ratios))[0]
        y = snapshots / np.linalg.norm(snapshots.astype(complex), axis=(1, 2), keepdims=True).clip(
            1e-99
        )
        fitted = basis @ (basis.conj().swapaxes(1, 2) @ y)
        own = (np.abs(basis) ** 2).sum(axis=2, keepdims=True)
        others = (fitted - own * y).conj()
        fading = 1 - 1 / _MEMORY_IN_FRAMES
        self._heard = fading * self._heard + (y * others).sum(axis=(0, 2))
        self._expected = fading * self._expected + ((1 - own) * np.abs(fitted) ** 2).sum(
            axis=(0, 2)
        )
        self._variance = fading**2 * self._variance + (np.abs((y - fitted) * others) ** 2).sum(
            axis=(0, 2)
        )

    @property
    def changes(self) -> Complex[np.ndarray, " n"]:
        """Each response over the usual one. Exactly 1 unless its change is sure and notable."""
        responses = self._heard / (self._expected + 1e-300)
        usual = np.median(responses.real) + 1j * np.median(responses.imag)
        excess = np.abs(self._heard - usual * self._expected) ** 2
        is_sure = excess > self._variance.real * np.log(len(responses) / FALSE_ALARM)
        is_notable = np.abs(responses - usual) > NOTABLE_CHANGE * abs(usual)
        return np.where(is_sure & is_notable, responses / (usual or 1), 1)


def no_longer_fits(changes: Complex[np.ndarray, " n"], channels: Sequence[int]) -> str:
    """The start of a warning, which names the channels that have changed most."""
    rows = np.argsort(-np.abs(changes - 1))[: min((changes != 1).sum(), _MOST_NAMED)]
    decibels, degrees = 20 * np.log10(np.abs(changes).clip(1e-5)), np.angle(changes, deg=True)
    named = [
        f"channel {channels[n]} by {decibels[n]:+z.1f} dB and {degrees[n]:+z.0f}°" for n in rows
    ]
    return f"The calibration no longer fits: the data differ from it on {', '.join(named)}."
