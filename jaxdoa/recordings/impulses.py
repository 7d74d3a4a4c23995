"""Finds short impulses in the samples, before a transform smears them over a frame."""

from dataclasses import replace

import numpy as np
from jaxtyping import Complex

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
        self.recording = replace(source, fetch=self._fetch)

    @property
    def share(self) -> float:
        """Of the samples read so far."""
        return self._rejected / max(self._seen, 1)

    def _fetch(self, first: int, last: int) -> np.ndarray:
        samples = self._source.read(first, last)
        padded = np.pad(samples, ((0, 0), (0, -samples.shape[1] % _STRETCH)), "symmetric")
        stretches = padded.reshape(len(samples), -1, _STRETCH)
        middle = _median(stretches.real)
        if self._source.is_complex:
            middle = middle + 1j * _median(stretches.imag)
        deviations = np.abs(stretches - middle)
        # The loudest of three stretches sets the scale, so that an onset is not an impulse.
        scale = np.pad(_median(deviations), ((0, 0), (1, 1), (0, 0)))
        scale = np.maximum.reduce([scale[:, :-2], scale[:, 1:-1], scale[:, 2:]])
        impulses = (deviations > _IMPULSE_DEVIATIONS * scale) & (scale > 0)
        self._seen += impulses.size
        if not impulses.any():
            return samples
        self._rejected += int(np.count_nonzero(impulses))
        return np.where(impulses, middle, stretches).reshape(padded.shape)[:, : samples.shape[1]]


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
