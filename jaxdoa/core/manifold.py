"""What a solver knows of the array: a steering function, and a grid of directions to search.

Solvers see a direction only as the argument of `steering`. On a line it is the cosine of the angle
from the axis.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Int

from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import SensorArray, plane_wave_phases
from jaxdoa.core.lanes import stored
from jaxdoa.core.matrices import adjoint, pack, phasor, unpack

MAX_GRID_POINTS = 65536
_FEWEST_GRID_POINTS = 48
_LARGEST_TABLE = 2**22
# Below this many sensors, multiplying by the whole table is faster than merging its equal rows.
_FEWEST_SENSORS_TO_MERGE = 18


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Manifold:
    """An array and its search grid, on the device and in the working precision."""

    offsets: Float[Array, " n"]
    """Wavelengths from the array's centre, in channel order."""
    centre: Float[Array, ""]
    """Wavelengths from the origin of the user's positions to that centre."""
    period: Float[Array, ""]
    """Directions this far apart cannot be told apart. Infinite if no two in sight are alike."""
    grid: Float[Array, " k"]
    angles: Float[Array, " k"]
    """The grid in degrees."""
    grid_steering: Complex[Array, "n k"]
    table: Float[Array, "lags k"] | None
    """a aᴴ at every grid point, packed, with one row for each distinct lag. None if too large."""
    table_transposed: Float[Array, "k lags"] | None
    """A copy, because a product that transposes its left side takes a slower kernel."""
    lag_of_pair: Int[Array, "n n"] | None
    """The table's row for each pair of sensors. None if every pair has a row of its own."""
    order: Int[Array, " n"]
    """The channels, sorted along the axis."""
    wraps: bool = field(metadata={"static": True})
    """Whether the grid spans one period, so that its ends are neighbours."""
    is_uniform: bool = field(metadata={"static": True})
    is_symmetric: bool = field(metadata={"static": True})
    """Whether the array is its own mirror image about its centre."""

    @property
    def num_sensors(self) -> int:
        return len(self.offsets)

    @property
    def beamwidth(self) -> Float[Array, ""]:
        """The distance from a beam's peak to its first null, near enough."""
        return 1 / jnp.ptp(self.offsets)

    def phases(self, directions: Float[Array, " z"]) -> Float[Array, "n z"]:
        """The phase of each source at each sensor."""
        return plane_wave_phases(self.offsets, directions)

    def steering(self, directions: Float[Array, " z"]) -> Complex[Array, "n z"]:
        return phasor(self.phases(directions))

    def phase_slopes(self, directions: Float[Array, " z"]) -> Float[Array, "n z"]:
        """How fast each phase of `steering` turns with its source's direction."""
        return jnp.outer(2 * jnp.pi * self.offsets, jnp.ones_like(directions))

    def wrap(self, gaps: Array) -> Array:
        """Differences of direction, taken to the nearest alias."""
        period = jnp.minimum(self.period, 1e6)
        return gaps - period * jnp.round(gaps / period)

    def in_sight(self, directions: Array) -> Array:
        """Each direction's alias nearest to the middle of the grid, held to real angles."""
        middle = 0 if self.wraps else (self.grid[0] + self.grid[-1]) / 2
        return jnp.clip(middle + self.wrap(directions - middle), -1, 1)

    def spread(self, powers: Float[Array, " k"]) -> Complex[Array, "n n"]:
        """A diag(powers) Aᴴ: the covariance of independent sources on the grid."""
        if self.table is None:
            return (self.grid_steering * powers) @ adjoint(self.grid_steering)
        by_lag = self.table @ stored(powers)
        if self.lag_of_pair is None:
            return unpack(by_lag.reshape(self.num_sensors, -1))
        return unpack(by_lag.at[self.lag_of_pair].get(mode="promise_in_bounds"))

    def scan(self, matrix: Complex[Array, "n n"]) -> Float[Array, " k"]:
        """aᴴ matrix a at every grid point, for a Hermitian matrix."""
        if self.table is None:
            return (self.grid_steering.conj() * (matrix @ self.grid_steering)).real.sum(axis=0)
        by_lag = pack(matrix).reshape(-1)
        if self.lag_of_pair is not None:
            rows = self.lag_of_pair.reshape(-1)
            by_lag = jax.ops.segment_sum(by_lag, rows, len(self.table), mode="promise_in_bounds")
        return self.table_transposed @ stored(by_lag)


@lru_cache(maxsize=16)
def build_manifold(array: SensorArray, grid: int | tuple[float, ...], dtype: Any) -> Manifold:
    """`grid` is a number of points for each beamwidth, or the angles themselves in degrees."""
    if array.is_traced:
        raise InputError("Estimators need fixed positions: make the SensorArray outside jit.")
    centre = array.offsets.mean()
    offsets = array.offsets - centre
    period = 1 / array.pitch if array.pitch and array.pitch > 0.5 - 1e-9 else np.inf
    wraps = isinstance(grid, int) and bool(np.isfinite(period))
    if isinstance(grid, int):
        reach = min(1.0, period / 2)
        size = max(_FEWEST_GRID_POINTS, int(np.ceil(2 * reach * array.aperture * grid - 1e-6)))
    else:
        size = len(grid)
    if size > MAX_GRID_POINTS:
        raise InputError(
            f"The grid would need {size} points, and the limit is {MAX_GRID_POINTS}. The aperture "
            f"is {array.aperture:.4g} wavelengths: are positions and wavelength in the same unit?"
        )
    if isinstance(grid, int):
        cosines = np.linspace(reach, -reach, size + (not wraps), endpoint=not wraps)
    else:
        cosines = np.cos(np.deg2rad(grid))
    table, lag_of_pair = _lag_table(offsets, cosines)
    grid_steering = np.exp(2j * np.pi * np.outer(offsets, cosines)).astype(dtype)
    real = np.finfo(dtype).dtype
    manifold = Manifold(
        *(np.asarray(x, real) for x in (offsets, centre, period, cosines)),  # type: ignore[arg-type]
        angles=np.rad2deg(np.arccos(cosines)).astype(real),
        grid_steering=grid_steering,
        table=None if table is None else table.astype(real),
        table_transposed=None if table is None else table.T.astype(real, order="C"),
        lag_of_pair=lag_of_pair,
        order=np.argsort(offsets).astype(np.int32),
        wraps=wraps,
        is_uniform=array.is_uniform,
        is_symmetric=array.is_symmetric,
    )
    with jax.ensure_compile_time_eval():
        return jax.device_put(manifold)


def _lag_table(offsets: np.ndarray, cosines: np.ndarray) -> tuple[Any, Any]:
    lags = np.subtract.outer(offsets, offsets)
    distinct, lag_of_pair = lags.ravel(), None
    if len(offsets) >= _FEWEST_SENSORS_TO_MERGE:
        _, first, rows = np.unique(lags.round(9), return_index=True, return_inverse=True)
        if 2 * len(first) < lags.size:
            distinct, lag_of_pair = distinct[first], rows.reshape(lags.shape).astype(np.int32)
    if len(distinct) * len(cosines) > _LARGEST_TABLE:
        return None, None
    phases = 2 * np.pi * np.outer(distinct, cosines)
    return np.cos(phases) + np.sin(phases), lag_of_pair
