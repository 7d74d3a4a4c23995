"""Impulses: a test for them, and the Gaussian data that Student's t makes of impulsive ones.

With ψ the influence function of Student's t, the cleaned data are B x + ψ(y - B x) / mean slope of
ψ (Huber's pseudo-observations). Least squares on them solves the Student-t equations, and their
noise has the variance that its estimates really have. So the Gaussian steps and tests serve both.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Complex, Float

from jaxdoa.core.execution import alone, stored
from jaxdoa.core.loop import when
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import (
    adjoint,
    diagonal,
    gram,
    squared,
    squared_parts,
    times_parts,
    together,
)
from jaxdoa.estimators.auto.model import Model
from jaxdoa.estimators.detection.clicks import REJECTED_WEIGHT, are_clicks
from jaxdoa.estimators.detection.dependence import Parts, clumping, persistence, persists
from jaxdoa.estimators.inference.scoring import posterior
from jaxdoa.estimators.inference.student_noise import (
    StudentNoise,
    find_gaps,
    mean_of,
    step_noise,
    typical_logs,
)
from jaxdoa.models import student

# Detector errors of the kurtosis. Its law is skewed, so about one Gaussian trial in 1000 passes.
_DEVIATIONS = 5.0
_FIRST_DOF = 3.0
_STEPS = 2
_PROBED_SNAPSHOTS = 128
# Larger trials of a batch are cleaned faster one at a time.
_MOST_SAMPLES_TOGETHER, _MOST_SENSORS_TOGETHER = 2048, 16
# A burst is this many times the mean power, and gains not yet tested may leave this share of it.
_BURST, _UNTESTED_ERRORS = 3.0, 0.2


class Law(NamedTuple):
    scales: Float[Array, " n"]
    """Squared."""
    dof: Array


class Tails(NamedTuple):
    are_heavy: Array
    is_persistent: Array
    law: Law
    cleaned: Parts
    covariance: Complex[Array, "n n"]
    """Of the cleaned snapshots."""
    rejected: Array
    clumping: Array
    """What noise that is not independent multiplies the covariance's variance by."""
    inflation: Array
    """The same for the directions. Fitted sources also take up part of each impulse."""


def gaussian_tails(snapshots: Parts, covariance: Array) -> Tails:
    one = jnp.ones((), covariance.real.dtype)
    law = Law(diagonal(covariance), _FIRST_DOF * one)
    return Tails(jnp.bool_(False), jnp.bool_(False), law, snapshots, covariance, 0 * one, one, one)


def source_means(tails: Tails, model: Model, manifold: Manifold) -> Parts:
    """Each source's waveform, with a variance of 1."""
    filters = model.whitening[:, None] * model.posterior(manifold, False).filter
    return times_parts(stored(adjoint(filters)), tails.cleaned)


def weigh(tails: Tails, snapshots: Parts, response: Array, x: Parts) -> Float[Array, "n l"]:
    """How far each sample is believed."""
    energy = squared_parts(snapshots - times_parts(response, x)) / tails.law.scales[:, None]
    return jnp.where(tails.are_heavy, student.expected_weights(tails.law.dof, energy, 1), 1)


def fit_tails(
    tails: Tails, snapshots: Parts, model: Model, manifold: Manifold, is_complete: Array
) -> Tails:
    """Test for impulses, and if there are or were any, clean the snapshots again.

    Unless the model `is_complete`, sources that it lacks make the sensors' samples dependent.
    """
    _, size, num_snapshots = snapshots.shape
    is_large = size * num_snapshots > _MOST_SAMPLES_TOGETHER or size > _MOST_SENSORS_TOGETHER

    silence = jnp.zeros((2, len(model.params.log_powers), num_snapshots), snapshots.dtype)
    x = when(model.num_sources > 0, lambda _: source_means(tails, model, manifold), silence)
    response = stored(model.params.response(manifold))

    def left_of(samples: Parts, count: int = num_snapshots) -> Parts:
        return samples[..., :count] - times_parts(response, x[..., :count])

    def probe(_: Array) -> Array:
        return persists(left_of(tails.cleaned, _PROBED_SNAPSHOTS), jnp.where(is_complete, size, 1))

    is_open = is_complete | tails.is_persistent | (model.num_sources == 0)
    is_persistent = when(is_open, probe, jnp.bool_(False))
    # A source that is a tone would count against itself, so the first is sought regardless.
    is_due = is_persistent & (is_complete | (model.num_sources > 0))
    one = jnp.ones((), snapshots.dtype)
    serial = when(is_due, alone(lambda _: persistence(left_of(tails.cleaned))), one)
    samples = num_snapshots / serial * jnp.where(is_complete, size, size**0.5)

    def test(_: Array) -> Array:
        errors = squared_parts(left_of(snapshots))
        kurtosis = ((errors**2).mean(axis=1) / (errors.mean(axis=1) ** 2 + 1e-30)).mean()
        return (kurtosis - 2 * num_snapshots / (num_snapshots + 1)) * samples**0.5 > 2 * _DEVIATIONS

    are_heavy = when(~tails.are_heavy, test, tails.are_heavy)

    def first_law(law: Law) -> Law:
        return law._replace(scales=jnp.exp(typical_logs(left_of(snapshots), find_gaps(snapshots))))

    def clean_again(tails: Tails) -> Tails:
        law = when(~tails.are_heavy, first_law, tails.law)
        slack = jnp.where(is_complete, 0, _UNTESTED_ERRORS)
        steps = jnp.where(is_complete | ~tails.are_heavy, _STEPS, 1)
        return clean(snapshots, x, law, model, manifold, slack, steps)

    tails = when(
        are_heavy,
        alone(clean_again) if is_large else clean_again,
        tails._replace(clumping=one, inflation=one),
    )
    return tails._replace(
        is_persistent=is_persistent,
        clumping=tails.clumping * serial,
        inflation=tails.inflation * serial,
    )


def clean(
    snapshots: Parts,
    x: Parts,
    law: Law,
    model: Model,
    manifold: Manifold,
    slack: Array | float = 0.0,
    steps: Array | int = 1,
) -> Tails:
    """Fit the waveforms `x` and the noise's `law` further, and replace the impulses.

    In a burst of signal, wrong gains would pass for impulses. So a residual is allowed the share
    `slack` of a burst's power.
    """
    response, gaps = stored(model.params.response(manifold)), find_gaps(snapshots)
    floor = 1e-4 * jnp.minimum(model.levels, law.scales.mean())

    def compare(x: Parts, scales: Array) -> tuple[Parts, Parts, Array]:
        """The fitted samples, the whitened residual, and its square over what is allowed."""
        fitted = times_parts(response, x)
        residual = lax.rsqrt(scales)[:, None] * (snapshots - fitted)
        power = squared(response).mean(axis=0) @ squared_parts(x)
        allowed = 1 + (slack / scales)[:, None] * (power - _BURST * power.mean()).clip(0)
        return fitted, residual, squared_parts(residual) / allowed

    def reweigh(_: Array, state: tuple[Parts, Law, Array]) -> tuple[Parts, Law, Array]:
        """One step of reweighted least squares on every snapshot's sources, and one on the law."""
        x, (scales, dof), _ = state
        b = lax.rsqrt(scales)[:, None] * response
        q, (_, residual, errors) = posterior(b), compare(x, scales)
        energy = errors + gaps + q.leverage[:, None]
        weights = student.expected_weights(dof, energy, 1)
        pull = times_parts(stored(adjoint(b)), weights * residual) - x
        # One weight for all of a snapshot's sensors stands in for a curvature matrix of its own.
        shares, prior = squared(b).sum(axis=1) + 1e-30, diagonal(q.covariance)[:, None]
        typical = (shares / shares.sum()) @ weights
        x += times_parts(q.covariance, pull) / (prior + typical * (1 - prior))
        means = mean_of(weights), mean_of(jnp.log(weights)), q.leverage.mean()
        log_step, dof = step_noise(StudentNoise(scales, dof, weights), energy, *means)
        return x, Law(jnp.maximum(scales * jnp.exp(log_step), floor), dof), q.leverage

    start = x, law._replace(scales=jnp.maximum(law.scales, floor)), floor
    x, law, leverage = lax.fori_loop(0, steps, reweigh, start)
    fitted, residual, errors = compare(x, law.scales)
    weights = student.expected_weights(law.dof, errors + gaps + leverage[:, None], 1)
    influence = weights**2 * errors
    drops = influence / (law.dof / 2 + 1)
    slope = mean_of(weights - drops)
    steepness = mean_of((weights - drops) ** 2 + drops**2) / slope**2

    residual *= jnp.sqrt(law.scales)[:, None]
    is_click = are_clicks(residual, law.scales, weights / slope, model.params.gains, manifold)
    cleaned = fitted + jnp.where(is_click, 1, weights / slope) * residual
    return Tails(
        jnp.bool_(True),
        jnp.bool_(False),
        law,
        cleaned,
        gram(together(cleaned)) / snapshots.shape[2],
        rejected=mean_of(((weights < REJECTED_WEIGHT) & ~is_click).astype(slope.dtype)),
        clumping=clumping(influence),
        inflation=1 + leverage.mean() * (steepness - 1) / (1 - leverage.mean()),
    )
