"""For a source that was found, the other directions that give the same data, in degrees."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from jaxdoa.core.ambiguity import (
    ALIAS_HEIGHT,
    MIRROR_GAP,
    WIDEST_MISS,
    Symmetry,
    grating_lobes,
    lobe_heights,
    normal_to,
)
from jaxdoa.core.angles import angles_of, unit_vectors
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.result import Estimate

_MOST_NAMED = 6

Direction = tuple[float, float]
"""An angle and an elevation, which is NaN on a line."""


class Ambiguities(NamedTuple):
    """A source, and what it cannot be told from."""

    source: Direction
    mirror: Direction | None
    """Its image in a flat array."""
    aliases: list[Direction]
    """Its grating lobes, on its own side of a flat array."""
    limit: float
    """Below this share of the source's frequency, no direction would have an alias."""

    @property
    def message(self) -> str:
        """Empty if there are none."""
        others = [*filter(None, [self.mirror]), *self.aliases]
        words = f"The source at {in_words([self.source])} could as well be at {in_words(others)}."
        return words if others else ""


def in_words(directions: list[Direction]) -> str:
    """'60.0° or 120.0°', with any elevations, and no more than a reader can take in."""
    named = [
        f"{angle:.1f}°" + (f" (elevation {up:+z.1f}°)" if np.isfinite(up) else "")
        for angle, up in directions[:_MOST_NAMED]
    ]
    spare = len(directions) - _MOST_NAMED
    return " or ".join(named + [f"{spare} others"] * (spare > 0))


def ambiguities_of(
    found: Estimate,
    k: int,
    array: SensorArray,
    ratios: np.ndarray,
    sector: tuple[float, float] | None,
) -> Ambiguities:
    """Of source `k`, heard in bins at `ratios` times the array's frequency."""
    source = float(found.angles[k]), float(found.elevations[k])
    shares = np.ones(1) if found.bin_powers is None else found.bin_powers[k] + 1e-30
    shares = shares / shares.sum(dtype=float)
    axes = array.sensed_axes if found.speed_ratios is None else np.eye(3)[:2]
    places = array.coordinates @ axes.T
    lobes = grating_lobes(places * (shares @ ratios))
    heights = sum(x * lobe_heights(places * y, lobes) for x, y in zip(shares, ratios, strict=True))
    lobes = lobes[heights > ALIAS_HEIGHT]

    angle, up = np.deg2rad(source)
    error = np.deg2rad(float(found.std[k]))
    error *= np.sin(angle) + error if array.is_line else np.cos(up)
    if found.elevation_std is not None:
        error = np.hypot(error, np.deg2rad(float(found.elevation_std[k])) * np.sin(up))
    reach = min(3 * error, WIDEST_MISS / max(array.aperture, 1)) + 1e-6
    if array.is_line:
        cosines = np.sort(np.cos(angle) + lobes[:, 0])[::-1]
        others = np.rad2deg(np.arccos(cosines[np.abs(cosines) < 1 + reach].clip(-1, 1)))
        mirror, aliases = None, [(float(x), np.nan) for x in others]
    else:
        symmetry = Symmetry(np.vstack([np.zeros(3), lobes @ axes]), normal_to(axes))
        mirror, aliases = _images(symmetry, angle, up, found.elevation_std is None, reach)
    if found.speed_ratios is not None:
        # The elevation then only stands for a speed.
        source, mirror, aliases = (source[0], np.nan), None, [(x, np.nan) for x, _ in aliases]

    def is_sought(direction: Direction) -> bool:
        return sector is None or (direction[0] - sector[0]) % 360 <= sector[1] - sector[0]

    mirror = mirror if mirror and is_sought(mirror) else None
    limit = np.linalg.norm(lobes, axis=1).min(initial=np.inf) / 2
    return Ambiguities(source, mirror, [*filter(is_sought, aliases)], float(limit))


def _images(
    symmetry: Symmetry, azimuth: float, up: float, is_known: bool, reach: float
) -> tuple[Direction | None, list[Direction]]:
    vector = unit_vectors(azimuth, up, np)
    images, misses = symmetry.images(vector[:, None], up if is_known else None, np)
    images, fits = images[..., 0], misses[..., 0] < reach
    near, far = (list(zip(*np.array(angles_of(x, np)).tolist(), strict=True)) for x in images)
    has_mirror = fits[1, 0] and np.linalg.norm(images[1, :, 0] - vector) > MIRROR_GAP
    return far[0] if has_mirror else None, list(compress(near[1:], fits[0, 1:]))
