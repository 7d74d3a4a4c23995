"""The phase ramp that a blind calibration cannot find, and that a known direction fixes.

Delaying each sensor in proportion to its position moves every source alike, and leaves the data
as they were. So a blind calibration is right but for one shift, which a known source reveals.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.grids import grid_vectors
from jaxdoa.recordings.calibration import Calibration
from jaxdoa.recordings.directions import beamwidth

# In beamwidths.
LARGEST_SHIFT, _SAME_SHIFT = 1.0, 0.1
_MOST_CANDIDATES = 256


class Shift(NamedTuple):
    """From the known directions to the sources that were found for them."""

    vector: Float[np.ndarray, " 3"]
    scatter: float
    """The rms of what it leaves."""
    num_sightings: int
    power: float
    """Of the first known source, as a mean over all the frames."""
    inward: Float[np.ndarray, " 3"]
    """If those sources were found on the horizon, half a beamwidth away from it. Otherwise 0."""


def find_shift(
    known: Float[np.ndarray, "t k 3"],
    found: Float[np.ndarray, "t z 3"],
    powers: Float[np.ndarray, "t z"],
    array: SensorArray,
    strongest: bool,
) -> Shift | None:
    """From the directions of each frame. None if no source is near enough to a known one."""
    misses = found[:, None] - known[:, :, None]
    beams = misses * array.aperture
    candidates = beams[:, 0, 0] if strongest else beams.reshape(-1, 3)
    lengths = np.linalg.norm(candidates, axis=1)
    candidates = candidates[lengths < (np.inf if strongest else LARGEST_SHIFT)]
    if not len(candidates):
        return None
    beams = np.nan_to_num(beams, nan=1e9)

    def nearest(shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distances = np.linalg.norm(beams - shift, axis=-1)
        return distances.argmin(axis=-1), distances.min(axis=-1)

    def support(shift: np.ndarray) -> float:
        """How often a source lies at this shift from a known one. Small shifts are likelier."""
        prior = 1 if strongest else np.exp(-2 * shift @ shift)
        return prior * (1 / (1 + (nearest(shift)[1] / _SAME_SHIFT) ** 2)).sum()

    best = max(candidates[:: len(candidates) // _MOST_CANDIDATES + 1], key=support)
    slots, distances = nearest(best)
    is_seen = distances < 3 * _SAME_SHIFT
    matches = np.take_along_axis(misses, slots[..., None, None], axis=2)[:, :, 0][is_seen]
    vector = np.median(matches, axis=0)
    scatter = np.sqrt(((matches - vector) ** 2).sum(axis=1).mean())
    power = np.take_along_axis(powers, slots, axis=1)[:, 0].sum(where=is_seen[:, 0]) / len(powers)
    seen = np.take_along_axis(found, slots[..., None], axis=1)[is_seen]
    on_horizon = seen[np.linalg.norm(seen, axis=1) > 1 - 1e-4]
    inward = -on_horizon.sum(axis=0) * (2 * len(on_horizon) > len(seen)) / len(seen)
    return Shift(vector, scatter, len(matches), power, inward * beamwidth(array) / 2)


def shifted(blind: Calibration, array: SensorArray, shift: Float[np.ndarray, " 3"]) -> Calibration:
    """With the ramp that takes the sources found onto those known."""
    cycles = (array.coordinates - array.coordinates.mean(axis=0)) @ shift
    gains = blind.gains * np.exp(2j * np.pi * cycles)
    return replace(
        blind, gains=gains, delays=blind.delays - cycles / blind.reference, is_blind=False
    )


def ramp_in(
    gains: Complex[np.ndarray, " n"], array: SensorArray, known: Float[np.ndarray, " 3"]
) -> tuple[float, float]:
    """How far from `known` equal sensors would put its source, and `chance_of` so good a fit."""
    live, axes = gains != 0, array.principal_axes
    places = 2 * np.pi * (array.coordinates[live] - array.coordinates[live].mean(axis=0)) @ axes.T
    shifts = (grid_vectors(array) - known) @ axes.T
    aligned = np.exp(1j * (np.angle(gains[live]) - shifts @ places.T))
    # Of grating lobes, the nearest.
    best = np.argmax(np.abs(aligned.mean(axis=1)) - 0.05 * np.linalg.norm(shifts, axis=1))
    rest = np.linalg.lstsq(places, _about_their_mean(aligned[best]))[0]
    chance = chance_of(aligned[best] * np.exp(-1j * places @ rest), places)
    return float(np.linalg.norm(shifts[best] + rest)), chance


def chance_of(gains: Complex[np.ndarray, " n"], places: np.ndarray | None = None) -> float:
    """That phases drawn evenly from the circle are as near to equal as these.

    With `places`, in radians, they may be as near to any plane wave. It is the volume of a tube
    about those, over that of the phases' torus.
    """
    phases = _about_their_mean(gains[gains != 0])
    size = len(phases)
    places = np.zeros((size, 0)) if places is None else places
    ways = places.shape[1]
    tube = _log_ball(max(size - 1 - ways, 0), float(np.linalg.norm(phases)))
    waves = _log_ball(ways, 1) + (np.log(size) + np.linalg.slogdet(places.T @ places)[1]) / 2
    return float(np.exp(min(tube + waves - (size - 1) * np.log(2 * np.pi), 0)))


def _about_their_mean(gains: np.ndarray) -> np.ndarray:
    phases = np.angle(gains * np.exp(1j * np.angle(gains)).sum().conj())
    return phases - phases.mean()


def _log_ball(dimensions: int, radius: float) -> float:
    return dimensions * math.log(math.pi**0.5 * radius + 1e-12) - math.lgamma(dimensions / 2 + 1)
