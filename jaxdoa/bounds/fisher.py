"""Fisher matrices by automatic differentiation, and what can be inverted of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxdoa.core.errors import InputError
from jaxdoa.core.matrices import diagonal, rescale

MAX_UNKNOWNS = 2048
_BLOCK_ELEMENTS = 2**20
# On a unit diagonal, a pivot below this times the number of unknowns may be rounding alone.
_ROUNDING = 2.0**-46
# The most that rounding may change a variance that is called finite.
_NEGLIGIBLE_SHARE = 1e-3


class Inverse(NamedTuple):
    """A generalised inverse. Entries between identified unknowns are the bound, and no others."""

    covariance: Float[Array, "p p"]
    identified: Bool[Array, " p"]

    @property
    def std(self) -> Float[Array, " p"]:
        """Infinite where not identified. Nothing but a NaN in the model gives a NaN gradient."""
        variance = diagonal(self.covariance)
        std = jnp.where(variance <= 0, 0, jnp.sqrt(jnp.where(variance <= 0, 1, variance)))
        return jnp.where(self.identified | jnp.isnan(std), std, jnp.inf)


def check_size(num_unknowns: int) -> None:
    """Refuse a Fisher matrix that would take minutes to invert."""
    if num_unknowns > MAX_UNKNOWNS:
        raise InputError(f"The model has {num_unknowns} unknowns, and the limit is {MAX_UNKNOWNS}.")


def fisher_matrix(
    expected_log_likelihood: Callable[[Array, Array], Array],
    truth: Float[Array, " p"],
    elements: int,
) -> Float[Array, "p p"]:
    """The information in one snapshot, given the mean log-likelihood as f(model, truth).

    The mean score is zero wherever the model is the truth. So minus the Hessian, the usual
    definition, equals the score's derivative by the truth, which needs no second derivative of the
    model. `elements` is the size of the largest array in f, and sets how many columns go at once.
    The result is symmetric but for rounding, which `invert_fisher` measures from it.
    """
    score = jax.grad(expected_log_likelihood)
    _, column = jax.linearize(lambda moved: score(truth, moved), truth)
    units, block = jnp.eye(len(truth)), max(1, _BLOCK_ELEMENTS // elements)
    if len(truth) <= block:
        return jax.vmap(column)(units)
    return lax.map(column, units, batch_size=block)


def efficiencies(law: Any) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The information in a sample of `law` on its mean, and on its level, over a Gaussian's."""
    # On a logarithmic grid the trapezoid rule converges fast, however heavy the tail.
    log_power, step = jnp.linspace(-30, 300, 2**14, retstep=True)
    log_density, slope = jax.jvp(
        lambda x: law.log_density(jnp.exp(x)), (log_power,), (jnp.ones_like(log_power),)
    )
    mass = jnp.pi * step * jnp.exp(log_density + log_power)
    slope = jnp.where(mass > 0, slope, 0)
    return mass @ (slope**2 * jnp.exp(-log_power)), mass @ (1 + slope) ** 2


def invert_fisher(fisher: Float[Array, "p p"], fixed: Float[Array, "k p"] | None = None) -> Inverse:
    """The bound on unknowns of which each combination in the rows of `fixed` is known."""
    rows = [] if fixed is None else list(fixed)
    fisher, rounding = (fisher + fisher.T) / 2, jnp.abs(fisher - fisher.T)
    # Any information along a row takes it out of the null space; conditioning then makes it exact.
    for row in rows:
        spread = lax.stop_gradient(row * _unit_scale(fisher))
        weight = jnp.where(spread.any(), spread @ spread, 1)
        fisher = fisher + jnp.outer(row, row) / weight
    covariance, estimable = _generalised_inverse(fisher)
    # An ill-conditioned model can round a null direction up to a pivot that looks real.
    error = (jnp.abs(covariance) @ rounding * jnp.abs(covariance)).sum(axis=1)
    identified = (estimable > 0) & (error < _NEGLIGIBLE_SHARE * diagonal(covariance))
    for row in rows:
        shared = covariance @ row
        covariance -= jnp.outer(shared, shared) / (row @ shared)
    return Inverse(covariance, identified)


def _unit_scale(fisher: Array) -> Array:
    return jnp.where(diagonal(fisher) > 0, lax.rsqrt(diagonal(fisher)), 0)


@jax.custom_jvp
def _generalised_inverse(fisher: Array) -> tuple[Array, Array]:
    """Gauss-Jordan sweeps on the largest pivot left, until only rounding is left.

    The columns never swept then span the null space, at no more cost than a plain inverse.
    """
    size, scale = len(fisher), _unit_scale(fisher)
    floor = size * _ROUNDING

    def sweep(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        matrix, swept = state
        pivots = jnp.where(swept, 0, diagonal(matrix))
        chosen, pivot = pivots.argmax(), pivots.max()
        here = (jnp.arange(size) == chosen) & (pivot > floor)
        row = matrix[chosen] - here
        column = row * jnp.where(pivot > floor, 1 / pivot, 0)
        return matrix - jnp.outer(column, row) - 2 * jnp.diag(here), swept | here

    start = rescale(fisher, scale), jnp.zeros(size, bool)
    matrix, swept = lax.fori_loop(0, size, sweep, start)
    inverse = -matrix * jnp.outer(swept, swept)
    in_null_space = (matrix**2 * ~swept).sum(axis=1)
    identified = swept & (in_null_space < _NEGLIGIBLE_SHARE * floor * diagonal(inverse))
    return rescale(inverse, scale), identified.astype(fisher.dtype)


@_generalised_inverse.defjvp
def _differentiate(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    inverse, identified = _generalised_inverse(*primals)
    return (inverse, identified), (-inverse @ tangents[0] @ inverse, jnp.zeros_like(identified))
