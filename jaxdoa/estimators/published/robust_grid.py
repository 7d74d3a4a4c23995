"""Variational Student-t direction finding as published. Numbers are the paper's equations."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import digamma, gammaln
from jaxtyping import Float

from jaxdoa.core.errors import unknown_name
from jaxdoa.core.loop import iterate
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import diagonal
from jaxdoa.estimators.contract import Fit, Step, Trial
from jaxdoa.estimators.inference.noise import floor_of
from jaxdoa.estimators.published import grid
from jaxdoa.estimators.published.weighted import SnapshotPosterior, by_sample, by_snapshot
from jaxdoa.models.student import expected_weights

PRIOR = 1e-6
# Started any higher, the grid takes up the noise at high SNR, and no sample looks like an impulse.
_STARTING_SHARE = 0.05
_POSTERIORS = {"sample": by_sample, "snapshot": by_snapshot}


class _StudentState(NamedTuple):
    """The parameters, and the posterior that they give."""

    powers: Float[Array, " k"]
    noise: Float[Array, " n"]
    weights: Float[Array, "#n l"]
    shape: Float[Array, ""]
    """Of each weight's Gamma distribution."""
    dof: Float[Array, ""]
    posterior: SnapshotPosterior


def robust_grid(
    trial: Trial,
    manifold: Manifold,
    num_sources: int,
    *,
    weigh_by: str = "sample",
    max_steps: int = 500,
    tolerance: float = 1e-4,
    waveforms: bool = False,
    weights: bool = False,
    history: bool = False,
) -> Fit:
    """A power for each grid point, a scale for each sensor, and a weight a sample or a snapshot.

    It stops when no power, no squared scale and not 1 / ν changes by more than `tolerance`.
    """
    if not isinstance(weigh_by, str) or weigh_by not in _POSTERIORS:
        raise unknown_name("weigh_by", weigh_by, _POSTERIORS)
    y = trial.snapshots
    sensors, num_snapshots = y.shape
    size = 1 if weigh_by == "sample" else sensors
    count = y.size // size
    floor = floor_of(diagonal(trial.covariance)).mean()

    def infer(p: Array, s: Array, lam: Array, shape: Array, dof: Array) -> _StudentState:
        posterior = _POSTERIORS[weigh_by](manifold.spread(p), s, lam, y)  # 19
        return _StudentState(p, s, lam, shape, dof, posterior)

    def step(old: _StudentState) -> tuple[_StudentState, Array]:
        q, p = old.posterior, old.powers
        energy = (q.residuals / old.noise[:, None]).reshape(-1, size, num_snapshots).sum(axis=1)
        lam, shape = expected_weights(old.dof, energy, size), old.dof / 2 + size  # 22
        dof = (PRIOR + count / 2) / (PRIOR + _scatter(lam, shape) / 2)  # 21
        s = grid.gamma_update((lam * q.residuals).mean(axis=1), num_snapshots, PRIOR)  # 23
        s = jnp.maximum(s, floor)
        p = grid.gamma_update(p + p**2 * manifold.scan(q.surplus), num_snapshots, PRIOR)  # 24
        changes = [p - old.powers, s - old.noise, (1 / dof - 1 / old.dof)[None]]
        return infer(p, s, lam, shape, dof), jnp.abs(jnp.concatenate(changes)).max()

    def record(state: _StudentState) -> Step:
        sources = grid.read_sources(state.powers, manifold, num_sources)
        gains, bound = jnp.ones(sensors, y.dtype), _bound(state, size)
        return Step(manifold.grid[sources.index], gains, state.noise, state.powers, bound)

    one = jnp.ones((), floor.dtype)
    trusting = jnp.ones((sensors // size, num_snapshots), one.dtype)
    run = iterate(
        step,
        infer(
            *grid.start(trial.covariance, manifold, _STARTING_SHARE), trusting, one / 2 + size, one
        ),
        tolerance=tolerance,
        max_steps=max_steps,
        record=record if history else None,
    )
    state = run.state
    sources = grid.read_sources(state.powers, manifold, num_sources)
    powers = sources.powers(manifold, state.posterior.surplus)
    # Student-t noise hides a direction as much as Gaussian noise of this variance would.
    equivalent = state.noise * (1 + 1 / (state.dof / 2 + size))
    return Fit(
        directions=manifold.grid[sources.index],
        variances=grid.variances_on_grid(
            manifold, sources.index, powers, equivalent, num_snapshots
        ),
        powers=powers,
        noise=state.noise,
        spectrum=state.powers,
        valid=sources.found,
        steps=run.steps,
        status=grid.status_of(run),
        dof=state.dof,
        waveforms=sources.filters(manifold) @ state.posterior.innovations if waveforms else None,
        weights=jnp.broadcast_to(state.weights, y.shape) if weights else None,
        history=run.history,
    )


def _scatter(weights: Array, shape: Array) -> Float[Array, ""]:
    """The sum of ⟨λ⟩ - ⟨ln λ⟩ - 1, which is small when the noise looks Gaussian."""
    return (weights - 1 - jnp.log(weights) + (jnp.log(shape) - digamma(shape))).sum()


def _bound(state: _StudentState, size: int) -> Float[Array, ""]:
    """The variational bound up to a constant, with Stirling's Γ(ν/2) as in equation 21."""
    a, dof = state.shape, state.dof
    each = size * (digamma(a) - jnp.log(a)) + a + gammaln(a) - a * digamma(a) + jnp.log(dof) / 2
    weights = state.weights.size * each - dof / 2 * _scatter(state.weights, a)
    priors = sum(grid.gamma_penalty(x, PRIOR) for x in (state.powers, state.noise, 1 / dof))
    return state.posterior.log_likelihood + weights + priors
