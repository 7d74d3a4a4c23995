"""The conventional beamformer: delay, sum, and look for the loudest directions."""

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.peaks import highest_peaks, vertices
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.standard.search import polish
from jaxdoa.estimators.standard.sources import describe


def cbf(trial: Trial, manifold: Manifold, num_sources: int) -> Fit:
    """The highest peaks of aᴴ R a / N²."""
    spectrum = (manifold.scan(trial.covariance) / manifold.num_sensors**2).clip(0)
    peaks = highest_peaks(spectrum, manifold, num_sources)
    starts = vertices(spectrum, manifold, peaks.index)
    directions, _ = polish(lambda columns: -(trial.covariance @ columns), manifold, starts)
    return describe(trial, manifold, directions, peaks.found, spectrum)
