"""Sparse Bayesian learning with a gain for each sensor: the loop of selfcal-grid, asbl and sbac.

With h = 1 / gain and M = A diag(p) Aᴴ + diag(s), a snapshot v gives the sources the posterior mean
μ = P Aᴴ M⁻¹ diag(h) v and covariance Σ = P - P Aᴴ M⁻¹ A P. Neither is formed.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float

from jaxdoa.core.loop import iterate
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import adjoint, diagonal, hermitian, rescale, squared
from jaxdoa.estimators.contract import Fit, Step, Trial
from jaxdoa.estimators.inference.noise import floor_of
from jaxdoa.estimators.inference.sparse import evidence
from jaxdoa.estimators.published import grid

_STARTING_SHARE = 0.5


class SensorBeliefs(NamedTuple):
    """What is known of each sensor."""

    corrections: Complex[Array, " n"]
    """h"""
    noise: Float[Array, " n"]
    """s, which is before the gain."""


class CorrectedMoments(NamedTuple):
    """Means over snapshots and q(w), of the corrected data x = h v and residual e = x - A w."""

    level: Float[Array, " n"]
    """|x|²"""
    residual: Float[Array, " n"]
    """|e|²"""
    overlap: Complex[Array, " n"]
    """x conj(e)"""


class _State(NamedTuple):
    """The parameters, and the posterior that they give."""

    powers: Float[Array, " k"]
    sensors: SensorBeliefs
    moments: CorrectedMoments
    filter: Complex[Array, "n n"]
    """M⁻¹ diag(h)"""
    filtered: Complex[Array, "n n"]
    """The filter times the data's covariance."""
    heard: Float[Array, " k"]
    """aᴴ Q a, so that the mean of |μ|² is p² times this."""
    expected: Float[Array, " k"]
    """aᴴ M⁻¹ a"""
    log_likelihood: Float[Array, ""]


def calibrate(
    trial: Trial,
    manifold: Manifold,
    num_sources: int,
    update: Callable[[SensorBeliefs, CorrectedMoments], SensorBeliefs],
    *,
    power_prior: Array | float,
    noise_prior: Array | float,
    max_steps: int,
    tolerance: float,
    waveforms: bool,
    history: bool,
) -> Fit:
    """Alternate the sources' posterior with the update of their powers and `update` of the rest.

    The priors are the shape and rate of Gamma distributions. `noise_prior` is `update`'s to apply,
    and enters only the recorded bound here.
    """
    num_snapshots, levels = trial.num_snapshots, diagonal(trial.covariance)
    floor = floor_of(levels).mean()

    def infer(p: Array, sensors: SensorBeliefs) -> _State:
        h, s = sensors
        seen = evidence(manifold, p, s, rescale(trial.covariance, h))
        explained = seen.explained
        moments = CorrectedMoments(
            level=levels * squared(h),
            residual=s + s**2 * diagonal(explained - seen.precision),
            overlap=s * (diagonal(seen.fitted) + 1j * diagonal(1j * seen.fitted)),
        )
        return _State(
            p,
            sensors,
            moments,
            filter=seen.precision * h,
            filtered=seen.fitted * (1 / h.conj()),
            heard=manifold.scan(explained),
            expected=manifold.scan(seen.precision),
            log_likelihood=seen.log_likelihood,
        )

    def step(old: _State) -> tuple[_State, Array]:
        p = old.powers
        p = grid.gamma_update(p + p**2 * (old.heard - old.expected), num_snapshots, power_prior)
        h, s = update(old.sensors, old.moments)
        new = infer(p, SensorBeliefs(h, jnp.maximum(s, floor)))
        return new, _movement(old, new, manifold)

    def record(state: _State) -> Step:
        p, (h, s) = state.powers, state.sensors
        bound = num_snapshots * (state.log_likelihood + jnp.log(squared(h)).sum())
        bound += grid.gamma_penalty(p, power_prior) + grid.gamma_penalty(s, noise_prior)
        directions = manifold.grid[grid.read_sources(p, manifold, num_sources).index]
        return Step(directions, 1 / h, s / squared(h), p, bound)

    powers, noise = grid.start(trial.covariance, manifold, _STARTING_SHARE)
    run = iterate(
        step,
        infer(powers, SensorBeliefs(jnp.ones(len(noise), trial.covariance.dtype), noise)),
        tolerance=tolerance,
        max_steps=max_steps,
        record=record if history else None,
    )
    state, (h, s) = run.state, run.state.sensors
    sources = grid.read_sources(state.powers, manifold, num_sources)
    powers = sources.powers(manifold, state.filtered @ adjoint(state.filter) - state.filter / h)
    fit = Fit(
        directions=manifold.grid[sources.index],
        variances=grid.variances_on_grid(manifold, sources.index, powers, s, num_snapshots),
        powers=powers,
        noise=s / squared(h),
        spectrum=state.powers,
        valid=sources.found,
        steps=run.steps,
        status=grid.status_of(run),
        waveforms=sources.filters(manifold) @ state.filter @ trial.snapshots if waveforms else None,
        history=run.history,
    )
    return grid.with_gains(fit, 1 / h, manifold)


def _movement(old: _State, new: _State, manifold: Manifold) -> Float[Array, ""]:
    """The root mean square over snapshots of ‖μ' - μ‖.

    Each row is |p' z' - p z|² = (p' - p)(p' |z'|² - p |z|²) + p' p |z' - z|², with z = aᴴ M⁻¹ x.
    In this form no large terms cancel.
    """
    moved = (new.filtered - old.filtered) @ adjoint(new.filter - old.filter)
    rescaled = (new.powers - old.powers) * (new.powers * new.heard - old.powers * old.heard)
    turned = new.powers * old.powers * manifold.scan(hermitian(moved))
    return jnp.sqrt(jnp.abs((rescaled + turned).sum()))
