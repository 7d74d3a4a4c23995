"""Finds short impulses in the samples, before a transform smears them over a frame."""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Complex

from jaxdoa.recordings.recording import Recording

# An impulse is a sample this many median deviations from the median of its stretch: 6 σ.
_IMPULSE_DEVIATIONS = 9.0
_STRETCH = 64
# Impulses whose squared coherence between channels is above this come from one direction.
_COHERENCE_OF_A_SOURCE = 0.2
_PROBED_BINS = 8
_SHARE_OF_ONE_EVENT = 0.5


class Blanker:
    """A `recording` whose impulses are replaced by the median of the samples around them."""

    def __init__(self, source: Recording) -> None:
        self._source, self._seen, self._rejected = source, 0, 0

    @property
    def recording(self) -> Recording:
        """Made anew, since keeping it would be a cycle that holds the samples in memory."""
        return replace(self._source, fetch=self._fetch)

    @property
    def share(self) -> float:
        """Of the samples read so far."""
        return self._rejected / max(self._seen, 1)

    def _fetch(self, first: int, last: int) -> np.ndarray:
        samples = self._source.read(first, last)
        extra = -samples.shape[1] % _STRETCH
        padded = np.pad(samples, ((0, 0), (0, extra)), "symmetric") if extra else samples
        stretches = padded.reshape(len(samples), -1, _STRETCH)
        self._seen += stretches.size
        rows, places = np.nonzero(_are_suspect(stretches))
        # The loudest of three stretches sets the scale, so that an onset is not an impulse.
        around = stretches[rows, np.clip(places + np.c_[[0, -1, 1]], 0, stretches.shape[1] - 1)]
        middles = _median(around.real)
        if self._source.is_complex:
            middles = middles + 1j * _median(around.imag)
        deviations = np.abs(around - middles)
        scale = _median(deviations).max(axis=0)
        impulses = (deviations[0] > _IMPULSE_DEVIATIONS * scale) & (scale > 0)
        if not impulses.any():
            return samples
        self._rejected += int(np.count_nonzero(impulses))
        cleaned = stretches.copy()
        cleaned[rows, places] = np.where(impulses, middles[0], around[0])
        return cleaned.reshape(padded.shape)[:, : samples.shape[1]]


def _are_suspect(stretches: np.ndarray) -> Bool[np.ndarray, "n stretches"]:
    """The stretches that may hold an impulse, by a bound that takes one sort and no other pass."""
    farthest = least = np.zeros(stretches.shape[:2], stretches.real.dtype)
    for part in (stretches.real, stretches.imag)[: 1 + np.iscomplexobj(stretches)]:
        ranks = [0, _STRETCH // 4, _STRETCH // 2, 3 * _STRETCH // 4, -1]
        lowest, low, middle, high, highest = np.sort(part).T[ranks].swapaxes(1, 2)
        farthest = farthest + np.maximum(highest - middle, middle - lowest)
        # Half the samples lie beyond the nearer quartile.
        least = np.maximum(least, np.minimum(high - middle, middle - low))
    least = np.pad(least, ((0, 0), (1, 1)))
    scale = np.maximum.reduce([least[:, :-2], least[:, 1:-1], least[:, 2:]])
    return farthest > _IMPULSE_DEVIATIONS * scale


def _median(stretches: np.ndarray) -> np.ndarray:
    """Sorting short rows is several times faster than `np.median`."""
    return np.sort(stretches)[..., _STRETCH // 2, None]


def is_a_source(impulses: Complex[np.ndarray, "bins n l"]) -> bool:
    """Whether the phases between channels repeat from one snapshot to another, beyond chance."""
    probed = impulses[:: -(-len(impulses) // _PROBED_BINS)].astype(complex)

    def across_snapshots(x: np.ndarray) -> float:
        pairs = np.abs(x @ x.conj().swapaxes(1, 2)) ** 2 - powers @ powers.swapaxes(1, 2)
        return float(np.triu(pairs, 1).sum())

    powers = np.abs(probed) ** 2
    return across_snapshots(probed) > _COHERENCE_OF_A_SOURCE * across_snapshots(np.abs(probed))


def is_one_event(impulses: Complex[np.ndarray, "bins n l"]) -> bool:
    """Whether most channels have most of the impulses' energy in the same snapshot."""
    energy = np.abs(impulses) ** 2
    loudest = energy.sum(axis=1, keepdims=True).argmax(axis=2, keepdims=True)
    at_once = np.take_along_axis(energy, loudest, axis=2).sum(axis=(0, 2))
    return bool((at_once > _SHARE_OF_ONE_EVENT * energy.sum(axis=(0, 2))).mean() > 0.5)
