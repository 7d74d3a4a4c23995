"""The course of a fast solver: the grid first, then off it, and then one answer from the two."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdoa.core.loop import choose
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import squared
from jaxdoa.core.peaks import line_spectrum, shifted, steps_around
from jaxdoa.core.result import Status
from jaxdoa.estimators import ramp
from jaxdoa.estimators.contract import Fit, Step
from jaxdoa.estimators.newton import Plan
from jaxdoa.estimators.noise import Pooling
from jaxdoa.estimators.refine import Data, refine, splice, stands_out
from jaxdoa.estimators.scene import Scene, phase_votes, with_gains
from jaxdoa.estimators.sparse import GridModel, fit_grid, grid_sources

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
    coarse = _read_grid(grid.state, manifold, num_sources, plan)
    rival = plan.length * grid.state.log_likelihood if gaussian else -jnp.inf
    # What the grid's spare powers may gain by following the noise.
    margin = manifold.num_sensors + manifold.beamwidth**-manifold.grid.ndim + 10
    best, steps, rows = refine(
        data,
        coarse.scene._replace(log_powers=coarse.scene.log_powers - jnp.log(coarse.share)),
        first_noise(grid.state),
        plan,
        tolerance=tolerance,
        max_steps=max_steps,
        steps_taken=grid.steps,
        expected=rival - margin / 2,
        history=jax.tree.map(lambda x: x[np.arange(max_steps).clip(0, len(x) - 1)], grid.history),
    )

    beaten = best.log_likelihood < rival - margin
    unmodelled = beaten | stands_out(best.surplus, plan.length)
    scene, noise, variances, spectrum = (
        best.move.scene,
        best.noise,
        best.move.variances,
        best.spectrum,
    )
    converged = best.converged
    ramp_variance: Array | float = 0.0
    if plan.calibrate:
        harmful = beaten if gaussian else unmodelled & (best.surplus > _HARMFUL_SURPLUS)
        scene, levels, variances, spectrum, converged = choose(
            harmful & coarse.complete,
            (coarse.scene, grid.state.output_noise, coarse.variances, coarse.spectrum, True),
            (scene, noise.levels, variances, spectrum, converged),
        )
        noise = noise._replace(levels=levels)
        weights = phase_votes(scene, best.move.reliability)
        offsets = ramp.ramp_offsets(manifold, scene.directions)
        ramp_variance = ramp.ramp_variance(scene.phases, offsets, weights, plan.trusted)

    powers = jnp.exp(scene.log_powers) * best.power_corrections
    lines = line_spectrum(scene.directions, powers, manifold)
    answer = Step(
        scene.directions,
        scene.gains,
        noise.levels,
        jnp.where(lines > 0, lines, spectrum),
        best.log_likelihood,
    )
    fit = Fit(
        directions=answer.directions,
        variances=variances,
        powers=powers,
        noise=answer.noise,
        spectrum=answer.spectrum,
        gains=answer.gains,
        ramp_variance=ramp_variance,
        steps=steps,
        status=jnp.where(converged, int(Status.UNMODELLED) * unmodelled, int(Status.MAX_STEPS)),
        history=rows and splice(rows, jax.tree.map(lambda x: x[None], answer), steps - 1),
    )
    return fit, scene, noise


class _Coarse(NamedTuple):
    """The answer that the grid gives by itself."""

    scene: Scene
    variances: Array
    spectrum: Array
    share: Array
    """Of the grid's power that the scene's sources hold."""
    complete: Array
    """Whether each source has a peak. One without is put beside the first."""


def _read_grid(grid: GridModel, manifold: Manifold, count: int, plan: Plan) -> _Coarse:
    peaks, zeros = grid_sources(grid.powers, manifold, count), jnp.zeros_like(grid.noise)
    beside = peaks.directions[..., :1] + 0.3 * manifold.beamwidth * jnp.arange(
        count, dtype=zeros.dtype
    )
    powers = jnp.where(peaks.found, peaks.powers, peaks.powers[0])
    raw = scene = Scene(
        jnp.where(peaks.found, peaks.directions, beside), jnp.log(powers), zeros, zeros
    )
    if plan.calibrate:
        scene = with_gains(raw, grid.gains, manifold, plan.trusted)

    # Settling the gains moved and scaled the sources, and the spectrum must follow.
    spectrum = jnp.exp(scene.log_powers[0] - raw.log_powers[0]) * grid.powers
    if manifold.neighbours is None:
        spectrum = shifted(spectrum, scene.directions[0] - raw.directions[0], manifold)
    # Each source's bound were it alone, plus the error of rounding to the grid.
    signal = squared(scene.response(manifold)) / grid.output_noise[:, None]
    information = 2 * plan.length * (manifold.phase_slopes(scene.directions) ** 2 * signal).sum(-2)
    variances = 1 / information + jnp.abs(steps_around(manifold)).mean() ** 2 / 12
    return _Coarse(scene, variances, spectrum, powers.sum() / grid.powers.sum(), peaks.found.all())
