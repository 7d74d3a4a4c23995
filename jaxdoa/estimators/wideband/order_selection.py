"""Model-order selection over a band: greedy, with backtracking, and then the gains."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxdoa.core.loop import blank_like, choose, iterate
from jaxdoa.core.manifold import Manifold
from jaxdoa.estimators.inference.e_step import Statistics
from jaxdoa.estimators.wideband.contract import Band
from jaxdoa.estimators.wideband.detection import SourceTests
from jaxdoa.estimators.wideband.evaluation import FitSettings, RoundResult, evaluate_round, is_least
from jaxdoa.estimators.wideband.fields import Field, no_field
from jaxdoa.estimators.wideband.model import BandModel, Bins, first_spreads
from jaxdoa.estimators.wideband.sensors import align, gain_score_test
from jaxdoa.estimators.wideband.steps import advance, at_rest

_STEPS_FOR_A_NEW_SOURCE = 6
_STEPS_FROM_A_START = 12
# Enough for a round that another must follow, because the gains are freed whatever it shows.
_ROUGH_TOLERANCE = 3.0
_MAX_MOVES = 3
_SILENT_SHARE = 0.05
# After this many sources have been dropped, no other is tried.
_MAX_DROPS = 2
# A change in the field of less than this share of the noise is not worth another round.
_SETTLED_FIELD = 0.15
# A source that is left out bends the gains by a share of its log-likelihood, which falls with the
# number of sensors. Up to this much for each sensor, that is no more than noise does.
_HARMLESS_SURPLUS = 2.0
# Free gains make a source of noise, with up to this log-likelihood for each parameter.
_BONUS_OF_AN_ERROR = 2.0


class _NextRound(NamedTuple):
    """How the next round starts."""

    model: BandModel
    field: Field
    released: Array
    """Whether the gains are free."""
    is_sure: Array
    """Whether a source has been detected with no help from the gains, or far beyond it."""
    is_brief: Array
    is_move: Array
    """Whether a source was moved, so that the round counts only if it fits better."""
    doubt: Array
    """Above 1 only in a last round, which holds the gains back if a source is missing."""
    moves: Array
    drops: Array
    steps: Array
    best: Any


def place_sources(
    band: Band, data: Any, manifold: Manifold, first: BandModel, rules: FitSettings
) -> tuple[RoundResult, Array]:
    """The best fit that starts with the sources present in `first`, and the count of steps."""
    no, zero, one = jnp.bool_(False), jnp.int32(0), jnp.ones((), first.log_powers.dtype)
    field, slots = no_field(first.noise.levels), first.log_powers[0]
    spectra = jnp.zeros((len(band.relative), manifold.num_points), one.dtype)
    tests = SourceTests(slots, slots, slots, field, one)
    progress = at_rest(first, rules.plan)
    nothing = RoundResult(
        progress, one, spectra, first.log_powers, slots, one, slots, no, field, tests
    )
    search = iterate(
        partial(_play_round, band, data, manifold, rules),
        _NextRound(first, field, no, no, ~no, no, one, zero, zero, zero, nothing),
        tolerance=0,
        max_steps=2 * len(slots) + _MAX_MOVES + 8,
    ).state
    return search.best, search.steps


def _play_round(
    band: Band, data: Any, manifold: Manifold, rules: FitSettings, search: _NextRound
) -> tuple[_NextRound, Array]:
    """Fit, look for one more source, and decide what to do next."""
    if rules.fits_field:
        data = replace(data, covariance=search.field.whitened(data.covariance, band.fields))
    data = replace(data, floor=jnp.maximum(data.floor, ~search.released * _lacked(band)))
    bins, plan = Bins(data, band.relative), rules.plan
    brief = jnp.where(search.steps == 0, _STEPS_FROM_A_START, _STEPS_FOR_A_NEW_SOURCE)
    brief = jnp.where(search.model.present.any(), brief, 1)
    will_free = plan.calibrate & (rules.gain_threshold == 0)
    step = jax.jit(partial(advance, bins, manifold, plan, search.released, search.doubt))
    rest = at_rest(search.model, plan)
    run = iterate(
        lambda state: step(state[0]),
        (rest, blank_like(step, rest)[0][1]),
        tolerance=jnp.where(search.is_brief & will_free, _ROUGH_TOLERANCE, rules.tolerance),
        max_steps=jnp.where(search.is_brief, brief, rules.max_steps),
    )
    progress, bin_stats = run.state
    last = jax.vmap(type(data).conclude)(data, bin_stats)
    result, extended = evaluate_round(
        band, manifold, rules, progress, bin_stats, last, search.field
    )
    result = result._replace(converged=run.converged)
    improved = ~(search.is_move & (result.objective <= search.best.objective + 0.5))
    search = search._replace(best=lax.cond(improved, lambda: result, lambda: search.best))
    following, goes_on = _decide(search, improved, extended, bin_stats, bins, rules)
    return following._replace(steps=search.steps + run.steps), goes_on


def _decide(
    search: _NextRound,
    improved: Array,
    extended: BandModel,
    bin_stats: Statistics,
    bins: Bins,
    rules: FitSettings,
) -> tuple[_NextRound, Array]:
    """The first of these that is called for: add, drop, go on, free the gains, move, or doubt."""
    best, plan = search.best, rules.plan
    model, tests = best.progress.model, best.tests
    field = tests.field if rules.fits_field else search.field
    shift = jnp.abs(field.in_beams - search.field.in_beams) / model.noise.levels
    is_settled = shift.mean() < _SETTLED_FIELD
    suspect = gain_score_test(bin_stats, bins, plan) >= rules.gain_threshold
    suspect = (suspect | (rules.gain_threshold == 0)) & plan.calibrate & ~search.released
    bonus = _BONUS_OF_AN_ERROR * model.errors.size
    is_sure = search.is_sure | (tests.margins.max() > search.released * bonus)
    strict = jnp.where(is_sure | (rules.false_alarm is None), tests.margins, -1)
    # Wrong gains make a source look like rough noise, so it is not yet held to the full test.
    margins = jnp.where(suspect | ~is_settled, tests.plain_margins, strict)
    hopeful = jnp.where(model.present.any(), tests.fair_margins, tests.plain_margins)
    admitted = jnp.where(search.drops == 0, hopeful, strict) > 0
    failing = model.present & ~(margins > 0)
    may_move = (best.surplus > jnp.maximum(best.needs.min() / 2, 0)) & (search.moves < _MAX_MOVES)
    calls = jnp.stack(
        [
            (admitted & extended.present & ~model.present).any() & (search.drops < _MAX_DROPS),
            failing.any(),
            ~is_settled,
            suspect & model.present.any(),
            search.is_brief & ~best.converged,
            may_move & model.present.all(),
        ]
    ) & (improved & (search.doubt == 1))
    adds, drops, _, releases, _, moves = calls & (jnp.cumsum(calls) == 1)

    model = choose(adds | moves, extended, model)
    weakest = is_least(jnp.where(failing, best.needs, jnp.inf))
    model = model._replace(present=model.present & ~(drops & weakest))
    if plan.calibrate:
        model = choose(releases, align(model, bin_stats, bins, plan), model)
    # Gains that were fitted to no source would make one of the noise.
    released = (search.released | releases) & model.present.any()
    spreads = jnp.where(released, model.spreads, first_spreads())
    model = model._replace(errors=released * model.errors, spreads=spreads)
    doubt = best.surplus / (_HARMLESS_SURPLUS * model.errors.shape[1])
    doubt = jnp.where(released & ~calls.any() & (search.doubt == 1), jnp.maximum(doubt, 1), 1)
    field = choose(calls.any() & ~moves, field, search.field)
    counts = search.moves + moves, search.drops + drops, search.steps
    following = _NextRound(
        model,
        field,
        released,
        is_sure & model.present.any(),
        adds & ~released,
        moves,
        doubt,
        *counts,
        best,
    )
    return following, calls.any() | (doubt > 1)


def _lacked(band: Band) -> Float[Array, "b n"]:
    """A silent channel's noise until its gain is fitted: without it, it would veto every source."""
    levels = band.trials.levels
    usual = levels.mean(axis=0)
    is_silent = 2 * (_SILENT_SHARE * usual > usual[:, None]).sum(axis=1) >= len(usual)
    return is_silent * levels.mean(axis=1, keepdims=True)
