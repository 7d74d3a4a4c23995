"""The course of `auto`. Each round fits the model, examines what it leaves, and makes one change.

While searching, the gains are held and sources are fitted by least squares. Then the model is
given what else the data ask for, and polished. The rounds end when one changes nothing.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxdoa.core.loop import choose, when
from jaxdoa.core.manifold import Manifold
from jaxdoa.estimators.auto import census, field, sensors
from jaxdoa.estimators.auto.climb import climb
from jaxdoa.estimators.auto.echoes import Probation, judge_echoes
from jaxdoa.estimators.auto.model import Covariances, Model, first_model, loaded
from jaxdoa.estimators.auto.residual import Residual, split_residual
from jaxdoa.estimators.auto.significance import Standard
from jaxdoa.estimators.auto.tails import Tails, fit_tails
from jaxdoa.estimators.auto.verdict import Verdict, judge_fit
from jaxdoa.estimators.newton import Move, Plan, at_rest

_SEARCH_STEPS, _SEARCH_TOLERANCE, _POLISH_STEPS = 8, 1.0, 20
# The squared shift of a direction in one round, in standard errors, after which the next is slight.
_SETTLED = 0.2
# A source that is there needs this much less surprise than a new one, so that none comes and goes.
HYSTERESIS = 1.0
# The squared correlation of sources in a crowd that are well apart, if the crowd is multipath.
_ONE_WAVEFORM = 0.5
# The pooling of noise levels that hold what is left of unresolved arrivals, as no fault does.
_ALIKE = 1e6


class Round(NamedTuple):
    model: Model
    tails: Tails
    field: Array
    field_kind: Array
    is_searching: Array
    probation: Probation
    bar: Array
    """The surprise that a new source must reach. It rises with each that is lost again."""
    steps: Array
    move: Move
    """The last step of the polish."""
    has_settled: Array
    verdict: Verdict
    wants_more: Array
    spectrum: Array

    @property
    def covariances(self) -> Covariances:
        return loaded(self.tails.covariance, self.field)


@dataclass(frozen=True)
class Rounds:
    """All that stays the same from round to round."""

    snapshots: Array | None
    """None if impulses are not to be looked for."""
    manifold: Manifold
    plan: Plan
    shapes: field.Shapes
    standard: Standard
    tolerance: float | Array
    max_steps: int
    expected: int
    """Until it has this many sources, a cluster of them is not taken for a broad field."""

    def first(self, tails: Tails, slots: int) -> Round:
        nothing = jnp.zeros_like(tails.covariance)
        model = first_model(loaded(tails.covariance, nothing), self.manifold, slots)
        no, one, each = jnp.bool_(False), model.pooling, jnp.ones_like(model.scene.log_powers)
        return Round(
            model,
            tails,
            field=nothing,
            field_kind=jnp.int32(field.NONE),
            is_searching=~no,
            probation=Probation(no, 0 * one, one, model),
            bar=self.standard.threshold,
            steps=jnp.int32(0),
            move=at_rest(model.scene, self.plan),
            has_settled=no,
            verdict=Verdict(one, one, each, each),
            wants_more=no,
            spectrum=jnp.zeros(self.manifold.num_points, one.dtype),
        )

    def advance(self, last: Round) -> tuple[Round, Array]:
        """The next round's state, and whether there should be one."""
        state, has_moved = self._fit(last)
        state, has_changed = self._revise(state)
        # Cleaned snapshots and a fitted field depend on the sources, and they on them.
        is_stale = has_moved & (last.tails.are_heavy | (state.field_kind > field.NONE))
        is_stale |= (state.tails.are_heavy & ~last.tails.are_heavy) | ~state.has_settled
        is_stale |= jnp.abs(jnp.log(state.tails.law.dof / last.tails.law.dof)) > _SETTLED
        return state, (has_changed | is_stale) & (state.steps < self.max_steps) | last.is_searching

    def _fit(self, state: Round) -> tuple[Round, Array]:
        covariances, manifold, searching = state.covariances, self.manifold, state.is_searching
        rough = replace(self.plan, calibrate=False, trusted=(), fits_powers=False)
        most = _SEARCH_STEPS * (searching & (state.model.num_sources > 0))
        search = climb(covariances, state.model, manifold, rough, _SEARCH_TOLERANCE, most)
        most = (self.max_steps - state.steps).clip(1, _POLISH_STEPS) * ~searching
        polish = climb(covariances, search.state.model, manifold, self.plan, self.tolerance, most)

        (model, move), tails, snapshots = polish.state, state.tails, self.snapshots
        if snapshots is not None:
            is_due = ~searching | tails.are_heavy | tails.is_persistent | (model.num_sources == 0)
            tails = when(
                is_due, lambda x: fit_tails(x, snapshots, model, manifold, ~searching), tails
            )
        steps = state.steps + search.steps + polish.steps
        shifts = (model.scene.directions - state.model.scene.directions) ** 2 / move.variances
        has_moved = jnp.where(model.scene.present, shifts, 0).max() > _SETTLED
        state = state._replace(model=model, tails=tails, steps=steps, move=move)
        return state._replace(has_settled=polish.converged), has_moved

    def _revise(self, state: Round) -> tuple[Round, Array]:
        """Add a source, try an echo, remove a source, or else give the model more freedom."""
        model, manifold, standard = state.model, self.manifold, self.standard
        searching, length = state.is_searching, (self.plan.length / state.tails.clumping).clip(1)
        residual = split_residual(
            state.covariances, model, manifold, length, self.shapes, state.field_kind
        )
        found = census.survey(residual, model, manifold, state.field_kind == field.BROAD)
        errors, needs = sensors.regress_gains(residual), census.needs(residual)
        verdict = judge_fit(model, residual, errors, needs, standard)
        dispersion = jnp.where(searching, 1, verdict.dispersion)
        free_length, dimensions = (
            length - model.num_sources * residual.discount,
            residual.dimensions,
        )
        wants_more = standard.surprise(found.source.ratio, free_length, dimensions) > state.bar
        probation, is_promising = judge_echoes(
            state.probation, model, residual, errors, found.echo.ratio, standard
        )
        surprises = standard.surprise(needs, length, dimensions + 1)
        is_crowded = census.are_crowded(model, manifold, needs, wants_more)
        alike, alike_apart = census.likeness(residual, model, manifold)
        smears = is_crowded & (alike_apart > _ONE_WAVEFORM)
        # Neighbours that stand for the bright parts of a field seem alike, but are no echoes.
        alike = jnp.where(state.field_kind == field.BROAD, alike_apart, alike)
        is_spread = is_crowded & ~smears
        field_kind = self._choose_field(state, residual, found.source.ratio, is_spread, wants_more)

        waits = field_kind > state.field_kind
        may_add = ~model.scene.present.all() & ~waits & ~model.is_smeared
        adds = (
            may_add & wants_more & ~(searching & census.is_drowned(found.source, residual, model))
        )
        tries = may_add & searching & is_promising & ~adds
        surprises = jnp.where(model.scene.present, surprises, jnp.inf)
        surprises = jnp.where(
            census.are_unresolved(model, manifold), -1 / surprises.clip(1), surprises
        )
        is_busy = adds | tries | waits
        removes = (
            ~is_busy & ~probation.is_open & (surprises.min() < standard.threshold - HYSTERESIS)
        )
        goes_on_searching = searching & (is_busy | removes)

        freed = self._with_freedoms(model, residual, errors, alike, dispersion)
        freed = freed._replace(is_smeared=model.is_smeared | smears)
        freed = choose(probation.is_open, probation.fallback, freed)
        revised = choose(
            goes_on_searching, model._replace(levels=residual.search_levels(model)), freed
        )
        new = choose(adds, found.source, found.echo)
        revised = choose(adds | tries, revised.with_source(new.direction, new.log_power), revised)
        revised = choose(removes, revised.without_source(jnp.argmin(surprises)), revised)
        restarts = waits & (field_kind == field.BROAD)
        revised = choose(restarts, first_model(state.covariances, manifold, len(needs)), revised)

        has_changed = searching | is_busy | removes | (freed.calibrates != model.calibrates)
        has_changed |= (freed.is_coherent != model.is_coherent) | (
            freed.is_smeared != model.is_smeared
        )
        has_changed |= freed.dispersion < model.dispersion / 2
        return state._replace(
            model=choose(has_changed, revised, model),
            field=residual.field,
            field_kind=field_kind,
            is_searching=goes_on_searching | restarts,
            probation=probation._replace(
                is_open=tries | (probation.is_open & adds), fallback=freed
            ),
            bar=state.bar * (1 + 0.5 * removes),
            verdict=verdict,
            wants_more=wants_more,
            spectrum=found.spectrum,
        ), has_changed

    def _choose_field(
        self, state: Round, residual: Residual, rival: Array, is_spread: Array, wants_more: Array
    ) -> Array:
        """An isotropic field is fitted from when it explains more than the `rival` source would.

        A broad one could also hide a close pair, so it waits until point sources have failed.
        """
        model, excess = state.model, residual.excess
        isotropic = field.is_isotropic(excess, residual.seen, self.shapes, rival, residual.length)
        overflows = wants_more & model.scene.present.all()
        broad = is_spread | overflows & field.is_broad(excess, self.shapes)
        broad &= (
            ~(state.is_searching | model.is_smeared)
            & (model.num_sources >= self.expected)
            & (self.plan.length > 1)
        )
        kind = jnp.where(broad, field.BROAD, field.ISOTROPIC * isotropic)
        return jnp.maximum(state.field_kind, kind)

    def _with_freedoms(
        self,
        model: Model,
        residual: Residual,
        errors: sensors.GainErrors,
        alike: Array,
        dispersion: Array,
    ) -> Model:
        """The model with its noise levels, and free gains and coherent sources if data ask."""
        releases = (
            ~model.calibrates & errors.are_significant(model.num_sources) & (self.plan.length > 1)
        )
        bar = jnp.where(releases, jnp.inf, dispersion)
        is_coherent = census.are_coherent(alike, residual.length, bar)
        model = model._replace(
            levels=model.levels * residual.levels,
            dispersion=dispersion,
            pooling=jnp.where(model.is_smeared, _ALIKE, residual.pooling),
            is_coherent=is_coherent | (model.is_coherent & (model.num_sources > 1)),
        )
        released = sensors.release_gains(model, errors, self.manifold, self.plan.trusted)
        return choose(releases, released, model)
