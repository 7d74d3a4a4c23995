"""The course of a fast solver: the grid first, then off it, and then one answer from the two."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdoa.core.loop import choose
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import squared
from jaxdoa.core.result import Status
from jaxdoa.estimators import ramp
from jaxdoa.estimators.contract import Fit, Step
from jaxdoa.estimators.newton import Plan
from jaxdoa.estimators.noise import Pooling
from jaxdoa.estimators.refine import Data, Refined, refine, splice, stands_out
from jaxdoa.estimators.scene import Scene, with_gains
from jaxdoa.estimators.sparse import GridModel, fit_grid, grid_sources

_GRID_STEPS = 12


def solve_in_stages(
    data: Data,
    covariance: Array,
    num_sources: int,
    plan: Plan,
    *,
    first_noise: Callable[[GridModel], Any],
    grid_fits_better: Callable[[GridModel, Refined], Array],
    pooling: Pooling = "partial",
    tolerance: float | Array,
    max_steps: int,
    history: bool,
) -> tuple[Fit, Scene, Any]:
    """The fit, and the scene and noise parameters behind it.

    What a model leaves out becomes a sensor error. So when the data hold more than `num_sources`
    and `grid_fits_better`, a solver that calibrates keeps the grid's answer, which has it all.
    """
    manifold = data.manifold
    grid = fit_grid(
        lax.stop_gradient(covariance),
        plan.length,
        manifold,
        num_sources,
        calibrate=plan.calibrate,
        pooling=pooling,
        history=history,
        max_steps=min(_GRID_STEPS, (max_steps + 1) // 2),
    )
    start, found = _scene_on_grid(grid.state, manifold, num_sources, plan)
    rows = jnp.arange(max_steps)
    best, steps, steps_so_far = refine(
        data,
        start,
        first_noise(grid.state),
        plan,
        tolerance=tolerance,
        max_steps=max_steps,
        steps_taken=grid.steps,
        history=jax.tree.map(lambda x: x[jnp.minimum(rows, len(x) - 1)], grid.history),
    )
    scene, noise, variances = best.move.scene, best.noise, best.move.variances
    unmodelled, converged = stands_out(best.surplus, plan.length), best.converged
    ramp_variance: Array | float = 0.0
    if plan.calibrate:
        keep_grid = unmodelled & found & grid_fits_better(grid.state, best)
        on_grid = (
            start,
            grid.state.output_noise,
            _grid_variances(start, grid.state, manifold, plan),
        )
        scene, levels, variances = choose(keep_grid, on_grid, (scene, noise.levels, variances))
        noise, converged = noise._replace(levels=levels), converged | keep_grid
        weights = ramp.inlier_weights(scene.phases) * best.move.shares
        ramp_variance = ramp.ramp_variance(scene.phases, manifold.offsets, weights, plan.trusted)

    powers = jnp.exp(scene.log_powers) * best.power_corrections
    spectrum = _with_lines(best.spectrum, scene.directions, powers, manifold)
    if plan.calibrate:
        shift = start.directions[0] - grid_sources(grid.state.powers, manifold, 1).directions[0]
        gain = powers.sum() / grid_sources(grid.state.powers, manifold, num_sources).powers.sum()
        shifted = gain * jnp.interp(-manifold.grid + shift, -manifold.grid, grid.state.powers)
        spectrum = jnp.where(
            keep_grid, _with_lines(shifted, scene.directions, powers, manifold), spectrum
        )
    if history:
        last = Step(scene.directions, scene.gains, noise.levels, spectrum, best.log_likelihood)
        steps_so_far = splice(steps_so_far, jax.tree.map(lambda x: x[None], last), steps - 1)
    fit = Fit(
        directions=scene.directions,
        variances=variances,
        powers=powers,
        noise=noise.levels,
        spectrum=spectrum,
        gains=scene.gains,
        ramp_variance=ramp_variance,
        steps=steps,
        status=jnp.where(converged, int(Status.UNMODELLED) * unmodelled, int(Status.MAX_STEPS)),
        history=steps_so_far,
    )
    return fit, scene, noise


def _scene_on_grid(
    grid: GridModel, manifold: Manifold, count: int, plan: Plan
) -> tuple[Scene, Array]:
    """The grid's peaks, and whether it has enough. Sources without one start beside the first."""
    sources = grid_sources(grid.powers, manifold, count)
    beside = sources.directions[0] + 0.3 * manifold.beamwidth * jnp.arange(count)
    directions = jnp.where(sources.found, sources.directions, beside)
    powers = jnp.where(sources.found, sources.powers, sources.powers[0])
    zeros = jnp.zeros_like(grid.noise)
    scene = Scene(directions.astype(zeros.dtype), jnp.log(powers), zeros, zeros)
    if plan.calibrate:
        scene = with_gains(scene, grid.gains, manifold, plan.trusted)
    return scene, sources.found.all()


def _grid_variances(scene: Scene, grid: GridModel, manifold: Manifold, plan: Plan) -> Array:
    """Each source's bound were it alone, plus the error of rounding to the grid."""
    signal = squared(scene.response(manifold)) / grid.output_noise[:, None]
    information = 2 * plan.length * (manifold.phase_slopes(scene.directions) ** 2 * signal).sum(0)
    return 1 / information + jnp.abs(jnp.diff(manifold.grid)).max() ** 2 / 12


def _with_lines(spectrum: Array, directions: Array, powers: Array, manifold: Manifold) -> Array:
    """The spectrum with each source's power on its nearest grid point."""
    gaps = jnp.abs(manifold.wrap(manifold.grid - directions[:, None]))
    lines = jnp.where(gaps == gaps.min(axis=1, keepdims=True), powers[:, None], 0).sum(axis=0)
    return jnp.where(lines > 0, lines, spectrum)
