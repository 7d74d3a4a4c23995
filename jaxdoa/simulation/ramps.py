"""The phase ramp between found and true gains, which no data reveal and a score may forgive."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxdoa.bounds.directions import ramp_is_free
from jaxdoa.core.angles import angles_of
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.loop import choose
from jaxdoa.core.matrices import add_diagonal, phasor, solve, squared
from jaxdoa.core.responses import steering
from jaxdoa.simulation.draw import direction_vectors
from jaxdoa.simulation.trials import Truth

_RAMPS_PER_BEAMWIDTH = 3
# Along each axis of a line, a plane and a volume.
_MOST_BEAMWIDTHS_OF_RAMP = {1: 80, 2: 5, 3: 2}


class Ramps(NamedTuple):
    """Those that an array can have."""

    axes: Float[np.ndarray, "d 3"]
    """The directions in which the sensors spread, and a ramp can run."""
    offsets: Float[Any, "n d"]
    """Wavelengths along them from the mean of the `reference` sensors, about which a ramp turns."""
    reference: Any
    """The trusted sensors, or all if there are none. They set the gains' common factor."""
    are_free: bool
    """False if the trusted sensors rule them out."""
    shifts: Float[Any, "d k"]
    """The shifts of the direction cosines to search."""


def ramps_of(array: SensorArray, trusted: set[int]) -> Ramps:
    reference = np.isin(np.arange(len(array)), list(trusted or range(len(array))))
    axes = array.axis[None] if array.is_line else array.principal_axes
    places = array.coordinates @ axes.T

    def shifts(extent: float) -> np.ndarray:
        # Up to 1 in a cosine. Whole powers of two, so that few geometries compile again.
        span = 1 / max(1.0, extent / _MOST_BEAMWIDTHS_OF_RAMP[len(axes)])
        reach = 2 ** int(np.ceil(np.log2(1 + _RAMPS_PER_BEAMWIDTH * span * extent)))
        return np.linspace(-span, span, 2 * reach + 1)

    return Ramps(
        axes,
        places - places[reference].mean(axis=0),
        reference,
        ramp_is_free(array, trusted),
        np.reshape(np.meshgrid(*map(shifts, np.ptp(places, axis=0))), (len(axes), -1)),
    )


def with_ramp(truth: Truth, ramp: Float[Array, " d"], ramps: Ramps) -> Truth:
    """The other truth, with this ramp in its gains, that gives the same data, or the nearest."""
    vectors, elevations = direction_vectors(truth.angles, truth.elevations), None
    if truth.elevations is None:
        angles = jnp.rad2deg(jnp.arccos(jnp.clip(vectors - ramp, -1, 1)))
    else:
        vectors -= (ramp @ ramps.axes)[:, None]
        if len(ramp) == 2:
            normal = jnp.cross(*ramps.axes)
            above = normal @ vectors
            rest = jnp.sqrt(jnp.maximum(1 - squared(ramps.axes @ vectors).sum(axis=0), 0))
            # A source in the plane goes to its upper side, which is the one that is searched.
            side = jnp.where(jnp.abs(above) < 1e-6, normal[2], above)
            vectors += normal[:, None] * (jnp.copysign(rest, side) - above)
        angles, elevations = angles_of(vectors)
    gains = truth.gains * phasor(2 * jnp.pi * ramps.offsets @ ramp)
    return choose((ramp == 0).all(), truth, Truth(angles, gains, truth.noise, elevations))


def ramp_between(found: Array, truth: Array, ramps: Ramps) -> Float[Array, " d"]:
    """The least-squares slope, as a shift of the cosines, of the phases of found / truth."""
    ratio = found * truth.conj()
    heard = ratio != 0
    turns = jnp.where(heard, phasor(jnp.angle(ratio)), 0)
    # The phases wrap, so a search comes first. Of ramps that alias, it takes the gentlest.
    fits = squared(turns @ steering(ramps.offsets, ramps.shifts).conj())
    coarse = ramps.shifts[:, (fits * (1 - 0.01 * jnp.abs(ramps.shifts).sum(axis=0))).argmax()]
    left = turns * phasor(-2 * jnp.pi * ramps.offsets @ coarse)
    phases = jnp.angle(left * left.sum().conj())
    reference = ramps.reference & heard
    common = (phases * reference).sum() / jnp.maximum(reference.sum(), 1)
    arms = ramps.offsets.T * heard
    slope = solve(add_diagonal(arms @ arms.T, 1e-30), arms @ (phases - common)[:, None])[:, 0]
    return jnp.where((jnp.angle(ratio) == 0).all(), 0, coarse + slope / (2 * jnp.pi))
