"""Finds clipping without knowing the recorder's full scale."""

from collections import Counter
from dataclasses import replace

import numpy as np
from jaxtyping import Float, Inexact

from jaxdoa.recordings.recording import Recording, channels_are

_MARGIN_FOR_CHANCE = 5
# Even a slow tone, rounded to whole numbers, dwells only 2.4 times as long on its top value as on
# the next.
_PILE_UP_RATIO = 3


class Extremes:
    """Counts how often each channel takes its two highest and its two lowest values."""

    def __init__(self, num_channels: int) -> None:
        self._counts: list[list[Counter[float]]] = [
            [Counter(), Counter()] for _ in range(num_channels)
        ]
        self._total = 0

    def add(self, block: Inexact[np.ndarray, "n t"]) -> None:
        values = block.view(block.real.dtype)
        self._total += values.shape[1]
        for row, ends in zip(values, self._counts, strict=True):
            for signed, counts in zip((row, -row), ends, strict=True):
                top = signed.max()
                second = signed.max(where=signed < top, initial=-np.inf)
                counts.update({x: int((signed == x).sum()) for x in (top, second) if x > -np.inf})

    @property
    def clipped_share(self) -> Float[np.ndarray, " n"]:
        """The share of each channel's samples that pile up on its highest or lowest value."""
        return np.array([sum(map(_piled_up, ends)) for ends in self._counts]) / self._total

    @property
    def peaks(self) -> Float[np.ndarray, " n"]:
        """Each channel's largest size."""
        return np.array([max(*highs, *lows) for highs, lows in self._counts], float)


def _piled_up(counts: Counter[float]) -> int:
    if len(counts) < 2:
        return 0
    top, second = (counts[value] for value in sorted(counts, reverse=True)[:2])
    return top if top >= _PILE_UP_RATIO * second + _MARGIN_FOR_CHANCE else 0


def count_clipped(samples: np.ndarray) -> Float[np.ndarray, " n"]:
    """Counting the next value in is slow, so only channels that repeat an extreme are counted."""
    values = samples.view(samples.real.dtype)
    ends = (values.max(axis=1, keepdims=True), values.min(axis=1, keepdims=True))
    is_suspect = np.count_nonzero((values == ends[0]) | (values == ends[1]), axis=1) > 4
    counts = np.zeros(len(samples))
    if is_suspect.any():
        extremes = Extremes(is_suspect.sum())
        extremes.add(samples[is_suspect])
        counts[is_suspect] = extremes.clipped_share * samples.shape[1]
    return counts


class ClippingWatch:
    """Counts the clipped samples of `recording` as it is read, which spares a pass of its own."""

    def __init__(self, source: Recording) -> None:
        self._source, self._counts, self._seen = source, np.zeros(source.num_channels), 0

    @property
    def recording(self) -> Recording:
        return replace(self._source, fetch=self._fetch)

    @property
    def warnings(self) -> list[str]:
        if not self._counts.any():
            return []
        return [
            f"{channels_are(np.compress(self._counts > 0, self._source.channels))} clipped, in up "
            f"to {100 * self._counts.max() / self._seen:.2g}% of the samples. Clipping makes false "
            "sources: choose a stretch without it, or record at a lower gain."
        ]

    def _fetch(self, first: int, last: int) -> np.ndarray:
        samples = self._source.read(first, last)
        if last > self._seen:
            self._counts += count_clipped(samples[:, max(self._seen - first, 0) :])
            self._seen = last
        return samples
