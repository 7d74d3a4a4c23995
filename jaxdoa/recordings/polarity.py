"""Finds channels that are wired the wrong way round, without knowing any source's direction.

A delay moves the peak of two channels' cross-correlation, and an inversion turns it over. The two
can be told apart only if the channels share a wide band: a tone's correlation has no single peak.
"""

import numpy as np
from jaxtyping import Complex, Float, Int

_NEIGHBOURS = 4
_OVERSAMPLING = 4
# The highest peak must pass the highest of the other sign by this factor,
_DOMINANCE = 1.25
# and what unrelated channels would give by this many standard deviations.
_SIGNIFICANCE = 6
# Its lead over the other sign must be this many too, or noise may have made it.
_LEAD = 4
# Bins this far below the strongest may hold only its leakage.
_FLOOR = 1e-6
_LEAKING_BINS = 24


def neighbour_pairs(positions: Float[np.ndarray, "n d"]) -> Int[np.ndarray, "p 2"]:
    """Each sensor with its nearest few, every pair once."""
    pairs = {
        (min(n, m), max(n, m))
        for n, place in enumerate(positions)
        for m in np.linalg.norm(positions - place, axis=1).argsort(kind="stable")[: _NEIGHBOURS + 1]
        if m != n
    }
    return np.array(sorted(pairs), int).reshape(-1, 2)


def polarities(
    pairs: Int[np.ndarray, "p 2"],
    cross: Complex[np.ndarray, "p f"],
    power: Float[np.ndarray, "n f"],
    num_frames: int,
) -> Int[np.ndarray, " n"]:
    """+1 for a channel wired like most of those it is linked to, -1 if inverted, 0 if unknown."""
    signs = _pair_signs(pairs, cross, power, num_frames)
    agreement = np.zeros((len(power), len(power)), np.int32)
    agreement[tuple(pairs.T)] = signs
    agreement += agreement.T
    polarity = np.zeros(len(power), int)
    unseen = np.abs(agreement).any(axis=1)
    while unseen.any():
        group = _grow_group(agreement, int((np.abs(agreement).sum(axis=1) * unseen).argmax()))
        group *= unseen
        unseen &= group == 0
        if np.count_nonzero(group) > 2:
            polarity += group * np.sign(group.sum())
    # One contrary pair does not convict a channel, and nor do votes that are split.
    votes = agreement * np.outer(polarity, polarity)
    support, doubt = (votes > 0).sum(axis=1), (votes < 0).sum(axis=1)
    return np.where((support > 2 * doubt) & ((polarity > 0) | (support > 1)), polarity, 0)


def _pair_signs(
    pairs: np.ndarray, cross: np.ndarray, power: np.ndarray, num_frames: int
) -> np.ndarray:
    floored = power + _FLOOR * power.max(axis=1, keepdims=True) + np.finfo(float).tiny
    floored += _leakage(power)
    coherence = cross / np.sqrt(floored)[pairs].prod(axis=1)
    size = 2 * _OVERSAMPLING * power.shape[1]
    correlation = np.fft.irfft(coherence, size) * size / 2
    high, low = correlation.max(axis=1), -correlation.min(axis=1)
    chance = np.sqrt(power.shape[1] / (2 * num_frames))
    is_clear = np.maximum(high, low) > np.maximum(
        _DOMINANCE * np.minimum(high, low), _SIGNIFICANCE * chance
    )
    return np.sign(high - low) * (is_clear & (np.abs(high - low) > _LEAD * chance))


def _leakage(power: np.ndarray) -> np.ndarray:
    """Ten times what a Hann window may spill into each bin. That has another frequency's phases."""
    from scipy.ndimage import convolve1d

    gaps = np.arange(2, _LEAKING_BINS)
    skirt = 10 / (np.pi * gaps * (gaps**2 - 1)) ** 2
    return convolve1d(power, np.concatenate([skirt[::-1], np.zeros(3), skirt]), mode="constant")


def _grow_group(agreement: np.ndarray, seed: int) -> np.ndarray:
    """Signs relative to `seed` for all that are linked to it, the best supported first."""
    group = np.zeros(len(agreement), int)
    votes = np.zeros(len(agreement), int)
    group[seed], newest = 1, seed
    while True:
        votes += group[newest] * agreement[newest]
        open_votes = np.abs(votes) * (group == 0)
        if not open_votes.any():
            return group
        newest = int(open_votes.argmax())
        group[newest] = np.sign(votes[newest])
