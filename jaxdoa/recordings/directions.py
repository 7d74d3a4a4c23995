"""Directions as vectors, in which distances mean the same on every array and never wrap."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Complex, Float

from jaxdoa.core.angles import unit_vectors
from jaxdoa.core.geometry import SensorArray
from jaxdoa.estimators.diagnosis.api import is_plane_wave

# A small array's beam is wide, but its sources are still told apart by much less.
_FEWEST_BEAMS_IN_A_RADIAN = 3.0


def cosines(degrees: Any) -> np.ndarray:
    """In float64."""
    return np.cos(np.deg2rad(np.asarray(degrees, float)))


def vectors_of(array: SensorArray, angles: Any, elevations: Any) -> Float[np.ndarray, "... 3"]:
    """Of angles in the array's convention. An elevation of NaN is taken as 0."""
    if array.is_line:
        return cosines(angles)[..., None] * array.axis
    return vectors_toward(array, angles, np.nan_to_num(elevations))


def vectors_toward(
    array: SensorArray, azimuths: Any, elevations: Any
) -> Float[np.ndarray, "... 3"]:
    """The part of each unit vector that the array can sense: along its line, or in its plane."""
    around, up = np.deg2rad(np.broadcast_arrays(azimuths, elevations), dtype=float)
    units = np.moveaxis(unit_vectors(around, up, np), 0, -1)
    return units @ array.spanned_axes.T @ array.spanned_axes


def steering_of(array: SensorArray, found: Any, ratios: Any) -> Complex[np.ndarray, "bins n z"]:
    """Of an estimate's sources, at each of these multiples of the array's frequency."""
    if not is_plane_wave(found, array):
        sources = found.angles, np.nan_to_num(found.elevations), found.ranges
        by_bin = np.asarray(_steering_by_bin(array, np.ravel(ratios), *sources))[..., found.valid]
        return by_bin.reshape(*np.shape(ratios), *by_bin.shape[1:])
    vectors = vectors_of(array, found.angles, found.elevations)[found.valid]
    return np.exp(2j * np.pi * np.multiply.outer(ratios, array.coordinates @ vectors.T))


@jax.jit
def _steering_by_bin(array: SensorArray, ratios: Any, *sources: Any) -> Any:
    return jax.vmap(lambda ratio: array.scaled(ratio).steering(*sources))(ratios)


def angles_toward(array: SensorArray, azimuths: Any) -> np.ndarray:
    """Level directions in the array's convention."""
    if not array.is_line:
        return np.asarray(azimuths, float) % 360
    return np.rad2deg(np.arccos(np.clip(vectors_toward(array, azimuths, 0) @ array.axis, -1, 1)))


def beamwidth(array: SensorArray) -> float:
    """As a distance between vectors, or in radians at broadside."""
    return 1 / max(array.aperture, _FEWEST_BEAMS_IN_A_RADIAN)
