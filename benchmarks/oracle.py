"""Both papers' iterations in dense NumPy, with the K x K inverses that the papers print.

Paper 1 is "Direction-of-Arrival Estimation Based on Variational Bayesian Inference Under Model
Errors", and paper 2 "Research on High Robustness Underwater Target Estimation Method Based on
Variational Sparse Bayesian Inference". Numbers in comments are their equations, corrected as
docs/published-methods.md says. Nothing here comes from jaxdoa, whose tests compare with it.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln

GRID = np.arange(181.0)
SELFCAL_PRIOR = 1e-4
ROBUST_PRIOR = 1e-6


class Gamma(NamedTuple):
    """Independent Gamma distributions."""

    shape: float
    rate: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.shape / self.rate

    @property
    def mean_log(self) -> np.ndarray:
        return digamma(self.shape) - np.log(self.rate)

    @property
    def entropy(self) -> float:
        a = self.shape
        return np.sum(a - np.log(self.rate) + gammaln(a) + (1 - a) * digamma(a))

    def divergence(self, prior: float) -> float:
        """The Kullback-Leibler divergence from Gamma(prior, prior)."""
        normaliser = prior * np.log(prior) - gammaln(prior)
        return -self.entropy - np.sum(normaliser + (prior - 1) * self.mean_log - prior * self.mean)


class Iterate(NamedTuple):
    """The parameters after a step, and the posterior mean and the bound that they give."""

    powers: np.ndarray
    gains: np.ndarray
    noise: np.ndarray
    mean: np.ndarray
    bound: float
    weights: np.ndarray | None = None
    dof: float | None = None


def steering(offsets: np.ndarray, angles: np.ndarray = GRID) -> np.ndarray:
    """Sensors at `offsets` wavelengths, and sources at `angles` degrees from the axis."""
    return np.exp(2j * np.pi * np.outer(offsets, np.cos(np.deg2rad(angles))))


def normalised(snapshots: np.ndarray, impulsive: bool) -> np.ndarray:
    """The priors and thresholds are absolute numbers, so the data need a fixed scale."""
    snapshots = np.asarray(snapshots, complex)
    if not impulsive:
        return snapshots / np.sqrt(np.mean(np.abs(snapshots) ** 2))
    return snapshots / np.mean(np.abs(snapshots.real) + np.abs(snapshots.imag))


def selfcal_steps(v: np.ndarray, a: np.ndarray) -> Iterator[Iterate]:
    """Paper 1's start, and then each of its steps, for snapshots `v` and grid steering `a`."""
    sensors, length = v.shape
    shape = SELFCAL_PRIOR + length  # 23, 27
    eta, gamma = (Gamma(shape, shape * variances) for variances in _start(v, a, 0.5))
    b, theta = np.ones(sensors), np.zeros(sensors)
    energy = np.sum(np.abs(v) ** 2, axis=1)
    while True:
        gains, precision = np.exp(1j * theta) / b, b**2 * gamma.mean
        phi = gains[:, None] * a
        sigma = np.linalg.inv((phi.conj().T * precision) @ phi + np.diag(eta.mean))  # 20
        mu = sigma @ ((phi.conj().T * precision) @ v)  # 19
        moments = np.sum(np.abs(mu) ** 2, axis=1) + length * sigma.diagonal().real
        residuals = np.sum(np.abs(v - phi @ mu) ** 2, axis=1) + length * _spread(phi, sigma)
        bound = (
            np.sum(length * (np.log(b**2 / np.pi) + gamma.mean_log) - precision * residuals)
            + np.sum(length * (eta.mean_log + 1) - eta.mean * moments)
            + length * np.linalg.slogdet(sigma)[1]
            - eta.divergence(SELFCAL_PRIOR)
            - gamma.divergence(SELFCAL_PRIOR)
        )
        yield Iterate(1 / eta.mean, gains, 1 / precision, mu, bound)

        eta = Gamma(shape, SELFCAL_PRIOR + moments)  # 24
        gamma = Gamma(shape, SELFCAL_PRIOR + b**2 * residuals)  # 28
        cross = np.sum(v * (a @ mu).conj(), axis=1)
        half = (np.exp(1j * theta) * cross.conj()).real / (2 * energy)
        b = half + np.sqrt(length / (gamma.mean * energy) + half**2)  # 33
        theta = np.angle(cross)  # 36
        b[0], theta[0] = 1, 0


def robust_steps(y: np.ndarray, phi: np.ndarray, weigh_by: str = "sample") -> Iterator[Iterate]:
    """Paper 2's start, and then each of its steps, with one weight a sample or a snapshot."""
    (sensors, length), points = y.shape, phi.shape[1]
    shared = {"sample": 1, "snapshot": sensors}[weigh_by]
    count, shape = y.size // shared, ROBUST_PRIOR + length  # 23, 24
    gamma, scale = (Gamma(shape, shape * variances) for variances in _start(y, phi, 0.05))
    dof = Gamma(ROBUST_PRIOR + count / 2, np.array(ROBUST_PRIOR + count / 2))  # 21
    lam = Gamma(0.5 + shared, np.full((sensors // shared, length), 0.5 + shared))
    while True:
        precision = lam.mean * scale.mean[:, None]
        mu, residuals = np.zeros((points, length), complex), np.zeros(y.shape)
        moments, log_det = np.zeros(points), 0.0
        for i in range(length):
            weighted = phi.conj().T * precision[:, i]
            sigma = np.linalg.inv(np.diag(gamma.mean) + weighted @ phi)  # 19
            mu[:, i] = sigma @ (weighted @ y[:, i])
            moments += np.abs(mu[:, i]) ** 2 + sigma.diagonal().real  # 25
            residuals[:, i] = np.abs(y[:, i] - phi @ mu[:, i]) ** 2 + _spread(phi, sigma)  # 28
            log_det += np.linalg.slogdet(sigma)[1]
        # Equation 21 rests on Stirling's formula for Γ(ν/2), so the weights' prior does too.
        weights_prior = (dof.mean_log - np.log(4 * np.pi)) / 2 - lam.mean_log
        weights_prior += dof.mean / 2 * (lam.mean_log - lam.mean + 1)
        bound = (
            np.sum(lam.mean_log + scale.mean_log[:, None] - np.log(np.pi) - precision * residuals)
            + np.sum(length * (gamma.mean_log + 1) - gamma.mean * moments)
            + (log_det + np.sum(weights_prior) + lam.entropy)
            - sum(q.divergence(ROBUST_PRIOR) for q in (gamma, scale, dof))
        )
        weights = np.broadcast_to(lam.mean, y.shape)
        yield Iterate(
            1 / gamma.mean, np.ones(sensors), 1 / scale.mean, mu, bound, weights, float(dof.mean)
        )

        misfit = (scale.mean[:, None] * residuals).reshape(-1, shared, length).sum(axis=1)
        lam = Gamma(dof.mean / 2 + shared, dof.mean / 2 + misfit)  # 22
        dof = Gamma(dof.shape, ROBUST_PRIOR + np.sum(lam.mean - lam.mean_log - 1) / 2)  # 21
        scale = Gamma(shape, ROBUST_PRIOR + np.sum(lam.mean * residuals, axis=1))  # 23
        gamma = Gamma(shape, ROBUST_PRIOR + moments)  # 24


def selfcal_change(old: Iterate, new: Iterate) -> float:
    """How far a snapshot's posterior mean moved, as a root mean square over snapshots."""
    return float(np.linalg.norm(new.mean - old.mean) / np.sqrt(new.mean.shape[1]))


def robust_change(old: Iterate, new: Iterate) -> float:
    """The largest change of a Gamma distribution's rate over its shape."""
    before, after = (np.r_[x.powers, x.noise, 1 / np.array(x.dof)] for x in (old, new))
    return float(np.abs(after - before).max())


def selfcal_angles(
    snapshots: np.ndarray,
    offsets: np.ndarray,
    num_sources: int,
    max_steps: int = 5000,
    tolerance: float = 1e-4,
) -> np.ndarray:
    """Paper 1: snapshots of shape (sensors, snapshots) in, rising degrees from the axis out."""
    steps = selfcal_steps(normalised(snapshots, impulsive=False), steering(offsets))
    last = next(steps)
    for new in islice(steps, max_steps):
        change, last = selfcal_change(last, new), new
        if change <= tolerance:
            break
    return _peak_angles(last.powers, num_sources)


def robust_angles(
    snapshots: np.ndarray,
    offsets: np.ndarray,
    num_sources: int,
    max_steps: int = 500,
    tolerance: float = 1e-4,
    weigh_by: str = "sample",
) -> np.ndarray:
    """Paper 2: snapshots of shape (sensors, snapshots) in, rising degrees from the axis out."""
    steps = robust_steps(normalised(snapshots, impulsive=True), steering(offsets), weigh_by)
    last = next(steps)
    for new in islice(steps, max_steps):
        change, last = robust_change(last, new), new
        if change <= tolerance:
            break
    return _peak_angles(last.powers, num_sources)


def _start(y: np.ndarray, a: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Noise as loud as the data, and `share` of that spread like the beamformer's output."""
    level, beams = np.mean(np.abs(y) ** 2), np.sum(np.abs(a.conj().T @ y) ** 2, axis=1)
    return share * level * beams / beams.sum(), np.full(len(y), level)


def _spread(phi: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """The diagonal of Φ Σ Φᴴ."""
    return np.sum((phi @ sigma) * phi.conj(), axis=1).real


def _peak_angles(powers: np.ndarray, count: int) -> np.ndarray:
    """The local maxima that hold most power with their neighbours. Missing ones are NaN."""
    padded = np.r_[-np.inf, powers, -np.inf]
    peaks = np.flatnonzero((powers > padded[:-2]) & (powers >= padded[2:]))
    held = np.convolve(powers, np.ones(3), "same")
    angles = np.sort(GRID[peaks[np.argsort(-held[peaks])[:count]]])
    return np.r_[angles, np.full(count - len(angles), np.nan)]
