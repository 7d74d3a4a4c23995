"""Other directions that give an array the same data: mirror images, and aliases."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxdoa.core.angles import unit_vectors

ALIAS_HEIGHT = 0.9
"""A grating lobe that keeps this share of a source's power is an alias."""
WIDEST_MISS = 0.25
"""An image counts if it is within three standard errors of real, and within this many beams."""
MIRROR_GAP = 0.02
"""A direction nearer than this to its mirror image, in radians, lies in the array's plane."""
# No two unit vectors are further apart than 2, and an estimate's error may add to that.
_LONGEST_SHIFT = 2.2
_MOST_CANDIDATES = 4096
_MOST_LOBES = 256


class Symmetry(NamedTuple):
    """What may be done to a unit vector, off a line, without changing the data."""

    shifts: Float[Any, "m 3"]
    """Any of these may be added. One of zero stands for the mirror image."""
    normal: Float[Any, " 3"]
    """The part along this is not sensed. Zero if the array is solid."""

    def images(self, vectors: Any, elevation: Any = None, xp: Any = jnp) -> tuple[Any, Any]:
        """The real directions nearest to each shifted vector, and by how much they miss it.

        The first axis of both is the side of the array: the vector's own, and then the other.
        """
        normal = self.normal[:, None, None]
        rise = (vectors[:, None] * normal).sum(axis=0)
        moved = vectors[:, None] - rise * normal + self.shifts.T[:, :, None]
        sides = xp.stack([xp.where(rise < 0, -side, side) for side in (1, -1)])[:, None]
        images = nearest_directions(moved, sides * normal, elevation, xp)
        misses = images - (images * normal).sum(axis=1, keepdims=True) * normal - moved
        return images, xp.sqrt((misses**2).sum(axis=1))


def normal_to(axes: Float[np.ndarray, "d 3"]) -> Float[np.ndarray, " 3"]:
    """The direction that a flat array with these axes does not sense. Zero for a solid one."""
    return np.cross(axes[0], axes[1]) * (len(axes) == 2)


def nearest_directions(sensed: Any, normal: Any, elevation: Any, xp: Any) -> Any:
    """Unit vectors toward `normal`, at `elevation` if given. Coordinates are on axis -3."""
    whole = sensed + normal * xp.sqrt(xp.maximum(1 - (sensed**2).sum(axis=-3, keepdims=True), 0))
    if elevation is None:
        return whole / xp.sqrt((whole**2).sum(axis=-3, keepdims=True) + 1e-30)
    east, north, _ = xp.moveaxis(whole, -3, 0)
    return xp.moveaxis(unit_vectors(xp.arctan2(north, east), elevation, xp), 0, -3)


def grating_lobes(places: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "m d"]:
    """The shifts of direction that turn all phases by nearly whole cycles, shortest first.

    Such a shift does so on the shortest baselines, which leaves few candidates. These are then
    fitted to ever more sensors, since a small error grows with the length of the baseline.
    """
    arms = places - places[np.linalg.norm(places - places.mean(axis=0), axis=1).argmin()]
    arms = arms[np.linalg.norm(arms, axis=1).argsort()]
    basis, dimensions = _short_basis(arms), places.shape[1]
    most = int(_MOST_CANDIDATES ** (1 / dimensions)) // 2
    cycles = np.minimum(_LONGEST_SHIFT * np.linalg.norm(basis, axis=1), most).astype(int)
    whole = np.indices(2 * cycles + 1).reshape(dimensions, -1).T - cycles
    shifts = whole[whole.any(axis=1)] @ np.linalg.pinv(basis).T
    for count in 2 ** np.arange(2, np.log2(len(arms)) + 2).astype(int):
        near = arms[:count] - arms[:count].mean(axis=0)
        turns = np.exp(2j * np.pi * shifts @ near.T)
        beams = turns.mean(axis=1, keepdims=True)
        errors = np.angle(turns * beams.conj()) / (2 * np.pi)
        shifts = (shifts - errors @ np.linalg.pinv(near, 1e-3).T)[np.abs(beams[:, 0]) > 0.5]
    lengths = np.linalg.norm(shifts, axis=1)
    is_lobe = (lobe_heights(arms, shifts) > ALIAS_HEIGHT) & (lengths < _LONGEST_SHIFT)
    # A candidate may have slid into the main lobe, where no phase turns by a cycle.
    is_lobe &= np.ptp(shifts @ arms.T, axis=1) > 0.5
    shifts = shifts[is_lobe][lengths[is_lobe].argsort(kind="stable")]
    first = np.unique(shifts.round(4) + 0, axis=0, return_index=True)[1]
    return shifts[np.sort(first)[:_MOST_LOBES]]


def lobe_heights(places: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """The share of a source's power in a beam that is steered `shifts` away from it."""
    return np.abs(np.exp(2j * np.pi * shifts @ places.T).mean(axis=-1)) ** 2


def _short_basis(arms: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "d d"]:
    """Short baselines that are far from parallel."""
    lengths = np.linalg.norm(arms, axis=1)
    arms, lengths = (x[lengths > 1e-3 * lengths.max()] for x in (arms, lengths))
    basis, outside = [], arms
    for _ in range(arms.shape[1]):
        best = ((outside**2).sum(axis=1) / lengths**3).argmax()
        basis.append(arms[best])
        outside = outside - outside @ np.linalg.pinv(outside[best, None]) @ outside[best, None]
    return np.array(basis)
