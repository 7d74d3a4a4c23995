"""Runs every test on what a model leaves unexplained."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxdoa.estimators.auto import field, order_selection
from jaxdoa.estimators.auto.echoes import Probation, judge_echoes
from jaxdoa.estimators.auto.goodness_of_fit import GoodnessOfFit, judge_fit
from jaxdoa.estimators.auto.residual import Residual, split_residual
from jaxdoa.estimators.auto.sensors import GainErrors, regress_gains
from jaxdoa.estimators.auto.state import Round, Setting

# The squared correlation of sources in a crowd that are well apart, if the crowd is multipath.
_ONE_WAVEFORM = 0.5


class Findings(NamedTuple):
    residual: Residual
    residual_spectrum: order_selection.ResidualSpectrum
    errors: GainErrors
    goodness: GoodnessOfFit
    wants_more: Array
    """Whether the residual spectrum shows a source."""
    wants_echo: Array
    probation: Probation
    significances: Float[Array, " z"]
    """Of each source: infinite for a vacant slot, and below 0 for one that is not resolved."""
    alike: Array
    """The greatest squared correlation between two waveforms."""
    is_smeared: Array
    field_kind: Array


def examine(setting: Setting, state: Round) -> Findings:
    model, manifold, detector = state.model, setting.manifold, setting.detector
    num_snapshots = (setting.plan.num_snapshots / state.tails.clumping).clip(1)
    has_broad_field = state.field_kind == field.BROAD
    residual = split_residual(
        state.covariances, model, manifold, num_snapshots, setting.shapes, state.field_kind
    )
    weights = order_selection.capon_weights(state.covariances.total, manifold)
    residual_spectrum = order_selection.residual_spectrum(
        residual, model, manifold, has_broad_field, weights
    )
    errors, needs = regress_gains(residual), order_selection.needs(residual)

    free_snapshots = num_snapshots - model.num_sources * residual.discount
    significance = detector.significance(
        residual_spectrum.source.ratio, free_snapshots, residual.dimensions
    )
    wants_more = significance > state.bar
    probation, wants_echo = judge_echoes(
        state.probation,
        model,
        residual,
        errors,
        residual_spectrum.echo.ratio,
        detector,
        setting.may_calibrate,
    )
    significances = detector.significance(needs, num_snapshots, residual.dimensions + 1)
    is_unresolved = order_selection.are_unresolved(model, manifold)
    significances = jnp.where(is_unresolved, -1 / significances.clip(1), significances)

    is_crowded = order_selection.are_crowded(model, manifold, needs, wants_more)
    alike, alike_apart = order_selection.likeness(residual, model, manifold)
    is_smeared = is_crowded & (alike_apart > _ONE_WAVEFORM)
    is_spread = is_crowded & ~is_smeared
    return Findings(
        residual,
        residual_spectrum,
        errors,
        judge_fit(model, residual, errors, needs, detector),
        wants_more,
        wants_echo,
        probation,
        jnp.where(model.params.present, significances, jnp.inf),
        # Neighbours that stand for the bright parts of a field seem alike, but are no echoes.
        jnp.where(has_broad_field, alike_apart, alike),
        is_smeared,
        _field_kind(
            setting, state, residual, residual_spectrum.source.ratio, is_spread, wants_more
        ),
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
    is_isotropic = field.is_isotropic(excess, residual.seen, shapes, rival, residual.num_snapshots)
    overflows = wants_more & model.params.present.all() & field.is_broad(excess, shapes)
    is_allowed = ~(state.is_searching | model.is_smeared) & (model.num_sources >= setting.expected)
    is_broad = (is_spread | overflows) & is_allowed & (setting.plan.num_snapshots > 1)
    kind = jnp.where(is_broad, field.BROAD, field.ISOTROPIC * is_isotropic)
    return jnp.maximum(state.field_kind, kind)
