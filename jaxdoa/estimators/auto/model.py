"""What `auto` believes of one trial."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Complex, Float

from jaxdoa.core.execution import stored
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import add_diagonal, diagonal, squared
from jaxdoa.core.peaks import ranks
from jaxdoa.estimators.inference.noise import floor_of
from jaxdoa.estimators.inference.parameters import VACANT, Parameters, Spreads
from jaxdoa.estimators.inference.scoring import Posterior, posterior

# Sources this much louder in the prior have free waveforms: their posterior is least squares.
FREE_WAVEFORMS = 1e3
_HARMLESS_CONDITION = 20.0


class Model(NamedTuple):
    """Parameters with spare slots for sources, and which of them are free."""

    params: Parameters
    levels: Float[Array, " n"]
    """The noise at each sensor. While the gains are held, it includes what their errors leave."""
    pooling: Float[Array, ""]
    """How alike those levels are: the weight of their common value, in snapshots."""
    dispersion: Float[Array, ""]
    """How far the model is from explaining the data, which are given that much less weight."""
    calibrates: Array
    spreads: Spreads
    is_coherent: Array
    """Whether the sources' waveforms may depend on each other."""
    is_smeared: Array
    """Whether there are more coherent arrivals than can be resolved. The gains are then held."""

    @property
    def num_sources(self) -> Float[Array, ""]:
        return self.params.present.sum().astype(self.levels.dtype)

    @property
    def whitening(self) -> Float[Array, " n"]:
        return lax.rsqrt(self.levels)

    def posterior(self, manifold: Manifold, is_free: Array | bool) -> Posterior:
        """Of the sources, which are independent unless their waveforms are free."""
        boost = jnp.where(is_free, FREE_WAVEFORMS**0.5, 1).astype(self.levels.dtype)
        return posterior(stored(boost * self.whitening[:, None] * self.params.response(manifold)))

    def with_source(self, direction: Array, log_power: Array) -> "Model":
        """One more source, in the first vacant slot."""
        params = self.params
        slot = jnp.arange(len(params.log_powers)) == self.num_sources
        directions = jnp.where(slot, direction, params.directions)
        log_powers = jnp.where(slot, log_power, params.log_powers)
        return self._replace(params=params._replace(directions=directions, log_powers=log_powers))

    def without_source(self, index: Array) -> "Model":
        """The last source takes the slot, so that those present still come first."""
        params, slots = self.params, jnp.arange(len(self.params.log_powers))
        last = slots == self.num_sources - 1
        directions, log_powers = (jnp.where(slots == index, picked(x, last), x) for x in params[:2])
        log_powers = jnp.where(last, VACANT, log_powers)
        return self._replace(params=params._replace(directions=directions, log_powers=log_powers))


class Covariances(NamedTuple):
    """The data, as the Gaussian model sees them."""

    total: Complex[Array, "n n"]
    """With the impulses taken out, and with `floor` added to its diagonal."""
    field: Complex[Array, "n n"]
    """The part that is diffuse noise, without its diagonal."""
    floor: Float[Array, " n"]

    def rounding(self, q: Posterior) -> Float[Array, " n"]:
        """The noise, beyond the floor, that rounding adds in telling very close sources apart."""
        condition = (squared(q.filter).sum(axis=0) * squared(q.response).sum(axis=0)).max()
        return self.floor * (condition / _HARMLESS_CONDITION - 1).clip(0)


def loaded(covariance: Array, field: Array) -> Covariances:
    floor = floor_of(diagonal(covariance))
    return Covariances(add_diagonal(covariance, floor), field, floor)


def picked(values: Array, one_hot: Array) -> Array:
    """One entry along the last axis, which is kept. Unlike indexing, this vectorises."""
    return jnp.where(one_hot, values, 0).sum(axis=-1, keepdims=True)


def first_model(covariances: Covariances, manifold: Manifold, slots: int) -> Model:
    """No sources, and perfect sensors that hear only noise."""
    levels = diagonal(covariances.total)
    directions, zeros = jnp.repeat(manifold.grid[..., :1], slots, axis=-1), jnp.zeros_like(levels)
    params = Parameters(directions, jnp.full(slots, VACANT, levels.dtype), zeros, zeros)
    one, no = jnp.ones((), levels.dtype), jnp.bool_(False)
    return Model(params, evened(levels), one, one, no, Spreads(one, one), no, no)


def evened(levels: Array) -> Array:
    """Levels for a search, which weighs all sensors alike but the loud ones.

    A low level may be a dead channel or the null of a standing wave, and neither should rule.
    """
    return jnp.maximum(levels, loud_level(levels))


def loud_level(levels: Array) -> Array:
    """Three times the median."""
    return 3 * picked(levels, ranks(levels) == len(levels) // 2)
