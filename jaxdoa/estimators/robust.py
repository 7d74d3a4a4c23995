"""`robust`: directions in impulsive noise.

The model is that of "Research on High Robustness Underwater Target Estimation Method Based on
Variational Sparse Bayesian Inference": independent Gaussian sources in Student-t noise.

In the notation of `selfcal`, a whitened snapshot is y = B x + e. Each sample of e has a precision
λ ~ Gamma(ν/2, ν/2), and the posterior is taken as q(x) q(λ). With Λ = diag⟨λ⟩, each step is

    q(x) = CN(μ, Σ),    Σ = (I + Bᴴ Λ B)⁻¹,    μ = Σ Bᴴ Λ y           (`source_posteriors`)
    ⟨λ_n⟩ = (ν/2 + 1) / (ν/2 + |y − B μ|²_n + (B Σ Bᴴ)_nn)            (`expected_weights`)
    ∂ℓ/∂η = 2 Re tr(⟨Λ (y − B x) xᴴ⟩ᴴ ∂B/∂η)                          (`gradient`)

for every snapshot, and then `selfcal`'s scoring step on η, and one on (2 / ν, log σ²) together
(`step_noise`). Here ℓ is the variational bound, with q(λ) at its optimum:

    ℓ = Σ_n log t_ν(⟨|y − B x|²_n⟩) − Σ_n log σ²_n − KL(q(x) ‖ CN(0, I)).
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxdoa.core.errors import InputError, unknown_name
from jaxdoa.core.execution import stored
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import add_diagonal, apart, gram, squared_parts, together
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.detection.clicks import are_clicks
from jaxdoa.estimators.inference.impulsive import ImpulsiveData, source_posteriors
from jaxdoa.estimators.inference.newton import Plan
from jaxdoa.estimators.inference.noise import floor_of, geometric_mean
from jaxdoa.estimators.inference.sparse import GridModel
from jaxdoa.estimators.inference.stages import solve_in_stages
from jaxdoa.estimators.inference.student_noise import (
    SCALE_POOLING,
    StudentNoise,
    find_gaps,
    typical_logs,
)
from jaxdoa.models import student

_RAW_DOF = 4.0
_FIRST_DOF = 2.0
_SILENT_SHARE = 0.1


def robust(
    trial: Trial,
    manifold: Manifold,
    num_sources: int,
    *,
    weigh_by: str = "sample",
    calibrate: bool = False,
    trusted: tuple[int, ...] = (),
    tolerance: float = 0.1,
    max_steps: int = 100,
    waveforms: bool = False,
    weights: bool = False,
    history: bool = False,
) -> Fit:
    """Find the sources while learning which samples to disbelieve.

    Args:
        weigh_by: "sample", or "snapshot" for impulses that hit all the sensors at once.
        calibrate: Fit each sensor's gain and phase too, as `selfcal` does.
        weights: Also return each sample's weight. The other options are those of `selfcal`.
    """
    y, num_snapshots = trial.snapshots, trial.num_snapshots
    groups = {"sample": 1, "snapshot": len(y)}
    if weigh_by not in groups:
        raise unknown_name("weigh_by", weigh_by, groups)
    if trusted and not calibrate:
        raise InputError("trusted has no effect on robust unless calibrate=True.")
    fixed = lax.stop_gradient(parts := stored(apart(y)))
    gaps = find_gaps(fixed)
    raw_weights, levels, typical = _weigh_raw(fixed, gaps, groups[weigh_by])
    is_click = are_clicks(fixed, jnp.maximum(levels, typical), raw_weights, 1.0, manifold)
    raw_weights = jnp.where(is_click, 1, raw_weights)
    # With gains of 1, a silent channel would seem to prove that there are no sources. Noise as loud
    # as the other channels takes that weight from it.
    silence = jnp.where((levels < _SILENT_SHARE * typical) & (not calibrate), typical, 0)

    def first_noise(grid: GridModel) -> StudentNoise:
        """With few snapshots a sensor's noise level is really a weight, so it is moved there."""
        own, common = grid.output_noise, geometric_mean(grid.output_noise)
        pooled = common * (own / common) ** (num_snapshots / (num_snapshots + SCALE_POOLING))
        moved = (pooled / own)[:, None] if weigh_by == "sample" else 1
        return StudentNoise(pooled / 2, jnp.full_like(common, _FIRST_DOF), raw_weights * moved)

    fit, params, noise = solve_in_stages(
        ImpulsiveData(parts, floor_of(levels) + silence, manifold, groups[weigh_by], gaps),
        add_diagonal(gram(together(jnp.sqrt(raw_weights) * parts)) / num_snapshots, silence),
        num_sources,
        Plan(num_snapshots, calibrate, trusted),
        first_noise=first_noise,
        gaussian=False,
        tolerance=tolerance,
        max_steps=max_steps,
        history=history,
    )
    if waveforms:
        b = lax.rsqrt(noise.levels)[:, None] * params.response(manifold)
        x = source_posteriors(b, parts, noise)
        fit = fit._replace(waveforms=jnp.exp(params.log_powers / 2)[:, None] * together(x.means))
    if weights:
        fit = fit._replace(weights=jnp.broadcast_to(noise.weights, y.shape))
    return fit._replace(dof=noise.dof)


def _weigh_raw(parts: Array, gaps: Array, group: int) -> tuple[Array, Array, Array]:
    """Weights from the samples' sizes alone, each channel's typical power, and the array's.

    One snapshot gets none: there the grid's noise level for each sensor is the Student-t model.
    """
    num_snapshots, logs, power = len(gaps), typical_logs(parts, gaps), squared_parts(parts)
    centre = jnp.quantile(logs, 0.6, method="higher")
    levels = jnp.exp(centre + (logs - centre) * num_snapshots / (num_snapshots + 2 * SCALE_POOLING))
    energy = power / levels[:, None]
    energy = energy if group == 1 else energy.sum(axis=0, keepdims=True)
    weights = student.expected_weights(jnp.asarray(_RAW_DOF, power.dtype), energy, group)
    return (weights if num_snapshots > 1 else jnp.ones_like(weights)), levels, jnp.exp(centre)
