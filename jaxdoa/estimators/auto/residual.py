"""What a model leaves unexplained, split into the parts that different causes would leave.

A wrong gain, or an echo, leaves a residual that follows the sources' waveforms. A new source or a
noise field leaves one that does not. So the second can be tested however bad the sensors are.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float

from jaxdoa.core.execution import stored
from jaxdoa.core.loop import when
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import add_diagonal, adjoint, diagonal, invert, rescale, squared
from jaxdoa.estimators.auto.field import NONE, Shapes, fit_field
from jaxdoa.estimators.auto.model import Covariances, Model, evened, loud_level
from jaxdoa.estimators.inference.noise import learn_pooling, pool_levels
from jaxdoa.estimators.inference.scoring import Moments, Posterior, moments

# The part that follows the sources counts as noise up to this many times the noise's level.
_ORDINARY = 2.0
_LEVEL_STEPS = 2


class Residual(NamedTuple):
    """All is whitened by the model's levels, with the sources fitted by least squares."""

    q: Posterior
    seen: Complex[Array, " n"]
    """The gains."""
    data: Moments
    noise: Moments
    """What the noise alone would give."""
    following: Complex[Array, "n n"]
    """The part of `data.r_r` that follows the sources' waveforms."""
    discount: Array
    """The share of `following` that is too large to be noise."""
    levels: Float[Array, " n"]
    """Of the noise."""
    pooling: Array
    field: Complex[Array, "n n"]
    """Not whitened."""
    num_snapshots: Array
    """How many independent snapshots the data are worth."""
    dimensions: Array
    can_be_split: Array
    """False if there are so few snapshots that all the residual follows the waveforms."""

    @property
    def free(self) -> Complex[Array, "n n"]:
        """The residual's scatter without what wrong gains or echoes could have put there."""
        return self.data.r_r - self.discount * self.following

    @property
    def excess(self) -> Complex[Array, "n n"]:
        """Of `free` over the noise, between different sensors, for noise of level 1."""
        return _off_diagonal(self.free - self.noise.r_r) * (1 / self.levels.mean())

    def search_levels(self, model: Model) -> Float[Array, " n"]:
        """The noise and what wrong gains add to it, not whitened."""
        return evened(model.levels * (self.levels + self.discount * diagonal(self.following)))


def split_residual(
    covariances: Covariances,
    model: Model,
    manifold: Manifold,
    num_snapshots: Array,
    shapes: Shapes,
    field_kind: Array,
) -> Residual:
    """Also fits the noise's levels, and its field, if of any kind."""
    q, count, whitening = model.posterior(manifold, True), model.num_sources, model.whitening
    seen = stored(model.params.gains * whitening)
    data = moments(q, rescale(covariances.total, whitening))
    ridge = 1e-5 * diagonal(data.x_x) + ~model.params.present
    following = data.r_x @ invert(add_diagonal(data.x_x, ridge))[0] @ adjoint(data.r_x)
    can_be_split = num_snapshots > count + 1.5
    following = jnp.where(can_be_split, following, data.r_r)
    tied = diagonal(following).sum()
    untied = (
        jnp.abs(data.residual_powers.sum() - tied) * count / jnp.maximum(num_snapshots - count, 1)
    )
    discount = jnp.where(can_be_split, 1 - _ORDINARY * untied / (tied + 1e-20), 0).clip(0)
    free = data.r_r - discount * following
    powers, outside = diagonal(free), q.outside

    def with_field(_: tuple[Array, Array]) -> tuple[Array, Array]:
        excess = _off_diagonal(free - moments(q, jnp.diag(level_of(powers)) + 0j).r_r)
        field = fit_field(excess, q, seen, shapes, field_kind)
        return field, powers - moments(q, field).residual_powers

    def level_of(powers: Array) -> Array:
        """The levels that leave these powers once the sources are projected out."""
        levels = powers = jnp.maximum(powers, 1e-3 * covariances.floor / model.levels)
        for _ in range(_LEVEL_STEPS):
            levels *= powers / ((squared(outside) * levels).sum(axis=1) + 1e-6 * powers)
        return levels

    field, own = when(field_kind > NONE, with_field, (jnp.zeros_like(free), powers))
    own, freedom = model.levels * level_of(own), num_snapshots * diagonal(outside) ** 2
    if len(own) <= 5:
        # In so few dimensions one noisy sensor could stand for a source, which is the likelier.
        own = jnp.where(len(own) - count == 2, jnp.minimum(own, loud_level(own)), own)
    pooling = learn_pooling(own, freedom)
    levels = pool_levels(model.levels, own * freedom, freedom, pooling)
    levels = (jnp.maximum(levels, covariances.floor) + covariances.rounding(q)) / model.levels
    noise = moments(q, add_diagonal(field, levels))
    return Residual(
        q,
        seen,
        data,
        noise,
        following,
        discount,
        levels,
        pooling,
        field=rescale(field, 1 / whitening),
        num_snapshots=num_snapshots,
        dimensions=len(levels) - count,
        can_be_split=can_be_split,
    )


def _off_diagonal(matrix: Array) -> Array:
    return jnp.where(jnp.eye(len(matrix), dtype=bool), 0, matrix)
