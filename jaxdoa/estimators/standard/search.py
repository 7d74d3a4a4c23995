"""Minima of a quadratic form aᴴ X a over directions: found on the grid, then polished off it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from jaxtyping import Bool, Complex, Float

from jaxdoa.core.charts import Plane
from jaxdoa.core.loop import fixed_point, iterate
from jaxdoa.core.manifold import Directions, Manifold
from jaxdoa.core.matrices import squared
from jaxdoa.core.peaks import highest_peaks, ranks, vertices
from jaxdoa.estimators.inference.scoring import along_slopes

Form = Callable[[Complex[Array, "n m"]], Complex[Array, "n m"]]
"""Multiplies columns by the Hermitian matrix X. A pytree, so that derivatives can follow X."""

# These five are in beamwidths. Newton's method squares its error, so the last step leaves none.
_LAST_STEP = 3e-4
_SAME_DIRECTION = 3e-3
_LONGEST_STEP = 1 / 16
_DETOURS = (0.3, -0.3, 0.15, -0.15, 0.07, -0.07)
_DETOURS_ON_A_COARSE_GRID = (0.8, -0.8, 0.35, -0.35, 0.12, -0.12)

_MAX_STEPS = 40
_DEEP_SHARE_OF_MEAN = 0.1
_SPARE_STARTS = 4
_NEAR_A_NULL = 1e-3


class Minima(NamedTuple):
    directions: Directions
    values: Float[Array, " z"]


def form_of(matrix: Complex[Array, "n n"]) -> Form:
    return Partial(jnp.matmul, matrix)


def spare_starts(manifold: Manifold) -> int:
    """A grid of two coordinates is too coarse to rank its peaks, so more of them are polished."""
    return _SPARE_STARTS * (manifold.grid.ndim - 1)


def polish(form: Form, manifold: Manifold, starts: Directions, sensors: Any = None) -> Minima:
    """Newton's method from each start. A step's limit halves whenever the direction turns back.

    `sensors` gives the `steering` and `phase_slopes` in the manifold's place.
    """
    sensors = sensors or manifold
    form, starts = lax.stop_gradient((form, starts))

    def step(state: tuple[Minima, Array, Array]) -> tuple[tuple[Minima, Array, Array], Array]:
        (directions, _), last, limit = state
        values, gradient, curvature = _derivatives(form, sensors, manifold, directions)
        uphill = gradient * last if last.ndim == 1 else (gradient * last).sum(axis=0)
        limit = jnp.where(uphill > 0, limit / 2, limit)
        move = _newton(gradient, curvature, limit)
        moved = manifold.advance(directions, move)
        change = jnp.abs((moved - directions) * manifold.unit_lengths(moved)).max()
        return (Minima(moved, values), move, limit), change / manifold.beamwidth

    zeros = jnp.zeros(starts.shape[-1], starts.dtype)
    limit = zeros + _LONGEST_STEP * starts.ndim * manifold.beamwidth
    start = (Minima(starts, zeros), jnp.zeros_like(starts), limit)
    minima = iterate(step, start, tolerance=_LAST_STEP, max_steps=_MAX_STEPS).state[0]
    if not isinstance(manifold, Plane):
        return minima
    # Beyond the horizon a source's grating lobe is as deep as the source. On it, it is not.
    steering = sensors.steering(manifold.in_sight(minima.directions))
    return minima._replace(values=(steering.conj() * form(steering)).real.sum(axis=0))


def following(form: Form, manifold: Manifold, minima: Directions) -> Directions:
    """The same minima, with their derivative by the form."""
    return fixed_point(_plain_step, minima, (form, manifold))


def _plain_step(directions: Directions, data: tuple[Form, Manifold]) -> Directions:
    form, manifold = data
    _, gradient, curvature = _derivatives(form, manifold, manifold, directions)
    return manifold.advance(directions, _newton(gradient, curvature, manifold.beamwidth))


def _derivatives(
    form: Form, sensors: Any, manifold: Manifold, directions: Directions
) -> tuple[Array, ...]:
    """The form, with half its gradient and half its curvature, as if the chart were flat."""
    steering, slopes = sensors.steering(directions), sensors.phase_slopes(directions)
    if directions.ndim == 2:
        slopes /= (jnp.ones_like(directions) * manifold.unit_lengths(directions))[:, None]
    ways = list(slopes.reshape(-1, *steering.shape))
    columns = [steering, *(slope * steering for slope in ways)]
    image, *images = jnp.split(form(jnp.concatenate(columns, axis=1)), len(columns), axis=1)
    terms = steering.conj() * image
    # The second derivative of a is taken as -|s|² a, which near a pattern's null would be huge.
    sizes = squared(steering)
    bends = terms.real if manifold.is_ideal else terms.real * sizes / (sizes + _NEAR_A_NULL)
    curvature = [
        (columns[1 + i].conj() * images[j] - ways[i].conj() * ways[j] * bends).real.sum(axis=0)
        for i in range(len(ways))
        for j in range(i, len(ways))
    ]
    return terms.real.sum(axis=0), along_slopes(slopes, terms), jnp.stack(curvature)


def _newton(gradient: Array, curvature: Float[Array, "distinct z"], limit: Array) -> Array:
    """Newton's step, with the curvature raised until the step is downhill and within the limit."""
    tiny = jnp.finfo(gradient.dtype).eps ** 2
    if gradient.ndim == 1:
        return -gradient / jnp.maximum(curvature[0], jnp.abs(gradient) / limit + tiny)
    if len(gradient) > 2:
        return jax.vmap(_newton_in_general, (1, 1, 0), 1)(
            gradient, curvature, limit + 0 * gradient[0]
        )
    (x, y), (xx, xy, yy) = gradient, curvature
    gap = jnp.sqrt(((xx - yy) / 2) ** 2 + xy**2 + tiny)
    least = jnp.maximum((xx + yy) / 2 - gap, jnp.sqrt(x**2 + y**2 + tiny) / limit)
    middle, skew = least + gap, (xx - yy) / 2
    downhill = jnp.stack([xy * y - (middle - skew) * x, xy * x - (middle + skew) * y])
    return downhill / (least * (least + 2 * gap))


def _newton_in_general(gradient: Array, upper: Array, limit: Array) -> Array:
    matrix = (
        jnp.zeros((len(gradient),) * 2, upper.dtype).at[np.triu_indices(len(gradient))].set(upper)
    )
    values, axes = jnp.linalg.eigh(matrix, UPLO="U", symmetrize_input=False)
    least = jnp.maximum(values[0], jnp.linalg.norm(gradient) / limit + jnp.finfo(upper.dtype).tiny)
    return -axes @ (gradient @ axes / (values - values[0] + least))


def coincide(directions: Directions, manifold: Manifold) -> Bool[Array, "z z"]:
    """Which pairs of directions are the same one."""
    return manifold.distances(directions, directions) < _SAME_DIRECTION * manifold.beamwidth


def lowest(candidates: Minima, count: int) -> Minima:
    """The `count` candidates of least value, in order, without sorting."""
    chosen = ranks(-candidates.values) == jnp.arange(count)[:, None]
    return Minima(*(jnp.where(chosen, x[..., None, :], 0).sum(axis=-1) for x in candidates))


def lowest_distinct(candidates: Minima, manifold: Manifold, count: int) -> Minima:
    """As `lowest`, where a candidate that repeats an earlier one has an infinite value."""
    directions, values = candidates
    same = coincide(directions, manifold) & jnp.isfinite(values)
    values = jnp.where(jnp.tril(same, -1).any(axis=1), jnp.inf, values)
    return lowest(Minima(directions, values), count)


def deepest_nulls(
    form: Form, on_grid: Float[Array, " k"], manifold: Manifold, count: int, anywhere: bool = False
) -> tuple[Directions, Bool[Array, " z"]]:
    """The `count` lowest minima in the sector, lowest first, and which of them exist.

    Nulls can be much narrower than the grid's step, so one dip on the grid may hide several. Then
    a sidelobe takes a source's place. While any null is that shallow, the search starts again from
    beside those it has, and keeps the deepest of old and new. With `anywhere`, a deep null outside
    the sector goes before a shallow one inside.
    """
    fixed, on_grid = lax.stop_gradient((form, on_grid))
    kept, deep = count + spare_starts(manifold), _DEEP_SHARE_OF_MEAN * on_grid.mean()
    detours = jnp.asarray(_detours(manifold.num_coordinates), on_grid.dtype) * manifold.beamwidth

    def charged(directions: Directions, values: Array) -> Array:
        if manifold.sector is None:
            return values
        return values + jnp.where(manifold.in_sector(directions), 0, deep if anywhere else jnp.inf)

    def search(state: tuple[Minima, Array]) -> tuple[tuple[Minima, Array], Array]:
        old, turn = state
        new = polish(fixed, manifold, manifold.advance(old.directions, detours[turn]))
        new = new._replace(values=charged(*new))
        both = Minima(*(jnp.concatenate(pair, axis=-1) for pair in zip(old, new, strict=True)))
        best = lowest_distinct(both, manifold, kept)
        return (best, turn + 1), best.values[count - 1] - deep

    rank = -charged(manifold.grid, on_grid)
    dips = highest_peaks(-on_grid, replace(manifold, sector=None), kept, rank)
    start = Minima(vertices(on_grid, manifold, dips.index), jnp.full(kept, jnp.inf, on_grid.dtype))
    best, _ = iterate(search, (start, jnp.int32(0)), tolerance=0, max_steps=len(detours)).state
    directions = following(form, manifold, best.directions[..., :count])
    return directions, jnp.isfinite(best.values[:count])


def _detours(coordinates: int) -> np.ndarray:
    """None at first, and then each along each coordinate."""
    if coordinates == 1:
        return np.array([0, *_DETOURS])
    along_each = np.kron(np.array(_DETOURS_ON_A_COARSE_GRID)[:, None], np.eye(coordinates))
    return np.vstack([np.zeros(coordinates), along_each])[..., None]
