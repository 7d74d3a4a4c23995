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
from jaxdoa.core.matrices import add_diagonal, diagonal, squared
from jaxdoa.estimators.auto import census, sensors
from jaxdoa.estimators.auto.climb import climb
from jaxdoa.estimators.auto.field import Shapes, is_broad, isotropic_energy
from jaxdoa.estimators.auto.model import (
    Covariances,
    Model,
    audible,
    first_model,
    with_source,
    without_source,
)
from jaxdoa.estimators.auto.residual import Residual, split_residual
from jaxdoa.estimators.auto.significance import deviations, surprise
from jaxdoa.estimators.auto.tails import Tails, fit_tails
from jaxdoa.estimators.newton import Move, Plan
from jaxdoa.estimators.noise import floor_of, geometric_mean

_SEARCH_STEPS, _SEARCH_TOLERANCE, _POLISH_STEPS = 8, 1.0, 20
# An echo is tried where the residual that follows the sources has this many times its share.
_PROMISING = 3.0
_COHERENCE_EVIDENCE = 9.0
# Wrong gains can make independent sources look this alike.
_SURE_COHERENCE = 0.2
_FIELD_EVIDENCE = 4.0
_FADING, _FEWEST_IN_A_FIELD = 3.0, 4
_DROWNED = 0.15


class Verdict(NamedTuple):
    """What the last examination found of the model."""

    surprises: Array
    """-log of the chance that noise made each source."""
    misfit: Array
    inflation: Array
    """What each direction's variance must be multiplied by, for all that the model leaves out."""
    spectrum: Array
    wants_more: Array


class Trial(NamedTuple):
    """Echoes are added on trial, because several may be needed before the residual falls."""

    is_open: Array
    credit: Array
    mismatch: Array
    """The log of the residual that followed the sources, before the last echo was added."""
    fallback: Model


class Round(NamedTuple):
    model: Model
    move: Move
    tails: Tails
    field: Array
    field_kind: Array
    is_searching: Array
    trial: Trial
    bar: Array
    """The surprise that a new source must reach. It rises with each that is lost again."""
    verdict: Verdict
    steps: Array


@dataclass(frozen=True)
class Rounds:
    """All that stays the same from round to round."""

    snapshots: Array | None
    manifold: Manifold
    plan: Plan
    shapes: Shapes
    looks: Array
    threshold: Array
    tolerance: float | Array
    expected: int
    """Until it has this many sources, a cluster of them is not taken for a broad field."""

    def covariances(self, state: Round) -> Covariances:
        floor = floor_of(diagonal(state.tails.covariance))
        return Covariances(add_diagonal(state.tails.covariance, floor), state.field, floor)

    def advance(self, state: Round) -> tuple[Round, Array]:
        """The next round's state, and whether there should be one."""
        was_heavy = state.tails.are_heavy
        state, has_moved = self._fit(state)
        state, has_changed = self._examine(state)
        is_stale = has_moved & (was_heavy | (state.field_kind > 0))
        return state, has_changed | is_stale | (state.tails.are_heavy & ~was_heavy)

    def _fit(self, state: Round) -> tuple[Round, Array]:
        covariances, manifold, plan = self.covariances(state), self.manifold, self.plan
        model, searching = state.model, state.is_searching
        rough = replace(plan, calibrate=False, trusted=())
        most = _SEARCH_STEPS * (searching & (model.count > 0))
        search = climb(covariances, model, manifold, rough, _SEARCH_TOLERANCE, most)
        most = _POLISH_STEPS * ~searching
        polish = climb(covariances, search.state.model, manifold, plan, self.tolerance, most)
        model, move = polish.state
        tails, snapshots = state.tails, self.snapshots
        if snapshots is not None:
            is_due = ~searching | tails.are_heavy | (model.count == 0)
            tails = when(
                is_due, lambda x: fit_tails(x, snapshots, model, manifold, ~searching), tails
            )
        steps = state.steps + search.steps + polish.steps
        return state._replace(model=model, move=move, tails=tails, steps=steps), polish.steps > 1

    def _examine(self, state: Round) -> tuple[Round, Array]:
        model, manifold, searching = state.model, self.manifold, state.is_searching
        length, count = self.plan.length / state.tails.clumping, model.count
        slots, dimensions = len(model.scene.log_powers), manifold.num_sensors - count
        covariances = self.covariances(state)
        residual = split_residual(
            covariances, model, manifold, length, self.shapes, state.field_kind
        )
        found = census.survey(residual, model, manifold, length, state.field_kind > 1)
        errors = sensors.regress_gains(residual, length)
        needs, crowded = census.needs(residual, dimensions), census.are_crowded(model, manifold)

        free_length = length - count * residual.discount
        wants_more = (
            surprise(found.independent.ratio, free_length, dimensions, self.looks) > state.bar
        )
        # The sources that stand for a field fade out, while real ones end in a gap.
        fades = wants_more & (count == slots) | ~wants_more & (crowded & (needs < _FADING)).any()
        is_stuck = (
            fades
            & (crowded.sum() >= min(slots, _FEWEST_IN_A_FIELD))
            & ~model.is_coherent
            & ~searching
        )
        is_stuck |= (
            wants_more & (count == slots) & ~searching & is_broad(residual.excess, self.shapes)
        )
        field_kind = self._field_kind(state, residual, found.independent.ratio, is_stuck, length)
        is_new_field = field_kind > state.field_kind
        has_room = (count < slots) & ~is_new_field
        trial, is_promising = self._judge_echo(state, residual, found.echo, errors, length)
        # A source weaker than what wrong gains leave would be dragged off to fit that.
        mismatch = residual.discount * diagonal(residual.following).sum()
        adds = (
            wants_more & has_room & ~(searching & (found.independent.energy < _DROWNED * mismatch))
        )
        tries = searching & is_promising & has_room & ~adds

        surprises = surprise(needs, length, dimensions + 1, self.looks)
        ranked = jnp.where(model.scene.present, surprises, jnp.inf)
        removes = (ranked.min() < self.threshold - 1) & ~(
            adds | tries | trial.is_open | is_new_field
        )
        is_complete = ~(adds | tries | removes | is_new_field)

        model = model._replace(levels=model.levels * residual.levels, pooling=residual.pooling)
        polished = self._give_freedoms(model, residual, errors, length, searching)
        polished = choose(trial.is_open, trial.fallback, polished)
        weighted = model._replace(levels=_search_levels(state.model, residual))
        following = choose(searching & ~is_complete, weighted, polished)
        new = choose(adds, found.independent, found.echo)
        scene = choose(adds | tries, with_source(following.scene, *new[:2]), following.scene)
        scene = choose(removes, without_source(scene, jnp.argmin(ranked)), scene)
        restarts = is_new_field & (field_kind > 1)
        first = first_model(diagonal(covariances.total), manifold, slots)
        following = choose(restarts, first, following._replace(scene=scene))

        has_changed = searching | ~is_complete | (polished.calibrates != model.calibrates)
        has_changed |= polished.is_coherent != model.is_coherent
        verdict = self._verdict(model, residual, errors, needs, length)
        state = state._replace(
            model=choose(has_changed, following, state.model),
            field=residual.field,
            field_kind=field_kind,
            is_searching=searching & ~is_complete | restarts,
            trial=trial._replace(is_open=tries | (trial.is_open & adds), fallback=polished),
            bar=state.bar * (1 + 0.5 * removes),
            verdict=Verdict(*verdict, found.spectrum, wants_more),
        )
        return state, has_changed

    def _field_kind(
        self, state: Round, residual: Residual, rival: Array, is_stuck: Array, length: Array
    ) -> Array:
        """An isotropic field is fitted from when it explains more than the `rival` source would.

        A broad one could also hide a close pair, so it waits until point sources have failed.
        """
        model, excess = state.model, residual.excess / residual.levels.mean()
        energy = isotropic_energy(excess, model.scene.gains * model.whitening, self.shapes)
        isotropic = (energy > (rival - 1) ** 2) & (length * energy > 2 * _FIELD_EVIDENCE)
        broad = is_stuck & (model.count >= self.expected) & ~state.trial.is_open
        return jnp.maximum(state.field_kind, jnp.where(broad, 2, isotropic * (length > 1)))

    def _judge_echo(
        self,
        state: Round,
        residual: Residual,
        echo: census.Candidate,
        errors: sensors.GainErrors,
        length: Array,
    ) -> tuple[Trial, Array]:
        """The trial of the echoes added so far, and whether to try one more.

        Wrong gains leave a residual that is spread over all directions. So echoes are kept if they
        take away more of it than chance would, however far above the noise it stands.
        """
        model, trial, tied = state.model, state.trial, diagonal(residual.following).sum()
        count, size = model.count, len(model.levels)
        mismatch = jnp.log(tied * geometric_mean(model.levels) + 1e-30)
        fall = (size - 1.5 * count).clip(0) * (trial.mismatch - mismatch)
        cost = self.threshold + jnp.log(self.looks.sum()) + 3
        credit = jnp.where(trial.is_open, trial.credit + fall - cost, 0).clip(max=0)
        # Only wrong gains leave the same pattern for each of several independent sources.
        rank = tied**2 / (squared(residual.following).sum(axis=1).sum() + 1e-30)
        by_gains = (errors.scores * residual.levels * (1 - residual.q.leverage)).sum() / length
        is_gains = (rank > 1.2) & (by_gains > 0.7 * tied)
        stands_out = (residual.discount > 0) | (length <= count + 1.5)
        is_promising = stands_out & (echo.ratio > _PROMISING) & ~is_gains & (count > 0)
        is_promising &= size - 1.5 * (count + 1) > 0.4
        return Trial(credit < 0, credit, mismatch, trial.fallback), is_promising

    def _give_freedoms(
        self,
        model: Model,
        residual: Residual,
        errors: sensors.GainErrors,
        length: Array,
        searching: Array,
    ) -> Model:
        """The model with free gains, and with coherent sources, if the data ask for them."""
        releases = ~model.calibrates & errors.are_significant(model.count) & (length > 1)
        alike = census.coherence(residual, model)
        is_coherent = (1 - length) * jnp.log1p(-alike) > _COHERENCE_EVIDENCE
        is_coherent &= ~releases | (alike > _SURE_COHERENCE)
        model = model._replace(is_coherent=is_coherent | (model.is_coherent & (model.count > 1)))
        released = sensors.release_gains(model, errors, self.manifold, self.plan.trusted)
        return choose(releases, released, model)

    def _verdict(
        self,
        model: Model,
        residual: Residual,
        errors: sensors.GainErrors,
        needs: Array,
        length: Array,
    ) -> tuple[Array, Array, Array]:
        count, size = model.count, len(model.levels)
        dimensions, scale = size - count, residual.levels**-0.5
        spread = residual.data.r_r - residual.following - residual.noise.r_r * (1 - count / length)
        spread = squared(spread * jnp.outer(scale, scale)).sum(axis=1).sum()
        total = length * (spread / 2 + (diagonal(residual.following) / residual.levels).sum())
        terms = dimensions * (dimensions / 2 * (1 - count / length).clip(0) + count) - count / 2
        misfit = deviations(total, terms)
        dispersion = jnp.where(misfit > 5, total / terms, 1)
        surprises = surprise(needs, length / dispersion, dimensions + 1, self.looks)
        white = (squared(residual.q.filter) * residual.levels[:, None]).sum(axis=0)
        field = diagonal(residual.noise.x_x) / (white + 1e-30)
        hidden = jnp.where(model.calibrates, 0, errors.hidden_share(count))
        return surprises, misfit, dispersion * field.clip(1) * (1 + hidden)


def _search_levels(model: Model, residual: Residual) -> Array:
    """The noise, and what wrong gains add to it, shared so that no few sensors rule the fit."""
    mismatch = residual.discount * diagonal(residual.following) * model.levels
    return audible(model.levels * residual.levels + mismatch / 2 + geometric_mean(mismatch + 1e-20))
