"""The loop of `auto`. Each round fits the model, examines what it leaves, and makes one change.

While searching, the gains are held and sources are fitted by least squares. Then the model is
given what else the data ask for, and polished. The rounds end when one changes nothing.
"""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from jaxdoa.core.loop import choose, when
from jaxdoa.estimators.auto import field, order_selection
from jaxdoa.estimators.auto.findings import Findings, examine
from jaxdoa.estimators.auto.fitting import fisher_scoring
from jaxdoa.estimators.auto.model import Model, first_model
from jaxdoa.estimators.auto.sensors import release_gains
from jaxdoa.estimators.auto.state import Round, Setting
from jaxdoa.estimators.auto.tails import Tails, fit_tails

_SEARCH_STEPS, _SEARCH_TOLERANCE, _POLISH_STEPS = 8, 1.0, 20
# A round that shifts directions (in squared standard errors) and log ν by less needs no other.
_SETTLED = 0.2
# The pooling of noise levels that hold what is left of unresolved arrivals, as no fault does.
_ALIKE = 1e6


def advance(setting: Setting, last: Round) -> tuple[Round, Array]:
    """The next round's state, and whether there should be another."""
    fitted = _fit(setting, last)
    state, has_changed = _revise(setting, fitted, examine(setting, fitted))
    goes_on = has_changed | ~state.has_settled | _is_stale(last, fitted, state.field_kind)
    return state, last.is_searching | (goes_on & (state.steps < setting.max_steps))


def _fit(setting: Setting, state: Round) -> Round:
    covariances, manifold, searching = state.covariances, setting.manifold, state.is_searching
    rough = replace(setting.plan, calibrate=False, trusted=(), fits_powers=False)
    most = _SEARCH_STEPS * (searching & (state.model.num_sources > 0))
    search = fisher_scoring(covariances, state.model, manifold, rough, _SEARCH_TOLERANCE, most)
    most = (setting.max_steps - state.steps).clip(1, _POLISH_STEPS) * ~searching
    polish = fisher_scoring(
        covariances, search.state.model, manifold, setting.plan, setting.tolerance, most
    )
    (model, scoring), tails = polish.state, state.tails

    if (snapshots := setting.snapshots) is not None:

        def refit(tails: Tails) -> Tails:
            return fit_tails(tails, snapshots, model, manifold, is_complete=~searching)

        is_due = ~searching | (model.num_sources == 0) | tails.are_heavy | tails.is_persistent
        tails = when(is_due & ~setting.is_iid_gaussian, refit, tails)
    steps, settled = state.steps + search.steps + polish.steps, polish.converged
    return state._replace(
        model=model, tails=tails, steps=steps, scoring=scoring, has_settled=settled
    )


def _is_stale(last: Round, fitted: Round, field_kind: Array) -> Array:
    """Cleaned snapshots and a fitted field depend on the sources, and they on them."""
    params, before, after = fitted.model.params, last.tails, fitted.tails
    shifts = (params.directions - last.model.params.directions) ** 2 / fitted.scoring.variances
    has_moved = jnp.where(params.present, shifts, 0).max() > _SETTLED
    has_new_law = jnp.abs(jnp.log(after.law.dof / before.law.dof)) > _SETTLED
    has_new_law |= after.are_heavy & ~before.are_heavy
    return has_new_law | (has_moved & (before.are_heavy | (field_kind > field.NONE)))


def _revise(setting: Setting, state: Round, found: Findings) -> tuple[Round, Array]:
    """Add a source, try an echo, remove a source, or else give the model more freedom."""
    model, searching, probation = state.model, state.is_searching, found.probation
    waits = found.field_kind > state.field_kind
    may_add = ~(waits | model.params.present.all() | model.is_smeared)
    is_drowned = searching & order_selection.is_drowned(
        found.residual_spectrum.source, found.residual, model
    )
    adds = may_add & found.wants_more & ~is_drowned
    tries = may_add & found.wants_echo & searching & ~adds
    has_spare = found.significances.min() < setting.detector.least_to_stay
    removes = has_spare & ~(waits | adds | tries | probation.is_open)
    is_busy, restarts = waits | adds | tries | removes, waits & (found.field_kind == field.BROAD)

    freed = choose(probation.is_open, probation.fallback, _with_freedoms(setting, state, found))
    held = model._replace(levels=found.residual.search_levels(model))
    revised = choose(searching & is_busy, held, freed)
    new = choose(adds, found.residual_spectrum.source, found.residual_spectrum.echo)
    revised = choose(adds | tries, revised.with_source(new.direction, new.log_power), revised)
    revised = choose(removes, revised.without_source(jnp.argmin(found.significances)), revised)
    empty = first_model(state.covariances, setting.manifold, len(found.significances))
    revised = choose(restarts, empty, revised)

    has_changed = searching | is_busy | _is_freer(freed, model)
    return state._replace(
        model=choose(has_changed, revised, model),
        field=found.residual.field,
        field_kind=found.field_kind,
        is_searching=(searching & is_busy) | restarts,
        probation=probation._replace(is_open=tries | (probation.is_open & adds), fallback=freed),
        bar=state.bar * (1 + 0.5 * removes),
        goodness=found.goodness,
        wants_more=found.wants_more,
        spectrum=found.residual_spectrum.spectrum,
    ), has_changed


def _with_freedoms(setting: Setting, state: Round, found: Findings) -> Model:
    """The model with its noise levels, and with free gains and coherent sources if data ask."""
    model, residual, plan = state.model, found.residual, setting.plan
    has_errors = found.errors.are_significant(model.num_sources) & (plan.num_snapshots > 1)
    releases = has_errors & ~model.calibrates & setting.may_calibrate
    dispersion = jnp.where(state.is_searching, 1, found.goodness.dispersion)
    bar = jnp.where(releases, jnp.inf, dispersion)
    stays_coherent = model.is_coherent & (model.num_sources > 1)
    model = model._replace(
        levels=model.levels * residual.levels,
        pooling=jnp.where(model.is_smeared, _ALIKE, residual.pooling),
        dispersion=dispersion,
        is_coherent=stays_coherent
        | order_selection.are_coherent(found.alike, residual.num_snapshots, bar),
        is_smeared=model.is_smeared | found.is_smeared,
    )
    released = release_gains(model, found.errors, setting.manifold, plan.trusted)
    return choose(releases, released, model)


def _is_freer(new: Model, old: Model) -> Array:
    """Whether a polish of `new` would end somewhere else."""
    is_freer = (new.calibrates != old.calibrates) | (new.is_coherent != old.is_coherent)
    return is_freer | (new.is_smeared != old.is_smeared) | (new.dispersion < old.dispersion / 2)
