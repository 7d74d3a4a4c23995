"""Ambient noise: a field of plane waves, which neighbouring sensors share."""

from functools import lru_cache
from typing import Literal, Self

import numpy as np
from jaxtyping import Complex
from pydantic import Field, model_validator
from scipy.special import ive

from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import SensorArray
from jaxdoa.simulation.settings import Settings


class NoiseField(Settings):
    """`[noise.field]`: Gaussian noise from all directions, from the horizon, or from part of it."""

    kind: Literal["spherical", "cylindrical", "directional"]
    share: float = Field(0.9, ge=0, le=1)
    """Of the noise's variance. The rest is each sensor's own."""
    angle: float | None = Field(None, ge=0, le=360)
    """The centre of a directional field, in degrees as the sources' angles."""
    spread: float | None = Field(None, ge=0.1, le=360)
    """In degrees, 1 / √κ of its von Mises density: if small, the standard deviation."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if {self.angle is not None, self.spread is not None} != {self.kind == "directional"}:
            raise InputError("A directional field needs angle and spread, and no other has them.")
        return self


@lru_cache(maxsize=8)
def coherence(field: NoiseField, array: SensorArray) -> Complex[np.ndarray, "n n"]:
    """The field's covariance at unit power. The horizon is the x-y plane, or holds a line."""
    places = np.outer(array.offsets, [1, 0, 0]) if array.is_line else array.coordinates
    x, y, z = (np.subtract.outer(along, along) for along in 2 * np.pi * places.T)
    if field.kind == "spherical":
        return np.sinc(np.sqrt(x**2 + y**2 + z**2) / np.pi) + 0j
    focus, centre = np.deg2rad(field.spread or np.inf) ** -2, np.deg2rad(field.angle or 0)
    # The mean of exp(a cos θ + b sin θ) over a circle is I₀(√(a² + b²)).
    size = np.sqrt((focus * np.cos(centre) + 1j * x) ** 2 + (focus * np.sin(centre) + 1j * y) ** 2)
    return ive(0, size) / ive(0, focus) * np.exp(size.real - focus)
