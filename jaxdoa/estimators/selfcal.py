"""`selfcal`: directions, and each sensor's gain, phase and noise level, jointly.

The model is that of "Direction-of-Arrival Estimation Based on Variational Bayesian Inference
Under Model Errors": y = g ∘ (A s + n), with independent Gaussian sources and noise.
"""

from jaxdoa.core.manifold import Manifold
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.gaussian import fit_gaussian
from jaxdoa.estimators.newton import Plan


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
