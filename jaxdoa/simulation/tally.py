"""Running sums of the trials' terms, and the scores and confidence intervals that they give."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import stdtrit

from jaxdoa.simulation.scores import NORMAL_95

Tally = dict[str, np.ndarray]
"""For each score: the count of terms, their sum and their sum of squares, on the first axis."""

Interval = tuple[np.ndarray, np.ndarray, np.ndarray]


def tally(terms: dict[str, Any], count: int | None = None) -> Tally:
    """Sum the first `count` of each term on its device, in float64, leaving out NaN."""
    with jax.enable_x64(True):
        return jax.device_get(_sums(terms, np.inf if count is None else count))


@jax.jit
def _sums(terms: dict[str, Array], count: Array) -> dict[str, Array]:
    def moments(term: Array) -> Array:
        values = term.astype(float).T
        is_kept = ~jnp.isnan(values) & (jnp.arange(len(term)) < count)
        return jnp.stack([is_kept, values, values**2]).sum(axis=-1, where=is_kept)

    return jax.tree.map(moments, terms)


def add(first: Tally, second: Tally) -> Tally:
    return {name: first.get(name, 0) + sums for name, sums in second.items()}


def _mean(sums: np.ndarray) -> Interval:
    """With Student's interval."""
    count, total, squares = sums
    mean = total / count
    variance = np.maximum(squares - total * mean, 0) / (count - 1)
    margin = stdtrit(count - 1, 0.975) * np.sqrt(variance / count)
    return mean, mean - margin, mean + margin


def _positive_mean(sums: np.ndarray) -> Interval:
    """With Student's interval for its logarithm, which stays above zero and leans upward."""
    mean, _, high = _mean(sums)
    factor = np.exp(np.where(high == 0, 0, high / mean - 1))
    return mean, mean / factor, mean * factor


def _root_mean(sums: np.ndarray) -> Interval:
    mean, low, high = _positive_mean(sums)
    return np.sqrt(mean), np.sqrt(low), np.sqrt(high)


def _rate(sums: np.ndarray) -> Interval:
    """With Wilson's interval, which has a width even when nothing was seen."""
    count, total, _ = sums
    rate, pull = total / count, NORMAL_95**2 / count
    centre = (rate + pull / 2) / (1 + pull)
    margin = np.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    return rate, np.clip(centre - margin, 0, rate), np.clip(centre + margin, rate, 1)


class Score(NamedTuple):
    """How a score is made from its sums, and how it is labelled."""

    summarise: Callable[[np.ndarray], Interval]
    long_name: str
    units: str = ""
    by_source: bool = False
    is_optional: bool = False
    """True if only the studies that measure it hold it."""

    @property
    def is_share(self) -> bool:
        return self.summarise is _rate

    @property
    def labels(self) -> dict[str, str]:
        """Its attributes in a dataset."""
        return {"long_name": self.long_name} | ({"units": self.units} if self.units else {})


SCORES = {
    "rmse": Score(_root_mean, "RMSE", "degrees"),
    "rmse_ramp_out": Score(_root_mean, "RMSE, ramp out", "degrees"),
    "range_rmse": Score(_root_mean, "Range RMSE", is_optional=True),
    "source_rmse": Score(_root_mean, "RMSE", "degrees", by_source=True),
    "bias": Score(_mean, "Bias", "degrees", by_source=True),
    "resolution_rate": Score(_rate, "Share of trials resolved"),
    "outlier_rate": Score(_rate, "Share of trials with an outlier"),
    "failure_rate": Score(_rate, "Share of trials failed"),
    "count_rate": Score(_rate, "Share counted right"),
    "false_alarm_rate": Score(_rate, "Share with a false alarm"),
    "miss_rate": Score(_rate, "Share of sources missed"),
    "gain_rmse": Score(_root_mean, "Gain RMSE"),
    "gain_rmse_ramp_out": Score(_root_mean, "Gain RMSE, ramp out"),
    "coverage": Score(_rate, "Coverage of 95% intervals"),
    "gain_coverage": Score(_rate, "Coverage of the gains"),
    "phase_coverage": Score(_rate, "Coverage of the phases"),
    "steps": Score(_positive_mean, "Steps"),
    "seconds": Score(_positive_mean, "Time for a trial", "s"),
}


def summarise(sums: Tally) -> dict[str, Interval]:
    """Each score, and the two ends of its 95% interval. NaN where there were too few terms."""
    scores = {}
    for name, score in SCORES.items():
        no_terms = np.zeros((3, 1) if score.by_source else 3)
        with np.errstate(all="ignore"):
            scores[name] = score.summarise(sums.get(name, no_terms))
    if sums["gave_std"][1] == 0:
        scores["coverage"] = tuple(np.full(3, np.nan))
    return scores
