"""Impulses: a test for them, and the Gaussian data that Student's t makes of impulsive ones.

With ψ the influence function of Student's t, the cleaned data are B x + ψ(y - B x) / mean slope of
ψ (Huber's pseudo-observations). Least squares on them solves the Student-t equations, and their
noise has the variance that its estimates really have. So the Gaussian steps and tests serve both.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Complex, Float

from jaxdoa.core.loop import choose, when
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import adjoint, diagonal, gram, squared, times_parts, together
from jaxdoa.estimators.auto.model import Model
from jaxdoa.estimators.impulsive import StudentNoise, mean_of, step_noise
from jaxdoa.estimators.scoring import posterior
from jaxdoa.models import student

# Standard errors of the kurtosis. Its law is skewed, so about one Gaussian trial in 1000 passes.
_DEVIATIONS = 5.0
_FIRST_DOF = 3.0
_ROUNDS = 3
# An impulse is a sample with less than this share of the weight of an ordinary one.
_REJECTED_WEIGHT = 0.3
# -log of the chance that one snapshot of noise is let through as a click from some direction.
_CLICK_SURPRISE = 6.0


class Tails(NamedTuple):
    are_heavy: Array
    cleaned: Float[Array, "2 n l"]
    covariance: Complex[Array, "n n"]
    """Of the cleaned snapshots."""
    scales: Float[Array, " n"]
    dof: Array
    rejected: Array
    clumping: Array
    """What impulses that hit all sensors at once multiply the covariance's variance by."""
    inflation: Array
    """The same for the directions, because fitted sources take up part of each impulse."""


def gaussian_tails(snapshots: Array, covariance: Array) -> Tails:
    one = jnp.ones((), covariance.real.dtype)
    scales = diagonal(covariance)
    return Tails(jnp.bool_(False), snapshots, covariance, scales, jnp.inf * one, 0 * one, one, one)


def fit_tails(
    tails: Tails, snapshots: Array, model: Model, manifold: Manifold, is_complete: Array
) -> Tails:
    """Test for impulses, and if there are or were any, clean the snapshots again.

    Unless the model `is_complete`, sources that it lacks make the sensors' samples dependent.
    """
    response, (_, size, length) = model.scene.response(manifold), snapshots.shape
    whitening = model.whitening[:, None]
    x = times_parts(adjoint(whitening * posterior(whitening * response).filter), tails.cleaned)
    errors = _powers(snapshots - times_parts(response, x))
    levels = errors.mean(axis=1) + 1e-20
    kurtosis = ((errors**2).mean(axis=1) / levels**2).mean() - 2 * length / (length + 1)
    samples = length * jnp.where(is_complete, size, size**0.5)
    are_heavy = tails.are_heavy | (kurtosis * samples**0.5 > 2 * _DEVIATIONS)

    def clean(tails: Tails) -> Tails:
        gaps = (_powers(snapshots).max(axis=0) == 0).astype(levels.dtype)
        logs = (jnp.log(errors + 1e-20) * (1 - gaps)).sum(axis=1) / (length - gaps.sum())
        fresh = jnp.exp(logs), jnp.full_like(tails.dof, _FIRST_DOF)
        scales, dof = choose(tails.are_heavy, (tails.scales, tails.dof), fresh)
        return _clean(snapshots, gaps, response, x, scales, dof, model, manifold)

    return when(are_heavy, clean, tails)


def weigh(tails: Tails, snapshots: Array, response: Array, x: Array) -> Float[Array, "n l"]:
    """How far each sample is believed."""
    energy = _powers(snapshots - times_parts(response, x)) / tails.scales[:, None]
    return jnp.where(tails.are_heavy, student.expected_weights(tails.dof, energy, 1), 1)


def _powers(parts: Float[Array, "2 n l"]) -> Float[Array, "n l"]:
    return parts[0] ** 2 + parts[1] ** 2


def _clean(
    snapshots: Array,
    gaps: Array,
    response: Array,
    x: Array,
    scales: Array,
    dof: Array,
    model: Model,
    manifold: Manifold,
) -> Tails:
    """A snapshot of zeros, marked in `gaps`, counts as ordinary noise and not as a perfect fit."""
    floor = 1e-4 * jnp.minimum(model.levels, scales.mean())

    def reweigh(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        """One step of reweighted least squares on every snapshot's sources, and one on the law."""
        x, scales, dof = state
        b = lax.rsqrt(scales)[:, None] * response
        q = posterior(b)
        residual = snapshots - times_parts(response, x)
        energy = _powers(residual) / scales[:, None] + gaps + q.leverage[:, None]
        weights = student.expected_weights(dof, energy, 1)
        pull = times_parts(adjoint(response / scales[:, None]), weights * residual) - x
        shares, prior = squared(b).sum(axis=1) + 1e-30, diagonal(q.covariance)[:, None]
        typical = (shares / shares.sum()) @ weights
        x += times_parts(q.covariance, pull) / (prior + typical * (1 - prior))
        means = mean_of(weights), mean_of(jnp.log(weights))
        log_step, dof = step_noise(
            StudentNoise(scales, dof, weights), energy, *means, q.leverage.mean()
        )
        return x, jnp.maximum(scales * jnp.exp(log_step), floor), dof

    x, scales, dof = lax.fori_loop(0, _ROUNDS, reweigh, (x, jnp.maximum(scales, floor), dof))
    fitted, leverage = (
        times_parts(response, x),
        posterior(lax.rsqrt(scales)[:, None] * response).leverage,
    )
    residual = snapshots - fitted
    errors = _powers(residual) / scales[:, None]
    weights = student.expected_weights(dof, errors + gaps + leverage[:, None], 1)
    drops = weights**2 * errors / (dof / 2 + 1)
    slope, share = mean_of(weights - drops), leverage.mean()
    inflation = 1 + share * (mean_of((weights - drops) ** 2 + drops**2) / slope**2 - 1)
    influence = weights**2 * errors
    influence /= influence.mean(axis=1, keepdims=True) + 1e-20
    size = len(scales)
    clumping = (influence.sum(axis=0) ** 2 - (influence**2).sum(axis=0)).mean() / (
        size * (size - 1)
    )

    is_click = _are_clicks(residual, scales, weights.mean(axis=0) / slope, model, manifold)
    cleaned = fitted + jnp.where(is_click, 1, weights / slope) * residual
    rejected = mean_of(((weights < _REJECTED_WEIGHT) & ~is_click).astype(scales.dtype))
    covariance = gram(together(cleaned)) / snapshots.shape[2]
    return Tails(
        jnp.bool_(True), cleaned, covariance, scales, dof, rejected, clumping.clip(1), inflation
    )


def _are_clicks(
    residual: Array, scales: Array, belief: Array, model: Model, manifold: Manifold
) -> Array:
    """Disbelieved snapshots that are one plane wave, from the direction of the least believed."""
    (_, size, length), seen = residual.shape, (model.scene.gains / scales).conj()
    loudest = together(
        (residual * (jnp.arange(length) == jnp.argmin(belief))).sum(axis=2)[..., None]
    )
    beams = squared(adjoint(manifold.grid_steering) @ (seen * loudest[:, 0]))
    steering = manifold.steering(manifold.grid[..., jnp.argmax(beams), None])
    along = _powers(times_parts(adjoint(steering) * seen, residual))[0]
    total = (1 / scales) @ _powers(residual) * (squared(seen) * scales).sum()
    chances = length + manifold.num_points / 4
    least = 1 - jnp.exp(-(_CLICK_SURPRISE + jnp.log(chances)) / (size - 1))
    return (along > least * total) & (belief < _REJECTED_WEIGHT)
