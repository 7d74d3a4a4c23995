"""Finds clipping without knowing the recorder's full scale."""

from collections import Counter

import numpy as np
from jaxtyping import Float, Inexact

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


def is_clipped(samples: np.ndarray) -> bool:
    """Counting the next value in is slow, so only channels that repeat an extreme are counted."""
    values = samples.view(samples.real.dtype)
    ends = (values.max(axis=1, keepdims=True), values.min(axis=1, keepdims=True))
    suspects = samples[np.count_nonzero((values == ends[0]) | (values == ends[1]), axis=1) > 4]
    if not suspects.size:
        return False
    extremes = Extremes(len(suspects))
    extremes.add(suspects)
    return bool(extremes.clipped_share.any())
