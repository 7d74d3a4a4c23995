"""Lets `grad` pass through `auto`, with the number of sources and all other choices held."""

from typing import Any

from jaxdoa.core.loop import choose, fixed_point
from jaxdoa.core.manifold import Manifold
from jaxdoa.estimators.auto.fitting import Iterate, step
from jaxdoa.estimators.auto.model import loaded
from jaxdoa.estimators.auto.state import Round, Setting
from jaxdoa.estimators.auto.tails import Tails, clean, source_means
from jaxdoa.estimators.inference.newton import at_rest


def with_derivative(last: Round, raw: Tails, setting: Setting) -> Round:
    """The same fit, which now follows the `raw` data under `grad` as the optimum does."""
    plan, has_tails = setting.plan, setting.snapshots is not None

    def plain_step(parts: Any, given: tuple[Round, Tails, Manifold]) -> Any:
        (params, levels, spreads, cleaned, law), (state, data, manifold) = parts, given
        model = state.model._replace(params=params, levels=levels, spreads=spreads)
        if has_tails:
            x = source_means(state.tails._replace(cleaned=cleaned), model, manifold)
            data = choose(state.tails.are_heavy, clean(data.cleaned, x, law, model, manifold), data)
        start = Iterate(model, at_rest(params, plan)._replace(shares=state.scoring.shares))
        (model, _), *_ = step(loaded(data.covariance, state.field), manifold, plan, start)
        return _moving_parts(state._replace(model=model, tails=data))

    given = last, raw, setting.manifold
    params, levels, *_ = fixed_point(plain_step, _moving_parts(last), given)
    return last._replace(model=last.model._replace(params=params, levels=levels))


def _moving_parts(state: Round) -> Any:
    model, tails = state.model, state.tails
    return model.params, model.levels, model.spreads, tails.cleaned, tails.law
