"""The ways in which channels are commonly miswired. An order gives each channel's position."""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations

import numpy as np

Order = tuple[np.ndarray, str]


def common_mistakes(suspects: Sequence[int], names: Sequence[int]) -> list[Order]:
    """Each once, in words that use the channels' `names`. Only `suspects` are swapped."""
    size = len(names)
    ends = range(size) if size <= len(suspects) else [0, size // 2 - 1, size // 2, size - 1]
    kinds = _swaps(size, suspects, names), _reversals(size, ends, names), _patterns(size, names)
    distinct: dict[bytes, Order] = {}
    for order, words in chain(*kinds):
        distinct.setdefault(order.tobytes(), (order, words))
    return list(distinct.values())


def _swaps(size: int, suspects: Sequence[int], names: Sequence[int]) -> Iterator[Order]:
    """Each pair of `suspects`, the nearest first."""
    for first, second in sorted(combinations(sorted(suspects), 2), key=np.ptp):
        order = np.arange(size)
        order[[first, second]] = second, first
        yield order, f"channels {names[first]} and {names[second]} are swapped"


def _reversals(size: int, ends: Sequence[int], names: Sequence[int]) -> Iterator[Order]:
    """Each run of four channels or more between two of `ends`, short of the whole array."""
    for first, last in combinations(sorted(set(ends)), 2):
        if 3 <= last - first < size - 1:
            order = np.arange(size)
            order[first : last + 1] = order[first : last + 1][::-1].copy()
            yield order, f"channels {names[first]} to {names[last]} are in reverse order"


def _patterns(size: int, names: Sequence[int]) -> Iterator[Order]:
    """What converters, cables of several channels, and grids read the wrong way make of all."""
    plain = np.arange(size)
    evens_first = np.concatenate([plain[::2], plain[1::2]])
    yield evens_first, "the channels are interleaved: the even positions come first, then the odd"
    yield evens_first.argsort(), "the channels are interleaved: they alternate between two halves"
    for width in (n for n in range(2, size // 2 + 1) if size % n == 0):
        blocks = plain.reshape(-1, width)
        zigzag = np.where(np.arange(len(blocks))[:, None] % 2, blocks[:, ::-1], blocks)
        yield blocks[:, ::-1].ravel(), f"each group of {width} channels is in reverse order"
        yield zigzag.ravel(), f"every second group of {width} channels is in reverse order"
        yield blocks.T.ravel(), f"the channels are interleaved: they take positions {width} apart"
    for first in (1, size // 2, size - 1):
        yield np.roll(plain, first), f"the channels are rotated: channel {names[first]} comes first"
