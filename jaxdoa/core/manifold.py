"""What a solver knows of the array: a steering function, and a grid of directions to search.

Solvers see a direction only as the argument of `steering`. It has one coordinate or more, so z
directions have shape (z,) or (d, z). `charts.py` gives their meaning for each kind of search, and
`grids.py` builds a manifold.
"""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Complex, Float, Inexact, Int

from jaxdoa.core.execution import stored
from jaxdoa.core.matrices import adjoint, apart, pack, squared, times_parts, unpack
from jaxdoa.core.responses import Response, plane_wave_phases, steering

Directions = Float[Array, "*coordinates z"]


# A sensor in a null of its pattern, 120 dB down, is left out of the derivative.
_NULL = 1e-12


def _mean_square(responses: Complex[Array, "n z"]) -> Float[Array, " z"]:
    return squared(responses).mean(axis=0) + 1e-20


def static() -> bool:
    """Marks a field that shapes the compiled program."""
    return field(metadata={"static": True})  # type: ignore[return-value]


@dataclass(frozen=True)
class Manifold:
    """An array and its search grid, on the device and in the working precision."""

    is_linear: ClassVar[bool]
    """Whether the phases are linear in the direction, as they are in cosines."""

    offsets: Float[Array, "n *d"]
    """Wavelengths from the array's centre, in channel order."""
    centre: Float[Array, "*d"]
    """Wavelengths from the origin of the user's positions to that centre."""
    frame: Array
    """What the chart needs to turn directions into angles."""
    beamwidth: Float[Array, ""]
    """The distance from a beam's peak to its first null, near enough."""
    period: Float[Array, ""]
    """First coordinates this far apart cannot be told apart. It may be infinite."""
    sector: Float[Array, " 2"] | None
    """The first and last angle at which sources are sought. The grid still covers the rest."""
    grid: Float[Array, "*coordinates k"]
    grid_steering: Complex[Array, "n k"]
    neighbours: Int[Array, "m k"] | None
    """With several coordinates, the points around each grid point, padded with the point itself."""
    table: Float[Array, "lags k"] | None
    """a aᴴ at every grid point, packed, with one row for each distinct lag. None if too large."""
    table_transposed: Float[Array, "k lags"] | None
    """A copy, because a product that transposes its left side takes a slower kernel."""
    lag_of_pair: Int[Array, "n n"] | None
    """The table's row for each pair of sensors. None if every pair has a row of its own."""
    order: Int[Array, " n"] | None
    """On a line, the channels sorted along the axis."""
    response: Response | None
    """None for an ideal array."""
    wraps: bool = static()
    """Whether a grid of one coordinate spans one period, so that its ends are neighbours."""
    is_uniform: bool = static()
    is_symmetric: bool = static()
    """Whether the array is a line that is its own mirror image."""

    @property
    def num_sensors(self) -> int:
        return len(self.offsets)

    @property
    def num_points(self) -> int:
        return self.grid.shape[-1]

    @property
    def num_coordinates(self) -> int:
        return 1 if self.grid.ndim == 1 else len(self.grid)

    @property
    def is_ideal(self) -> bool:
        """Whether every steering vector is a plane wave's phases, and nothing else."""
        return self.response is None

    @property
    def has_elevation(self) -> bool:
        """Whether it is searched."""
        return self.grid.ndim == 2

    def inverse_ranges(self, directions: Directions) -> Array | None:
        """In inverse wavelengths. None if all sources are distant."""
        return None

    def ranges(self, directions: Directions, variances: Array) -> tuple[Array, Array] | None:
        """And their standard errors, in the positions' unit."""
        return None

    def vectors(self, directions: Directions) -> Array:
        """What `offsets` are multiplied by to give phases, in turns."""
        return directions

    def to_degrees(self, directions: Directions) -> tuple[Array, Array]:
        """Angles and elevations, as users see them."""
        raise NotImplementedError

    def in_sight(self, directions: Directions) -> Directions:
        """The same directions, or the nearest real ones, in their standard form."""
        raise NotImplementedError

    def unit_lengths(self, directions: Directions) -> Array | float:
        """How far a unit of each coordinate moves a direction, in the unit of `beamwidth`."""
        return 1.0

    def advance(self, directions: Directions, step: Array) -> Directions:
        """The directions after a step in the unit of `beamwidth`, held to the range of the grid."""
        moved = directions + step
        return self.in_sight(moved) if self.wraps else jnp.clip(moved, *self.grid_ends)

    @property
    def grid_ends(self) -> tuple[Array, Array]:
        """The lowest and highest of a grid of one coordinate."""
        return jnp.minimum(self.grid[0], self.grid[-1]), jnp.maximum(self.grid[0], self.grid[-1])

    def phases(self, directions: Directions) -> Float[Array, "n z"]:
        """Of each source's plane wave at each sensor."""
        return plane_wave_phases(self.offsets, self.vectors(directions))

    def steering(self, directions: Directions) -> Complex[Array, "n z"]:
        """Scaled to a mean square of 1 in every direction, so that any array's beams compare."""
        unscaled = self._unscaled(directions)
        return unscaled if self.is_ideal else unscaled * lax.rsqrt(_mean_square(unscaled))

    def power_gains(self, directions: Directions) -> Float[Array, " z"]:
        """The mean square that `steering` takes out."""
        return _mean_square(self._unscaled(directions))

    def _unscaled(self, directions: Directions) -> Complex[Array, "n z"]:
        vectors = self.vectors(directions)
        return steering(self.offsets, vectors, self.response, self.inverse_ranges(directions))

    def phase_slopes(self, directions: Directions) -> Inexact[Array, "*coordinates n z"]:
        """The s for which j s ∘ a is the derivative of a by each coordinate, less a common phase.

        On an ideal array it is real. Elsewhere its imaginary part is the change of amplitude.
        """

        def along(tangent: Array) -> Array:
            tangents = (tangent + jnp.zeros_like(directions),)
            if self.is_ideal:
                return jax.jvp(self.phases, (directions,), tangents)[1]
            a, change = jax.jvp(self.steering, (directions,), tangents)
            turns = -1j * change * a.conj()
            return turns * (1 / (squared(a) + _NULL)) - turns.real.mean(axis=0)

        if directions.ndim == 1:
            return along(jnp.ones((), directions.dtype))
        units = jnp.eye(len(directions), dtype=directions.dtype)
        return jnp.stack([along(unit[:, None]) for unit in units])

    def beam_powers(self, weights: Inexact[Array, " n"]) -> Array:
        """|weights ∘ a|² at every grid point. One number on an ideal array."""
        if self.is_ideal:
            return squared(weights).sum()
        return squared(weights) @ squared(self.grid_steering)

    def wrap(self, gaps: Array) -> Array:
        """Differences of direction, taken the shorter way round."""
        period = jnp.minimum(self.period, 1e6)
        return gaps - period * jnp.round(gaps / period)

    def distances(self, first: Directions, second: Directions) -> Float[Array, "first second"]:
        """Between each of `first` and each of `second`, in the unit of `beamwidth`."""
        gaps = self.wrap(first[..., None] - second[..., None, :])
        return jnp.abs(gaps) if first.ndim == 1 else jnp.sqrt((gaps**2).sum(axis=0))

    def in_sector(self, directions: Directions) -> Bool[Array, " z"] | bool:
        """Whether sources are sought in each direction."""
        if self.sector is None:
            return True
        (first, last), angles = self.sector, self.to_degrees(self.in_sight(directions))[0]
        return (angles - first + 1e-3) % 360 <= last - first + 2e-3

    def std_in_degrees(self, directions: Directions, variances: Array) -> tuple[Array, Array]:
        """Of the angles and elevations, from the larger change that two standard errors make."""
        std, centre = jnp.sqrt(variances), jnp.stack(self.to_degrees(directions))
        probe = jnp.clip(2 * std, 1e-3, 1)

        def change(step: Array) -> Array:
            moved = jnp.stack(self.to_degrees(self.in_sight(directions + step)))
            return jnp.abs((moved - centre + 180) % 360 - 180)

        units = jnp.eye(directions.ndim, dtype=std.dtype).reshape(-1, *directions.shape[:-1], 1)
        scales = (std / probe).reshape(len(units), -1)
        parts = [
            jnp.maximum(change(unit * probe), change(-unit * probe)) * scale
            for unit, scale in zip(units, scales, strict=True)
        ]
        return tuple(jnp.minimum(jnp.sqrt(sum(part**2 for part in parts)), 180))

    def scaled(self, ratio: Array) -> Self:
        """The same array and grid at `ratio` times the frequency."""
        response = self.response and replace(
            self.response, frequency=self.response.frequency * ratio
        )
        moved = replace(
            self,
            offsets=self.offsets * ratio,
            centre=self.centre * ratio,
            beamwidth=self.beamwidth / ratio,
            response=response,
            table=None,
            table_transposed=None,
            lag_of_pair=None,
        )
        return replace(moved, grid_steering=moved.steering(self.grid))

    def spread(self, powers: Float[Array, " k"]) -> Complex[Array, "n n"]:
        """A diag(powers) Aᴴ: the covariance of independent sources on the grid."""
        if self.table is None:
            return (self.grid_steering * powers) @ adjoint(self.grid_steering)
        by_lag = self.table @ stored(powers)
        if self.lag_of_pair is None:
            return unpack(by_lag.reshape(self.num_sensors, -1))
        return unpack(by_lag.at[self.lag_of_pair].get(mode="promise_in_bounds"))

    def scan_product(self, left: Complex[Array, "n z"], right: Complex[Array, "n z"]) -> Array:
        """`scan` of a Hermitian left rightᴴ, which without a table is better left unformed."""
        if self.table is not None:
            return self.scan(left @ adjoint(right))
        beams = [times_parts(stored(adjoint(x)), apart(self.grid_steering)) for x in (left, right)]
        return (beams[0] * beams[1]).reshape(-1, self.num_points).sum(axis=0)

    def scan(self, matrix: Complex[Array, "n n"]) -> Float[Array, " k"]:
        """aᴴ matrix a at every grid point, for a Hermitian matrix."""
        if self.table_transposed is None:
            steering = apart(self.grid_steering)
            return (
                (steering * times_parts(stored(matrix), steering))
                .reshape(-1, self.num_points)
                .sum(axis=0)
            )
        by_lag = pack(matrix).reshape(-1)
        if self.lag_of_pair is not None:
            rows, lags = self.lag_of_pair.reshape(-1), self.table_transposed.shape[1]
            by_lag = jax.ops.segment_sum(by_lag, rows, lags, mode="promise_in_bounds")
        return self.table_transposed @ stored(by_lag)
