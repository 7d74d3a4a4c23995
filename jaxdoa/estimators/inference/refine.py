"""Leaves the grid: Newton steps until the sources settle, then a search for one that was missed."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxdoa.core.loop import blank_like, choose, fixed_point, iterate
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import diagonal
from jaxdoa.estimators.contract import Step
from jaxdoa.estimators.inference.e_step import Data, Statistics, residual_spectrum, take_step
from jaxdoa.estimators.inference.newton import Plan, ScoringState, at_rest
from jaxdoa.estimators.inference.parameters import Parameters, log_prior, with_gains

_MAX_ATTEMPTS = 4
# Log-likelihoods that a source must add. Noise alone almost never reaches the second.
_LONE_SOURCE_COST = 3.0
_CERTAIN = 20.0


class Refined(NamedTuple):
    """Where one attempt ended."""

    scoring: ScoringState
    noise: Any
    power_corrections: Float[Array, " z"]
    log_likelihood: Float[Array, ""]
    """Of all the snapshots."""
    spectrum: Float[Array, " k"]
    """The power that one more source would get, held above half its standard error."""
    surplus: Float[Array, ""]
    """The most power left in any direction, over what noise would leave there."""
    converged: Array
    is_sure: Array
    """Whether even the least needed source stands out of the noise."""

    def objective(self, manifold: Manifold, plan: Plan) -> Array:
        """Free gains can merge a close pair, and make a lone source of a noise peak elsewhere."""
        if not plan.calibrate:
            return self.log_likelihood
        lone = _is_lone(self.scoring.params.directions, manifold).sum()
        return self.log_likelihood + log_prior(self.scoring.params) - _LONE_SOURCE_COST * lone


class _Search(NamedTuple):
    start: Parameters
    reserve: Parameters
    """Tried next if `start` leads to nothing better, and `has_reserve`."""
    has_reserve: Array
    best: Refined
    steps: Array
    history: Step | None


def refine(
    data: Data,
    params: Parameters,
    noise: Any,
    plan: Plan,
    *,
    tolerance: float | Array,
    max_steps: int,
    steps_taken: Array,
    expected: Array | float,
    held: Array,
    history: Step | None,
) -> tuple[Refined, Array, Step | None]:
    """The best fit near `params`, the count of steps, and `history` with the new rows filled in.

    A fit whose log-likelihood is below the `expected` one is suspected of being a local optimum.
    If `held`, the gains stay as they are.
    """
    manifold, rest, no = data.manifold, at_rest(params, plan), jnp.bool_(False)
    step = jax.jit(partial(take_step, data, plan, held))
    blank = blank_like(step, rest, noise)[0][1]

    def attempt(search: _Search) -> tuple[_Search, Array]:
        def record(state: tuple[ScoringState, Statistics]) -> Step:
            params, stats, spectrum = state[0].params, state[1], search.best.spectrum
            objective = plan.num_snapshots * stats.log_likelihood
            return Step(params.directions, params.gains, stats.noise.levels, spectrum, objective)

        run = iterate(
            lambda state: step(state[0], state[1].noise),
            (at_rest(search.start, plan), blank._replace(noise=search.best.noise)),
            tolerance=tolerance,
            max_steps=max_steps,
            steps_taken=search.steps,
            record=record if history else None,
        )
        # The last step was too short to be worth reading the data again.
        scoring, stats = run.state
        leftover, power_factors, variance_factors = data.conclude(stats)
        ratios, spectrum = residual_spectrum(stats, leftover, scoring.params.gains, manifold)
        needs = 1 / diagonal(stats.posterior.covariance)
        result = Refined(
            scoring._replace(variances=scoring.variances * variance_factors),
            stats.noise,
            power_factors,
            plan.num_snapshots * stats.log_likelihood,
            spectrum / (ratios + 1e-20) * jnp.maximum(ratios - 1, 0.5 * plan.num_snapshots**-0.5),
            ratios.max(),
            run.converged,
            stands_out(needs.min(), plan.num_snapshots),
        )
        improved = ~(
            result.objective(manifold, plan) <= search.best.objective(manifold, plan) + 0.5
        )
        best = choose(improved & (run.converged | ~search.best.converged), result, search.best)
        moved, may_move = _move_spare(scoring.params, needs, ratios, spectrum, manifold, plan)
        split, may_split = _split_strongest(scoring.params, needs, manifold)
        may_split &= ~result.is_sure | (result.log_likelihood < expected)
        start = choose(improved, choose(may_move, moved, split), search.reserve)
        go_on = jnp.where(improved, may_move | may_split, search.has_reserve)
        rows = history and splice(search.history, run.history, search.steps)
        following = _Search(start, split, improved & may_move & may_split, best, run.steps, rows)
        return following, go_on & (run.steps < max_steps)

    spectrum = history.spectrum[-1] if history else jnp.zeros(manifold.num_points, rest.rate.dtype)
    nothing = Refined(
        rest,
        noise,
        jnp.ones_like(params.log_powers),
        -jnp.inf * rest.rate,
        spectrum,
        rest.rate,
        no,
        no,
    )
    search = _Search(params, params, no, nothing, steps_taken, history)
    *_, best, steps, history = iterate(attempt, search, tolerance=0, max_steps=_MAX_ATTEMPTS).state

    if plan.calibrate:
        params, reliability = best.scoring.params, best.scoring.reliability
        params = with_gains(params, params.gains, manifold, plan.trusted, reliability)
        best = best._replace(scoring=best.scoring._replace(params=params))
    return best, steps, history


def with_derivative(best: Refined, data: Data, plan: Plan, held: Array) -> Refined:
    """The same fit, which now follows `data` under `grad` as the optimum does."""

    def plain_step(
        state: tuple[Parameters, Any], given: tuple[Data, ScoringState, Array]
    ) -> tuple[Parameters, Any]:
        data, scoring, held = given
        rest = at_rest(state[0], plan)._replace(
            shares=scoring.shares, reliability=scoring.reliability
        )
        (scoring, stats), _ = take_step(data, plan, held > 0, rest, state[1])
        return scoring.params, stats.noise

    given = (data, best.scoring, held.astype(best.surplus.dtype))
    params, noise = fixed_point(plain_step, (best.scoring.params, best.noise), given)
    return best._replace(scoring=best.scoring._replace(params=params), noise=noise)


def splice(before: Any, after: Any, row: Array) -> Any:
    """A history with the rows of `before` up to `row`, and those of `after` from there on."""
    return jax.tree.map(
        lambda old, new: jnp.where(jnp.arange(len(old)) < row, old.T, new.T).T, before, after
    )


def stands_out(ratio: Array, num_snapshots: int) -> Array:
    """Whether this much power in one direction, over what noise leaves there, is a source."""
    return (num_snapshots * (ratio - 1 - jnp.log(ratio)) > _CERTAIN) & (ratio > 1.25)


def _is_lone(directions: Array, manifold: Manifold) -> Array:
    return (manifold.distances(directions, directions) < manifold.beamwidth).sum(axis=1) == 1


def _move_spare(
    params: Parameters, needs: Array, ratios: Array, spectrum: Array, manifold: Manifold, plan: Plan
) -> tuple[Parameters, Array]:
    """The least needed source moved to where most power is left, and whether that may help.

    `needs` is the ratio that each source's direction would show without it.
    """
    spare = jnp.arange(len(needs)) == jnp.argmin(needs)
    ratios = ratios * manifold.in_sector(manifold.grid)
    point, surplus = jnp.argmax(ratios), ratios.max()
    log_power = jnp.log(spectrum[point] * (1 - 1 / surplus))
    moved = params._replace(
        directions=jnp.where(spare, manifold.grid[..., point, None], params.directions),
        log_powers=jnp.where(spare, log_power, params.log_powers),
    )
    return moved, (surplus > (1 + needs.min()) / 2) | stands_out(surplus, plan.num_snapshots)


def _split_strongest(
    params: Parameters, needs: Array, manifold: Manifold
) -> tuple[Parameters, Array]:
    """The least needed source used to split the strongest, and whether that is a real change.

    The source may be noise, or a ghost that phase errors made of an unresolved pair.
    """
    spare = jnp.arange(len(needs)) == jnp.argmin(needs)
    strongest = jnp.argmax(jnp.where(spare, -jnp.inf, params.log_powers))
    pair = spare | (jnp.arange(len(needs)) == strongest)
    halves = (
        params.directions[..., strongest, None] + jnp.where(spare, 0.3, -0.3) * manifold.beamwidth
    )
    split = params._replace(
        directions=jnp.where(pair, halves, params.directions),
        log_powers=jnp.where(pair, params.log_powers[strongest] - 0.5, params.log_powers),
    )
    return split, (spare & _is_lone(params.directions, manifold)).any() & (len(needs) > 1)
