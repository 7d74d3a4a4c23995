"""A test for i.i.d. Gaussian snapshots, for which the covariance is a sufficient statistic.

The tests need no model, and no gain or order of the channels changes them.
"""

from jax import Array, lax

from jaxdoa.core.matrices import (
    add_diagonal,
    apart,
    gram,
    squared,
    squared_parts,
    times_parts,
    whitener,
)
from jaxdoa.estimators.contract import Trial
from jaxdoa.estimators.detection.dependence import persists
from jaxdoa.estimators.inference.noise import floor_of

# From this length on, tails too light to be seen cost a Gaussian fit about 1% of its accuracy.
_FEWEST_SNAPSHOTS, _FEWEST_FOR_EACH_SENSOR = 512, 8
# Standard errors of the kurtosis.
_DEVIATIONS = 4.5
_PROBED_SNAPSHOTS = 256


def is_long(sensors: int, snapshots: int) -> bool:
    """Whether the tests can see all that matters in a trial of this size."""
    return snapshots >= max(_FEWEST_SNAPSHOTS, _FEWEST_FOR_EACH_SENSOR * sensors)


def is_iid_gaussian(trial: Trial) -> Array:
    """Mardia's test of the kurtosis, and one of the likeness of snapshots to recent ones."""
    trial, num_snapshots = lax.stop_gradient(trial), trial.num_snapshots
    floor = floor_of(trial.levels)
    whitening = whitener(add_diagonal(trial.covariance, floor))
    # Only the dimensions that are heard above the floor can vary.
    rank = squared(add_diagonal(-gram(whitening * floor**0.5), 1.0)).sum()
    white = times_parts(whitening, apart(trial.snapshots))

    energies = squared_parts(white).sum(axis=0)
    expected = (energies.mean() ** 2 + rank) * num_snapshots / (num_snapshots + 1)
    excess = (energies @ energies / num_snapshots - expected) * lax.rsqrt(
        2 * expected / num_snapshots
    )
    # Half the true count asks for twice the evidence, since a false alarm would cost a compilation.
    return (excess < _DEVIATIONS) & ~persists(white[..., :_PROBED_SNAPSHOTS], len(floor) / 2)
