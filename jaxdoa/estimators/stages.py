"""The course of a fast solver: the grid first, then off it, and then one answer from the two."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdoa.core.loop import choose
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.peaks import line_spectrum
from jaxdoa.core.result import Status
from jaxdoa.estimators import ramp
from jaxdoa.estimators.coarse import Coarse, read_grid
from jaxdoa.estimators.contract import Fit, Step
from jaxdoa.estimators.newton import Plan
from jaxdoa.estimators.noise import Pooling
from jaxdoa.estimators.refine import Data, Refined, refine, splice, stands_out
from jaxdoa.estimators.scene import Scene, phase_votes
from jaxdoa.estimators.sparse import GridModel, fit_grid

_GRID_STEPS = 12
# Power left in one direction, over the noise's, beyond which it would bend the gains.
_HARMFUL_SURPLUS = 4.0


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
) -> tuple[Fit, Scene, Any]:
    """The fit, and the scene and noise parameters behind it.

    The grid sees only `covariance`, so its likelihood compares with the final one if `gaussian`.
    What a model leaves out becomes a sensor error. So when the data hold clearly more than
    `num_sources`, a solver that calibrates keeps the grid's answer, which models everything.
    """
    manifold, covariance = data.manifold, lax.stop_gradient(covariance)
    grid = fit_grid(
        covariance,
        plan.length,
        manifold,
        num_sources,
        calibrate=plan.calibrate,
        pooling=pooling,
        history=history,
        max_steps=min(_GRID_STEPS, (max_steps + 1) // 2),
    )
    coarse = read_grid(grid.state, covariance, manifold, num_sources, plan)
    rival = plan.length * grid.state.log_likelihood if gaussian else -jnp.inf
    # What the grid's spare powers may gain by following the noise.
    margin = manifold.num_sensors + manifold.beamwidth**-manifold.grid.ndim + 10
    best, steps, rows = refine(
        data,
        coarse.start,
        first_noise(grid.state),
        plan,
        tolerance=tolerance,
        max_steps=max_steps,
        steps_taken=grid.steps,
        expected=jnp.where(coarse.coherent, jnp.inf, rival - margin / 2),
        history=jax.tree.map(lambda x: x[np.arange(max_steps).clip(0, len(x) - 1)], grid.history),
    )

    beaten = best.log_likelihood < rival - margin
    unmodelled = beaten | stands_out(best.surplus, plan.length)
    if plan.calibrate:
        bent = coarse.coherent & (coarse.was_bent_by(best.move.scene) | ~best.converged)
        harmful = beaten if gaussian else unmodelled & (best.surplus > _HARMFUL_SURPLUS)
        kept = _from_grid(coarse, best, grid.converged | (grid.steps == _GRID_STEPS))
        best, unmodelled = choose((harmful | bent) & coarse.complete, kept, best), unmodelled | bent

    status = jnp.where(best.converged, int(Status.UNMODELLED) * unmodelled, int(Status.MAX_STEPS))
    fit = _as_fit(best, manifold, plan)._replace(steps=steps, status=status)
    if rows:
        last = Step(
            fit.directions, best.move.scene.gains, fit.noise, fit.spectrum, best.log_likelihood
        )
        fit = fit._replace(history=splice(rows, jax.tree.map(lambda x: x[None], last), steps - 1))
    return fit, best.move.scene, best.noise


def _from_grid(coarse: Coarse, refined: Refined, converged: Array) -> Refined:
    """`refined`, with the grid's answer in place of all that the grid has one for."""
    alike = jnp.ones_like(coarse.noise)
    return refined._replace(
        move=refined.move._replace(
            scene=coarse.scene, variances=coarse.variances, reliability=alike
        ),
        noise=refined.noise._replace(levels=coarse.noise),
        spectrum=coarse.spectrum,
        converged=converged,
    )


def _as_fit(best: Refined, manifold: Manifold, plan: Plan) -> Fit:
    scene = best.move.scene
    powers = jnp.exp(scene.log_powers) * best.power_corrections
    lines = line_spectrum(scene.directions, powers, manifold)
    spectrum = jnp.where(lines > 0, lines, best.spectrum)
    fit = Fit(scene.directions, best.move.variances, powers, best.noise.levels, spectrum)
    if not plan.calibrate:
        return fit
    offsets = ramp.ramp_offsets(manifold, scene.directions)
    votes = phase_votes(scene, best.move.reliability)
    variance = ramp.ramp_variance(scene.phases, offsets, votes, plan.trusted)
    return fit._replace(gains=scene.gains, ramp_variance=variance)
