"""`selfcal`: directions, and each sensor's gain, phase and noise level, jointly.

The model is that of "Direction-of-Arrival Estimation Based on Variational Bayesian Inference
Under Model Errors": y = g ∘ (A(θ) s + n), with independent Gaussian sources and noise.

Let σ² be the noise at each sensor's output, and p the sources' powers. Whitened, a snapshot is
y = B x + e, where B = diag(g / σ) A(θ) diag(√p), and x and e have unit variance. With ⟨·⟩ the mean
over q and the L snapshots, which needs only their covariance, each step is

    q(x) = CN(μ, Σ),    Σ = (I + Bᴴ B)⁻¹,    μ = Σ Bᴴ y                          (`posterior`)
    ∂ℓ/∂η = 2 Re tr(⟨(y − B x) xᴴ⟩ᴴ ∂B/∂η),    η = (θ, log p, log |g|, arg g)     (`gradient`)
    η ← η + (L F + P)⁻¹ (L ∂ℓ/∂η − P η)                                          (`newton_step`)
    σ²_n ← (L σ²_n ⟨|y − B μ|²_n⟩ + σ̄²_n) / ((L − c_n) (1 − (B Σ Bᴴ)_nn) + 1)     (`e_step`)

q(x) is exact, so the variational bound equals the log-likelihood ℓ. F is one snapshot's Fisher
matrix, P the precision of the gains' prior, σ̄² the sensors' common noise level seen through each
gain, and c_n, at most 1, the snapshots that fitting g_n uses up. The start is sparse Bayesian
learning on a grid. The code named on the right is in `inference`.
"""

from jaxdoa.core.manifold import Manifold
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.inference.gaussian import fit_gaussian
from jaxdoa.estimators.inference.newton import Plan


def selfcal(
    trial: Trial,
    manifold: Manifold,
    num_sources: int,
    *,
    trusted: tuple[int, ...] = (),
    tolerance: float = 0.1,
    max_steps: int = 100,
    waveforms: bool = False,
    history: bool = False,
) -> Fit:
    """Find the sources while calibrating the array.

    Args:
        trusted: Channels whose gain is known to be 1. Two of them fix the phase ramp.
        tolerance: Stop when the squared length of a step, in standard errors, is below this.
        max_steps: The most steps, on and off the grid together.
        waveforms: Also return the sources' posterior means.
        history: Also return the state after each step.
    """
    return fit_gaussian(
        trial,
        manifold,
        num_sources,
        Plan(trial.num_snapshots, calibrate=True, trusted=trusted),
        pooling="partial",
        tolerance=tolerance,
        max_steps=max_steps,
        waveforms=waveforms,
        history=history,
    )
