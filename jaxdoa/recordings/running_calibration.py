"""Carries a blind calibration from frame to frame."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxdoa.core.geometry import SensorArray
from jaxdoa.recordings.cables import correlations, with_cables
from jaxdoa.recordings.calibration import Calibration
from jaxdoa.recordings.directions import steering_of
from jaxdoa.recordings.wideband import Wideband

# Old frames fade, so that a drift is followed.
_MEMORY_IN_FRAMES = 200
# In frames.
_LONGEST_WAIT = 15
_FITS_FOR_EACH_WAIT = 2
# Dividing by a dead sensor's gain would only magnify its noise.
_SMALLEST_DIVISOR = 0.25
_DEAD_SHARE_OF_SNR = 0.01


class Learner:
    """The running mean of the responses, in which a frame counts by its signal-to-noise ratio.

    Each frame is divided by `divisor` first, so that the solver fits only what is still wrong.
    """

    def __init__(self, array: SensorArray, start: Calibration) -> None:
        """The array's wavelength is that of the calibration's reference."""
        self._array, self._mean = array, replace(start, is_blind=True)
        self._correlations: Any = 0.0
        self._frequencies = np.zeros(0)
        self._evidence, self._noise = 0.0, np.ones(len(array))
        self._num_fits = self._frames_waited = 0
        self.offset = 0.0
        """The largest `ramp_std` so far. A later fit sees only what is left of the errors."""

    @property
    def divisor(self) -> Calibration:
        sizes = np.abs(self._mean.gains)
        sizes = np.maximum(sizes, _SMALLEST_DIVISOR * np.median(sizes))
        return replace(self._mean, gains=sizes * np.exp(1j * np.angle(self._mean.gains)))

    @property
    def calibration(self) -> Calibration | None:
        """None until a source has been heard."""
        if not self._evidence:
            return None
        living = replace(self._mean, gains=without_the_dead(self._mean.gains, self._noise))
        return with_cables(living, self._correlations, self._frequencies)

    @property
    def is_due(self) -> bool:
        """Whether to fit the gains again, which is worth less the more often it has been done."""
        return self._frames_waited >= min(self._num_fits // _FITS_FOR_EACH_WAIT, _LONGEST_WAIT)

    def add(self, found: Any, wide: Wideband) -> None:
        """Take in the estimate of a frame that holds a source."""
        self._evidence *= 1 - 1 / _MEMORY_IN_FRAMES
        self._frames_waited += 1
        if not found.gain_std.any():
            return
        self._num_fits, self._frames_waited = self._num_fits + 1, 0
        self.offset = max(self.offset, float(found.ramp_std))
        gains, delays = np.asarray(found.gains, complex), np.asarray(found.delays, float)
        residual = replace(
            self._mean, gains=gains, delays=delays, reference=wide.frequencies.mean()
        )
        snr = np.nansum(found.powers, dtype=float) / np.median(found.noise)
        # Past 10 dB it is the model, not the noise, that limits a frame's worth.
        evidence = 1 / (1 / snr + 0.1)
        self._evidence += evidence
        weight, divisor, mean = evidence / self._evidence, self.divisor.gains, self._mean
        self._noise = self._noise + weight * (found.noise * np.abs(divisor) ** 2 - self._noise)
        gains = mean.gains + weight * (divisor * residual.response(mean.reference)[0] - mean.gains)
        self._mean = replace(mean, gains=gains, delays=mean.delays + weight * delays)

        steering = steering_of(self._array, found, wide.centroids / mean.reference)
        self._frequencies, response = wide.frequencies, self._mean.response(wide.frequencies)
        heard = correlations(wide.snapshots, steering, response)
        self._correlations += weight * (heard / np.abs(heard).mean() - self._correlations)


def without_the_dead(gains: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """0 for a sensor that is silent, or whose signal-to-noise ratio is 20 dB below the median."""
    powers = np.abs(gains) ** 2
    ratios = powers / np.maximum(noise, 1e-6 * np.median(noise))
    is_silent = powers < 1e-6 * np.median(powers)
    return np.where(is_silent | (ratios < _DEAD_SHARE_OF_SNR * np.median(ratios)), 0, gains)
