"""The stages of a fast solver: the grid first, then off it, and then one answer from the two."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdoa.core.loop import blank_like, choose, iterate
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.peaks import line_spectrum
from jaxdoa.core.result import Status
from jaxdoa.estimators.contract import Fit, Step
from jaxdoa.estimators.inference.coarse import Coarse, are_coherent, read_grid
from jaxdoa.estimators.inference.e_step import Data
from jaxdoa.estimators.inference.newton import Plan
from jaxdoa.estimators.inference.noise import Pooling
from jaxdoa.estimators.inference.parameters import Parameters
from jaxdoa.estimators.inference.refine import Refined, refine, splice, stands_out, with_derivative
from jaxdoa.estimators.inference.sparse import GridModel, fit_grid
from jaxdoa.estimators.inference.uncertainty import with_calibration

_GRID_STEPS = 12
# Power left in one direction, over the noise's, beyond which it would bend the gains.
_HARMFUL_SURPLUS = 4.0


class _Pass(NamedTuple):
    """One run through both stages."""

    best: Refined
    steps: Array
    history: Step | None
    unmodelled: Array
    held: Array
    """Whether the gains were held at 1."""
    misfit: Array
    """The log-likelihood that the fitted noise levels cost."""
    echo: Array
    """Whether sources are coherent, or, if the gains were free, may be."""


def solve_in_stages(
    data: Data,
    covariance: Array,
    num_sources: int,
    plan: Plan,
    *,
    first_noise: Callable[[GridModel], Any],
    gaussian: bool,
    pooling: Pooling = "partial",
    tolerance: float | Array,
    max_steps: int,
    history: bool,
) -> tuple[Fit, Parameters, Any]:
    """The fit, and the sources', sensors' and noise's parameters behind it.

    The grid sees only `covariance`, so its likelihood compares with the final one if `gaussian`.
    """
    manifold, (fixed, covariance) = data.manifold, lax.stop_gradient((data, covariance))
    # What spare powers on the grid, or free gains, may gain by following the noise.
    margin = manifold.num_sensors + manifold.beamwidth**-manifold.num_coordinates + 10

    @jax.jit
    def run(held: Array) -> _Pass:
        grid = fit_grid(
            covariance,
            plan.num_snapshots,
            manifold,
            num_sources,
            calibrate=plan.calibrate,
            pooling=pooling,
            history=history,
            max_steps=min(_GRID_STEPS, (max_steps + 1) // 2),
            held=held,
        )
        coarse = read_grid(grid.state, covariance, manifold, num_sources, plan)
        rival = plan.num_snapshots * grid.state.log_likelihood if gaussian else -jnp.inf
        best, steps, rows = refine(
            fixed,
            coarse.start,
            lax.stop_gradient(first_noise(grid.state)),
            plan,
            tolerance=tolerance,
            max_steps=max_steps,
            steps_taken=jnp.minimum(grid.steps, max_steps - 1),
            expected=jnp.where(coarse.coherent, jnp.inf, rival - margin / 2),
            held=held,
            history=jax.tree.map(
                lambda x: x[np.arange(max_steps).clip(0, len(x) - 1)], grid.history
            ),
        )
        beaten = best.log_likelihood < rival - margin
        unmodelled = beaten | stands_out(best.surplus, plan.num_snapshots)
        misfit = plan.num_snapshots * jnp.log(best.noise.levels).sum()
        if not plan.calibrate:
            return _Pass(best, steps, rows, unmodelled, held, misfit, held)

        # What a model leaves out becomes a sensor error, so then the grid's answer is the better.
        bent = coarse.was_bent_by(best.scoring.params) | ~best.converged
        echo = are_coherent(
            covariance, best.scoring.params, best.noise.levels, manifold, plan.num_snapshots
        )
        suspect = ~held & (coarse.coherent | bent | ~best.is_sure)
        harmful = beaten if gaussian else unmodelled & (best.surplus > _HARMFUL_SURPLUS)
        bent &= coarse.coherent & ~held
        kept = _from_grid(coarse, best, grid.converged | (grid.steps == _GRID_STEPS))
        best = choose((harmful | bent) & coarse.complete & ~held, kept, best)
        unmodelled |= bent | (echo & ~held)
        return _Pass(best, steps, rows, unmodelled, held, misfit, echo | suspect)

    may_echo = plan.calibrate and num_sources > 1 and plan.num_snapshots > 1
    result = _with_second_opinion(run, 2 * margin) if may_echo else run(jnp.bool_(False))
    best = with_derivative(result.best, data, plan, result.held)
    status = jnp.where(
        best.converged, int(Status.UNMODELLED) * result.unmodelled, int(Status.MAX_STEPS)
    )
    fit = _as_fit(best, manifold, plan)._replace(steps=result.steps, status=status)
    if result.history:
        last = Step(
            fit.directions, best.scoring.params.gains, fit.noise, fit.spectrum, best.log_likelihood
        )
        last = jax.tree.map(lambda x: x[None], last)
        fit = fit._replace(history=splice(result.history, last, result.steps - 1))
    return fit, best.scoring.params, best.noise


def _with_second_opinion(run: Callable[[Array], _Pass], margin: Array) -> _Pass:
    """Free gains can pass off a source and its echo as one source, heard by bad sensors.

    So where there may be an echo, the fit is made again with gains of 1. That one is kept if it
    shows coherent sources and leaves no more noise. A loop, so that `run` is compiled only once.
    """

    def step(state: tuple[_Pass, Array]) -> tuple[tuple[_Pass, Array], Array]:
        first, held = state
        this = run(held)
        better = ~held | (this.echo & (this.misfit < first.misfit + margin))
        return (choose(better, this, first), jnp.bool_(True)), this.echo

    nothing = blank_like(run, jnp.bool_(False))
    return iterate(step, (nothing, jnp.bool_(False)), tolerance=0, max_steps=2).state[0]


def _from_grid(coarse: Coarse, refined: Refined, converged: Array) -> Refined:
    """`refined`, with the grid's answer in place of all that the grid has one for."""
    alike = jnp.ones_like(coarse.noise)
    return refined._replace(
        scoring=refined.scoring._replace(
            params=coarse.params, variances=coarse.variances, reliability=alike
        ),
        noise=refined.noise._replace(levels=coarse.noise),
        spectrum=coarse.spectrum,
        converged=converged,
    )


def _as_fit(best: Refined, manifold: Manifold, plan: Plan) -> Fit:
    params = best.scoring.params
    powers = jnp.exp(params.log_powers) * best.power_corrections
    lines = line_spectrum(params.directions, powers, manifold)
    spectrum = jnp.maximum(lines, best.spectrum)
    fit = Fit(params.directions, best.scoring.variances, powers, best.noise.levels, spectrum)
    return with_calibration(fit, best.scoring, manifold, plan.trusted) if plan.calibrate else fit
