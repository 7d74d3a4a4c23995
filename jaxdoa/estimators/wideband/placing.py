"""The course of a wide-band fit: sources one at a time, then the gains, then second thoughts."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxdoa.core.loop import choose, iterate
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import diagonal
from jaxdoa.estimators.newton import Plan
from jaxdoa.estimators.refine import survey
from jaxdoa.estimators.wideband.contract import over_grids
from jaxdoa.estimators.wideband.model import Bins, Model
from jaxdoa.estimators.wideband.steps import Progress, advance, align, at_rest

_STEPS_FOR_A_NEW_SOURCE = 4
_MAX_MOVES = 3
# A source that is left out bends the gains by a share of its log-likelihood, which falls with the
# number of sensors. Up to this much for each sensor, that is no more than noise does.
_HARMLESS_SURPLUS = 2.0


class Placed(NamedTuple):
    """Where one round ended."""

    progress: Progress
    objective: Float[Array, ""]
    spectra: Float[Array, "b k"]
    power_corrections: Float[Array, "b z"]
    needs: Float[Array, " z"]
    """The log-likelihood that each source adds, beyond what one made of noise would."""
    surplus: Float[Array, ""]
    """The same for the best further source."""
    converged: Array


class _Search(NamedTuple):
    start: Model
    released: Array
    doubt: Array
    """Above 1 only in a last round, which holds the gains back if a source is missing."""
    best: Placed
    steps: Array
    rounds: Array


def place_sources(
    bins: Bins,
    manifold: Manifold,
    first: Model,
    wanted: int,
    plan: Plan,
    tolerance: Array | float,
    max_steps: int,
) -> tuple[Placed, Array]:
    """The best fit that starts with the sources present in `first`, and the count of steps.

    Sources beyond the number `wanted` may be placed outside the sector.
    """
    count = len(first.present)

    def inside(directions: Array) -> Array:
        return jnp.asarray(manifold.in_sector(directions))

    def play_round(search: _Search) -> tuple[_Search, Array]:
        model, placed = search.start, search.start.present.all()
        is_final = placed & (search.released | (not plan.calibrate))
        brief = jnp.where(model.present.any(), _STEPS_FOR_A_NEW_SOURCE, 1)
        run = iterate(
            partial(advance, bins, manifold, plan, search.released, search.doubt),
            at_rest(model, plan),
            tolerance=tolerance,
            max_steps=jnp.where(is_final, max_steps, brief),  # type: ignore[arg-type]
        )
        model = run.state.model
        readings = model.read(bins)
        scenes = model.scenes(bins.relative)
        ratios, spectra = over_grids(survey, bins.data.manifold, readings, scenes)
        needs = evidence(1 / jax.vmap(diagonal)(readings.posterior.covariance), plan.length)
        spare = jnp.arange(count) == jnp.argmin(jnp.where(model.present, needs, -jnp.inf))
        outside = (model.present & ~spare & ~inside(model.directions)).sum()
        allowed = inside(manifold.grid) | (outside < count - wanted)
        gains = jnp.where(allowed, evidence(ratios, plan.length), -jnp.inf)
        result = Placed(
            run.state,
            plan.length * readings.log_likelihood.sum() + model.log_prior,
            spectra,
            jax.vmap(jnp.multiply)(readings.corrections[0], jnp.ones_like(model.log_powers)),
            needs,
            gains.max(),
            run.converged,
        )
        is_last = search.doubt > 1
        improved = is_last | ~(result.objective <= search.best.objective + 0.5)
        best = choose(improved, result, search.best)
        best = best._replace(objective=jnp.where(is_final, best.objective, -jnp.inf))

        point = jnp.argmax(gains)
        powers = spectra[:, point] * (1 - 1 / jnp.maximum(ratios[:, point], 1.05))
        following = model._replace(
            directions=jnp.where(spare, manifold.grid[..., point, None], model.directions),
            present=model.present | spare,
            log_powers=jnp.where(spare, jnp.log(powers + 1e-12)[:, None], model.log_powers),
        )
        if plan.calibrate:
            following = choose(placed & ~is_final, align(model, readings, bins, plan), following)
        may_move = improved & (result.surplus > jnp.maximum(needs.min() / 2, 0))
        goes_on = ~is_final | (may_move & (search.rounds < count + 1 + _MAX_MOVES))
        doubt = best.surplus / (_HARMLESS_SURPLUS * manifold.num_sensors)
        doubt = jnp.where(plan.calibrate & ~goes_on, jnp.maximum(doubt, 1), 1)
        following = choose(goes_on, following, best.progress.model)
        counts = search.steps + run.steps, search.rounds + 1
        return _Search(following, placed, doubt, best, *counts), ~is_last & (goes_on | (doubt > 1))

    no, zero = jnp.bool_(False), jnp.zeros((), first.log_powers.dtype)
    spectra = jnp.zeros((len(bins.relative), manifold.num_points), zero.dtype)
    nothing = Placed(
        at_rest(first, plan),
        zero - jnp.inf,
        spectra,
        first.log_powers,
        first.log_powers[0],
        zero,
        no,
    )
    search = _Search(first, no, zero + 1, nothing, jnp.int32(0), jnp.int32(0))
    search = iterate(play_round, search, tolerance=0, max_steps=count + 3 + _MAX_MOVES).state
    return search.best, search.steps


def evidence(ratios: Float[Array, "b k"], length: int) -> Float[Array, " k"]:
    """The log-likelihood that a source adds, less the most that noise alone is likely to give.

    `ratios` is the power in its direction over what would be there without it, so a loud bin
    counts for no more than a quiet one.
    """
    ratios, count = jnp.maximum(ratios, 1), len(ratios)
    return length * (ratios - 1 - jnp.log(ratios)).sum(axis=0) - (count / 4 + 2 * count**0.5 + 3)
