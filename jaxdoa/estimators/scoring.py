"""The gradient and Fisher matrix that scoring needs, for a few sources and the sensors' gains.

Everything here is whitened: B = diag(g / √noise) A diag(√p), so that a snapshot is B x + e, with
x and e of unit variance. A parameter scales one row of B (a gain) or one column (a source).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float

from jaxdoa.core.matrices import add_diagonal, adjoint, invert, squared
from jaxdoa.estimators.scene import Scene


class Posterior(NamedTuple):
    """q(x) for a whitened snapshot y: the mean is filterᴴ y."""

    response: Complex[Array, "n z"]
    covariance: Complex[Array, "z z"]
    filter: Complex[Array, "n z"]
    log_det: Float[Array, ""]
    """Of B Bᴴ + I."""

    @property
    def leverage(self) -> Float[Array, " n"]:
        """The share of each sensor's sample that the fitted sources follow."""
        return (self.filter * self.response.conj()).real.sum(axis=1)


def posterior(response: Complex[Array, "n z"]) -> Posterior:
    """The sources' posterior for the whitened response B."""
    covariance, log_det = invert(add_diagonal(adjoint(response) @ response, 1.0))
    return Posterior(response, covariance, response @ covariance, log_det)


def gradient(
    response: Complex[Array, "n z"],
    pull: Complex[Array, "n z"],
    source_energy: Float[Array, " z"],
    slopes: Float[Array, "*coordinates n z"],
) -> Scene:
    """The log-likelihood's gradient, from the posterior means of (y - B x) xᴴ and of |x|²."""
    relative = 2 * response.conj() * pull
    by_sensor = relative.sum(axis=1)
    by_direction = (slopes * relative.imag).sum(axis=-2)
    return Scene(by_direction, source_energy - 1, by_sensor.real, by_sensor.imag)


def information(q: Posterior, slopes: Float[Array, "*coordinates n z"], calibrate: bool) -> Array:
    """One snapshot's Fisher matrix, in the order of `Scene`, without the gains unless `calibrate`.

    Changes D₁ and D₂ of B give 2 Re tr(D₁ᴴ C⁻¹ D₂ U + Vᴴ D₁ Vᴴ D₂), where C = B Bᴴ + I,
    V = C⁻¹ B and U = Bᴴ V.
    """
    b, v = q.response, q.filter
    u = add_diagonal(-q.covariance, 1.0)
    turn = jnp.concatenate(list((1j * slopes * b).reshape(-1, *b.shape)), axis=1)
    kinds = slopes.ndim
    seen = adjoint(v) @ turn
    changes = jnp.concatenate([turn, b / 2], axis=1)
    filtered = jnp.concatenate([seen, u / 2], axis=1)
    unexplained = jnp.concatenate([turn - b @ seen, v / 2], axis=1)
    tiled = jnp.tile(filtered, (kinds, 1))
    sources = (
        2 * (adjoint(changes) @ unexplained * jnp.tile(u.T, (kinds, kinds)) + tiled * tiled.T).real
    )
    if not calibrate:
        return sources

    signal = b - v
    hat = v @ adjoint(b)
    linear = 2 * add_diagonal(-hat, 1.0) * (signal @ adjoint(b)).conj()
    mirrored = 2 * squared(hat)
    direct = 2 * unexplained * jnp.tile(signal.conj(), kinds)
    indirect = 2 * (b @ filtered) * jnp.tile(v.conj(), kinds)
    by_amplitude, by_phase = (direct + indirect).real, (direct - indirect).imag
    return jnp.block(
        [
            [sources, by_amplitude.T, by_phase.T],
            [by_amplitude, linear.real + mirrored, -linear.imag],
            [by_phase, linear.imag, linear.real - mirrored],
        ]
    )
