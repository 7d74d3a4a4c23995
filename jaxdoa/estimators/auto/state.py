"""What `auto` is given, and what it carries from round to round."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxdoa.core.manifold import Manifold
from jaxdoa.estimators.auto import field
from jaxdoa.estimators.auto.echoes import Probation
from jaxdoa.estimators.auto.goodness_of_fit import GoodnessOfFit
from jaxdoa.estimators.auto.model import Covariances, Model, first_model, loaded
from jaxdoa.estimators.auto.significance import Detector
from jaxdoa.estimators.auto.tails import Tails
from jaxdoa.estimators.inference.newton import Plan, ScoringState, at_rest


@dataclass(frozen=True)
class Setting:
    """All that stays the same."""

    snapshots: Array | None
    """None if impulses are not to be looked for."""
    is_iid_gaussian: Array
    """True if it is already known that there are none, and that the snapshots are independent."""
    manifold: Manifold
    plan: Plan
    shapes: field.Shapes
    detector: Detector
    tolerance: float | Array
    max_steps: int
    expected: int
    """Until it has this many sources, a cluster of them is not taken for a broad field."""
    may_calibrate: bool


class Round(NamedTuple):
    model: Model
    tails: Tails
    field: Array
    field_kind: Array
    is_searching: Array
    probation: Probation
    bar: Array
    """The −log p that a new source must reach. It rises with each that is lost again."""
    steps: Array
    scoring: ScoringState
    """The last step of the polish."""
    has_settled: Array
    goodness: GoodnessOfFit
    wants_more: Array
    spectrum: Array

    @property
    def covariances(self) -> Covariances:
        return loaded(self.tails.covariance, self.field)


def first_round(setting: Setting, tails: Tails, slots: int) -> Round:
    nothing = jnp.zeros_like(tails.covariance)
    model = first_model(loaded(tails.covariance, nothing), setting.manifold, slots)
    no, one, each = jnp.bool_(False), model.pooling, jnp.ones_like(model.params.log_powers)
    return Round(
        model,
        tails,
        field=nothing,
        field_kind=jnp.int32(field.NONE),
        is_searching=~no,
        probation=Probation(no, 0 * one, one, model),
        bar=setting.detector.threshold,
        steps=jnp.int32(0),
        scoring=at_rest(model.params, setting.plan),
        has_settled=no,
        goodness=GoodnessOfFit(one, one, each, each),
        wants_more=no,
        spectrum=jnp.zeros(setting.manifold.num_points, one.dtype),
    )
