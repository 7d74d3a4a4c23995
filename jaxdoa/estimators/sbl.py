"""`sbl`: sparse Bayesian learning for a calibrated array in white noise, finished off the grid."""

from functools import lru_cache

import numpy as np

from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.manifold import Manifold
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.inference.gaussian import fit_gaussian
from jaxdoa.estimators.inference.newton import Plan


def sbl(
    trial: Trial,
    manifold: Manifold,
    num_sources: int,
    *,
    tolerance: float = 0.1,
    max_steps: int = 100,
    waveforms: bool = False,
    history: bool = False,
) -> Fit:
    """`selfcal` with gains of 1 and one noise level. The options are the same."""
    plan = Plan(trial.num_snapshots)
    return fit_gaussian(
        trial,
        manifold,
        num_sources,
        plan,
        "white",
        tolerance=tolerance,
        max_steps=max_steps,
        waveforms=waveforms,
        history=history,
    )


@lru_cache(maxsize=16)
def count_spacings(array: SensorArray) -> int:
    """Distinct lags between sensors. Each lets one more uncorrelated source be found."""
    lags = (array.coordinates[:, None] - array.coordinates).reshape(-1, 3)
    return len(np.unique(lags.round(6) + 0, axis=0)) // 2
