"""Whether a trial holds anything to take a bearing on. A method that is given a count finds one."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import adjoint, squared
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.standard.sources import span

_PROBED_SNAPSHOTS = 32
_ROUNDING_IN_EPSILONS = 16
# The noise that a fit reports is not random if the channels differ by only this share of it.
_SHARE_OF_RANDOM_NOISE = 0.02
_LEAST_REPEATING_NOISE = 1e-3
# Fewer snapshots can be alike by chance.
_FEWEST_TO_REPEAT = 4
# The log-likelihood by which a source must beat the best that noise usually offers.
_MARGIN = 3.0
_COHERENT_DEVIATIONS = 3.5


class Likeness(NamedTuple):
    """How alike the channels are."""

    identical: Array | bool = False
    repeats: Array | bool = False
    """Whether all snapshots are one vector, noise and all, and so count as one."""


def likeness(fit: Fit, trial: Trial) -> Likeness:
    """From one column of the covariance."""
    column, levels = trial.covariance[:, 0], trial.levels
    if _reads_snapshots(fit, trial):
        probe = trial.snapshots[:, :: -(-trial.num_snapshots // _PROBED_SNAPSHOTS)]
        column, levels = (probe * probe[0].conj()).mean(axis=1), squared(probe).mean(axis=1)
    level, rounding = levels.mean(), _ROUNDING_IN_EPSILONS * jnp.finfo(levels.dtype).eps
    identical = level + levels[0] - 2 * column.real.mean() < rounding * level
    incoherent = 1 - squared(column).mean() / (levels[0] * level)
    noise = fit.noise.mean() / trial.levels.mean()
    repeats = (incoherent < _SHARE_OF_RANDOM_NOISE * noise) & (noise > _LEAST_REPEATING_NOISE)
    return Likeness(identical, repeats & (trial.num_snapshots >= _FEWEST_TO_REPEAT))


def stands_out(fit: Fit, trial: Trial, manifold: Manifold, repeats: Array | bool) -> Array:
    """Whether the sources beat noise, which has a chance in every beam."""
    size, num_snapshots = manifold.num_sensors, jnp.where(repeats, 1, trial.num_snapshots)
    needed = (manifold.num_coordinates * jnp.log(size) + _MARGIN) / num_snapshots
    valid = jnp.broadcast_to(fit.valid, fit.powers.shape)
    if trial.num_snapshots < size:
        # Gains and noise levels can follow so few snapshots, so only a beamformer tells.
        steering, basis = span(manifold, fit.directions, valid)
        levelled = _beams(_levelling(trial)[:, None] * steering, trial).max()
        alone = _evidence(levelled / size / (trial.levels > 0).sum(), 1, size)
        jointly = _evidence(_beams(basis, trial).sum() / trial.levels.sum(), valid.sum(), size)
        return (alone > needed) | (jointly > valid.sum() * needed)
    if fit.gains is not None and not _reads_snapshots(fit, trial):
        # Free gains turn whatever the channels share into a source.
        weights, pairs = _levelling(trial) ** 2, size * (size - 1)
        shared = ((squared(trial.covariance) * weights).sum(axis=1) * weights).sum()
        excess = num_snapshots * (shared - (trial.levels > 0).sum()) - pairs
        return excess > _COHERENT_DEVIATIONS * (2 * pairs) ** 0.5
    noise = fit.noise if fit.gains is None else fit.noise / squared(fit.gains)
    typical = jnp.exp(jnp.log(noise.clip(1e-12, 1e12)).mean())
    power = jnp.where(valid, fit.powers, 0).max()
    share = (power + typical / size) / (power + typical)
    return _evidence(share, 1, size) > needed + (fit.gains is not None) * 2 * size / num_snapshots


def mean_is_loudest(fit: Fit, trial: Trial, manifold: Manifold) -> Array:
    """Whether the channels' plain sum holds more than the beam toward any source."""
    size, num_snapshots = manifold.num_sensors, trial.num_snapshots
    weights = jnp.pad(manifold.steering(fit.directions), ((0, 0), (1, 0)), constant_values=1)
    if _reads_snapshots(fit, trial):
        beams = squared(adjoint(weights) @ trial.snapshots).mean(axis=1)
    else:
        beams = _beams(weights, trial)
    rival = jnp.maximum(jnp.where(fit.valid, beams[1:], 0).max(), trial.levels.sum())
    chance = trial.levels.sum() * (4 / num_snapshots + 4 / num_snapshots**0.5)
    return (beams[0] > rival + chance) & (beams[0] > size * trial.levels.sum() / 4)


def _evidence(share: Array, count: Array | int, size: int) -> Array:
    """The log-likelihood ratio for each snapshot, if `count` beams hold `share` of its power."""
    even = count / size
    share = jnp.clip(share, even, 1 - 1e-6)
    return (size - count) * jnp.log((1 - even) / (1 - share)) + count * jnp.log(even / share)


def _reads_snapshots(fit: Fit, trial: Trial) -> bool:
    """Such a method forms no plain covariance, and impulses would spoil one."""
    return fit.dof is not None and len(trial.snapshots) > 0


def _levelling(trial: Trial) -> Float[Array, " n"]:
    return jnp.where(trial.levels > 0, trial.levels, jnp.inf) ** -0.5


def _beams(weights: Complex[Array, "n z"], trial: Trial) -> Float[Array, " z"]:
    return (weights.conj() * (trial.covariance @ weights)).real.sum(axis=0)
