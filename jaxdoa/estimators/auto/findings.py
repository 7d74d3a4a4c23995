"""Runs every test on what a model leaves unexplained."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxdoa.estimators.auto import census, field
from jaxdoa.estimators.auto.echoes import Probation, judge_echoes
from jaxdoa.estimators.auto.residual import Residual, split_residual
from jaxdoa.estimators.auto.sensors import GainErrors, regress_gains
from jaxdoa.estimators.auto.state import Round, Setting
from jaxdoa.estimators.auto.verdict import Verdict, judge_fit

# The squared correlation of sources in a crowd that are well apart, if the crowd is multipath.
_ONE_WAVEFORM = 0.5


class Findings(NamedTuple):
    residual: Residual
    survey: census.Survey
    errors: GainErrors
    verdict: Verdict
    wants_more: Array
    """Whether the survey shows a source."""
    wants_echo: Array
    probation: Probation
    surprises: Float[Array, " z"]
    """Of each source: infinite for a vacant slot, and below 0 for one that is not resolved."""
    alike: Array
    """The greatest squared correlation between two waveforms."""
    is_smeared: Array
    field_kind: Array


def examine(setting: Setting, state: Round) -> Findings:
    model, manifold, standard = state.model, setting.manifold, setting.standard
    length = (setting.plan.length / state.tails.clumping).clip(1)
    has_broad_field = state.field_kind == field.BROAD
    residual = split_residual(
        state.covariances, model, manifold, length, setting.shapes, state.field_kind
    )
    weights = census.capon_weights(state.covariances.total, manifold)
    survey = census.survey(residual, model, manifold, has_broad_field, weights)
    errors, needs = regress_gains(residual), census.needs(residual)

    free_length = length - model.num_sources * residual.discount
    surprise = standard.surprise(survey.source.ratio, free_length, residual.dimensions)
    wants_more = surprise > state.bar
    probation, wants_echo = judge_echoes(
        state.probation, model, residual, errors, survey.echo.ratio, standard, setting.may_calibrate
    )
    surprises = standard.surprise(needs, length, residual.dimensions + 1)
    is_unresolved = census.are_unresolved(model, manifold)
    surprises = jnp.where(is_unresolved, -1 / surprises.clip(1), surprises)

    is_crowded = census.are_crowded(model, manifold, needs, wants_more)
    alike, alike_apart = census.likeness(residual, model, manifold)
    is_smeared = is_crowded & (alike_apart > _ONE_WAVEFORM)
    is_spread = is_crowded & ~is_smeared
    return Findings(
        residual,
        survey,
        errors,
        judge_fit(model, residual, errors, needs, standard),
        wants_more,
        wants_echo,
        probation,
        jnp.where(model.scene.present, surprises, jnp.inf),
        # Neighbours that stand for the bright parts of a field seem alike, but are no echoes.
        jnp.where(has_broad_field, alike_apart, alike),
        is_smeared,
        _field_kind(setting, state, residual, survey.source.ratio, is_spread, wants_more),
    )


def _field_kind(
    setting: Setting,
    state: Round,
    residual: Residual,
    rival: Array,
    is_spread: Array,
    wants_more: Array,
) -> Array:
    """An isotropic field is fitted from when it explains more than the `rival` source would.

    A broad one could also hide a close pair, so it waits until point sources have failed.
    """
    model, excess, shapes = state.model, residual.excess, setting.shapes
    is_isotropic = field.is_isotropic(excess, residual.seen, shapes, rival, residual.length)
    overflows = wants_more & model.scene.present.all() & field.is_broad(excess, shapes)
    is_allowed = ~(state.is_searching | model.is_smeared) & (model.num_sources >= setting.expected)
    is_broad = (is_spread | overflows) & is_allowed & (setting.plan.length > 1)
    kind = jnp.where(is_broad, field.BROAD, field.ISOTROPIC * is_isotropic)
    return jnp.maximum(state.field_kind, kind)
