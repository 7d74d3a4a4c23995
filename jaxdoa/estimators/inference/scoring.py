"""The gradient and Fisher matrix that scoring needs, for a few sources and the sensors' gains.

Everything here is whitened: B = diag(g / √noise) A diag(√p), so that a snapshot is B x + e, with
x and e of unit variance. A parameter scales one row of B (a gain) or one column (a source).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float, Inexact

from jaxdoa.core.matrices import add_diagonal, adjoint, diagonal, from_blocks, invert, squared
from jaxdoa.estimators.inference.parameters import Parameters

# Short of a whole projection by this much, rounding cannot make a Fisher matrix indefinite.
_PROJECTION_MARGIN = 1e-4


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

    @property
    def outside(self) -> Complex[Array, "n n"]:
        """What turns a snapshot into its residual."""
        return add_diagonal(-self.filter @ adjoint(self.response), 1.0)


def posterior(response: Complex[Array, "n z"]) -> Posterior:
    """The sources' posterior for the whitened response B."""
    covariance, log_det = invert(add_diagonal(adjoint(response) @ response, 1.0))
    return Posterior(response, covariance, response @ covariance, log_det)


class Moments(NamedTuple):
    """Mean products of the sources' posterior means x, and of the residual r = y - B x."""

    x_x: Complex[Array, "z z"]
    r_x: Complex[Array, "n z"]
    r_r: Complex[Array, "n n"]
    residual_powers: Float[Array, " n"]
    """The diagonal of `r_r`, for far less work."""


def moments(q: Posterior, scatter: Complex[Array, "n n"]) -> Moments:
    """For whitened snapshots whose mean outer product is `scatter`."""
    b, y_x = q.response, scatter @ q.filter
    x_x = adjoint(q.filter) @ y_x
    r_x = y_x - b @ x_x
    powers = diagonal(scatter) - ((y_x + r_x) * b.conj()).real.sum(axis=1)
    return Moments(x_x, r_x, scatter - r_x @ adjoint(b) - b @ adjoint(y_x), powers)


def along_slopes(slopes: Inexact[Array, "*coordinates n z"], terms: Complex[Array, "n z"]) -> Array:
    """Σ_n Im(conj(s) terms), which for real slopes needs only the terms' imaginary part."""
    return ((slopes.conj() * terms).imag if jnp.iscomplexobj(slopes) else slopes * terms.imag).sum(
        axis=-2
    )


def gradient(
    response: Complex[Array, "n z"],
    residual_moment: Complex[Array, "n z"],
    source_energy: Float[Array, " z"],
    slopes: Inexact[Array, "*coordinates n z"],
) -> Parameters:
    """The log-likelihood's gradient, from the posterior means of (y - B x) xᴴ and of |x|²."""
    relative = 2 * response.conj() * residual_moment
    by_sensor = relative.sum(axis=1)
    by_direction = along_slopes(slopes, relative)
    return Parameters(by_direction, source_energy - 1, by_sensor.real, by_sensor.imag)


def information(
    q: Posterior,
    slopes: Inexact[Array, "*coordinates n z"],
    calibrate: bool,
    coherence: tuple[Array | bool, Complex[Array, "z z"]] | None = None,
) -> Array:
    """One snapshot's Fisher matrix, ordered as `Parameters`, with the gains if `calibrate`.

    Changes D₁ and D₂ of B give 2 Re tr(D₁ᴴ C⁻¹ D₂ U + Vᴴ D₁ Vᴴ D₂), where C = B Bᴴ + I,
    V = C⁻¹ B and U = Bᴴ V. `coherence` is a flag and the sources' covariance. If the flag is set,
    their waveforms are free: the covariance takes the place of U, and the second term is lost.
    """
    b, v = q.response, q.filter
    u, signal, kept = add_diagonal(-q.covariance, 1.0), b - v, jnp.ones((), b.real.dtype)
    if coherence:
        u, kept = jnp.where(*coherence, u), jnp.where(coherence[0], 0, kept)
        signal, v = b @ u, v * (1 - _PROJECTION_MARGIN * (1 - kept))
    turn = jnp.concatenate(list((1j * slopes * b).reshape(-1, *b.shape)), axis=1)
    kinds = slopes.size // b.size + 1
    seen = adjoint(v) @ turn
    changes = jnp.concatenate([turn, kept * b / 2], axis=1)
    filtered = kept * jnp.concatenate([seen, u / 2], axis=1)
    unexplained = jnp.concatenate([turn - b @ seen, kept * v / 2], axis=1)
    tiled = jnp.tile(filtered, (kinds, 1))
    sources = (
        2 * (adjoint(changes) @ unexplained * jnp.tile(u.T, (kinds, kinds)) + tiled * tiled.T).real
    )
    if not calibrate:
        return sources

    hat = v @ adjoint(b)
    linear = 2 * add_diagonal(-hat, 1.0) * (signal @ adjoint(b)).conj()
    mirrored = 2 * kept * squared(hat)
    direct = 2 * unexplained * jnp.tile(signal.conj(), kinds)
    indirect = 2 * (b @ filtered) * jnp.tile(v.conj(), kinds)
    by_amplitude, by_phase = (direct + indirect).real, (direct - indirect).imag
    return from_blocks(
        [
            [sources, by_amplitude.T, by_phase.T],
            [by_amplitude, linear.real + mirrored, -linear.imag],
            [by_phase, linear.imag, linear.real - mirrored],
        ]
    )
