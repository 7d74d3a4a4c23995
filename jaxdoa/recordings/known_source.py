"""The sensors' responses to one source of known direction, fitted directly, for any phases.

With the source's steering vector divided out, its covariance in the bin at frequency f is

    R_f = p_f h_f h_fᴴ + diag(noise),    h_fn = g_n exp(-2πj (f - reference) τ_n).

The entries off the diagonal hold no noise term, and are fitted by weighted least squares, one
sensor at a time, as a radio telescope's gains are. No direction is searched for, so no start can
be wrong. A noise source that is wired to all channels has a steering vector of ones.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float

# The chance that noise passes each test: for a source, for a second one, for a channel's delay.
FALSE_ALARM = 1e-5
# A second source of this relative power turns a phase by at most as many radians, which is 0.6°.
_HARMLESS_SHARE = 0.01
# No bin counts for more than one at 30 dB, where the model's own errors take over from the noise.
_LEAST_INCOHERENCE = 2e-3
_DELAYS_FOR_EACH_BIN = 8
_MOST_SWEEPS, _SETTLED = 50, 1e-5


class Steered(NamedTuple):
    """What the sensors heard, with the known source's steering vector divided out."""

    covariances: Complex[np.ndarray, "bins n n"]
    frequencies: Float[np.ndarray, " bins"]
    """In Hz: where the power in each bin lies."""
    spacing: float
    """Of the bins, in Hz. 0 if there is only one."""
    num_snapshots: int


class Responses(NamedTuple):
    """The fit, at the mean `frequency` of the source's power."""

    gains: Complex[np.ndarray, " n"]
    delays: Float[np.ndarray, " n"]
    frequency: float
    noise: Float[np.ndarray, " n"]
    phase_std: Float[np.ndarray, " n"]
    """In radians."""
    correlations: Complex[np.ndarray, "bins n"]
    """Of each channel with the beam of the others."""
    unexplained: float
    """What the fit leaves of the shared power, beyond chance, as a share of what it explains."""

    @property
    def is_alone(self) -> bool:
        return self.unexplained < _HARMLESS_SHARE


def has_a_source(data: Steered) -> bool:
    """In noise, L times a squared coherence has mean 1, and a tail no longer than exp(-x)."""
    levels = _levels(data.covariances)
    products = np.triu(levels[:, :, None] * levels[:, None, :], 1)
    coherences = np.abs(data.covariances[products > 0]) ** 2 / products[products > 0]
    return _exceeds_chance(data.num_snapshots * coherences.sum(), len(coherences))


def fit_responses(data: Steered) -> Responses:
    """Exact minimisation for each sensor in turn, starting from the one that shares most."""
    levels = _levels(data.covariances)
    by_bin = levels.mean(axis=1).clip(1e-300)
    scales = np.sqrt((levels / by_bin[:, None]).mean(axis=0)).clip(1e-150)
    r = data.covariances / (by_bin[:, None, None] * scales[:, None] * scales)
    fit = _Fit(r, data)
    for _ in range(_MOST_SWEEPS):
        before = fit.h.copy()
        fit.sweep()
        if np.abs(fit.h - before).max() < _SETTLED:
            break
    weights = fit.weights * fit.powers
    frequency = float(weights @ data.frequencies / weights.sum())
    gains = scales * fit.gains * np.exp(-2j * np.pi * (frequency - fit.reference) * fit.delays)
    noise = (levels - (by_bin * fit.powers)[:, None] * np.abs(scales * fit.h) ** 2).sum(axis=0)
    unit = np.median(np.abs(gains[levels.any(axis=0)]))
    gains /= unit * np.exp(1j * np.angle(gains.sum()))
    correlations = fit.weights[:, None] * fit.correlations
    return Responses(
        gains, fit.delays, frequency, np.abs(noise), fit.phase_std, correlations, fit.unexplained()
    )


class _Fit:
    """The state of the sweeps, on covariances `r` that are scaled to a mean level of 1."""

    def __init__(self, r: np.ndarray, data: Steered) -> None:
        bins, size, _ = r.shape
        self.levels, self.length = _levels(r), data.num_snapshots
        self.shared = r * (1 - np.eye(size))
        squares = np.abs(self.shared) ** 2
        self.products = self.levels.sum(axis=1) ** 2 - (self.levels**2).sum(axis=1) + 1e-200
        self.incoherence = (1 - squares.sum(axis=(1, 2)) / self.products).clip(_LEAST_INCOHERENCE)
        first = squares.sum(axis=(0, 2)).argmax()
        self.order = np.roll(np.arange(size), -first - 1)
        self.gains, self.delays = (np.arange(size) == first) + 0j, np.zeros(size)
        self.h = np.tile(self.gains, (bins, 1))
        self.correlations, self.phase_std = np.zeros_like(self.h), np.zeros(size)
        self._set_powers(np.sqrt(squares[:, first].sum(axis=1) / (size - 1)))

        self.reference = float(data.frequencies.mean())
        self.arms = 2 * np.pi * (data.frequencies - self.reference)
        count = _DELAYS_FOR_EACH_BIN * bins
        self.tried = np.fft.fftfreq(count, data.spacing) if data.spacing else np.zeros(1)
        self.turns = np.exp(1j * np.outer(self.tried, self.arms))

    def sweep(self) -> None:
        h, levels = self.h, self.levels
        beam = self._shared_in_beam() + (np.abs(h) ** 2 * levels).sum(axis=1)
        for n in self.order:
            c = self.correlations[:, n] = (self.shared[:, n] * h).sum(axis=1)
            beam -= 2 * (h[:, n].conj() * c).real + np.abs(h[:, n]) ** 2 * levels[:, n]
            variance = self.weights**2 @ np.abs(levels[:, n] * beam - np.abs(c) ** 2) / self.length
            self.delays[n] = self._delay(self.weights * c, variance)
            turn = np.exp(-1j * self.arms * self.delays[n])
            total = self.weights * c @ turn.conj()
            others = (np.abs(self.gains) ** 2).sum() - abs(self.gains[n]) ** 2
            self.gains[n] = total / (self.weights @ self.powers * others + 1e-300)
            self.phase_std[n] = np.sqrt(variance / 2) / abs(total) if total else np.nan
            h[:, n] = self.gains[n] * turn
            beam += 2 * (h[:, n].conj() * c).real + np.abs(h[:, n]) ** 2 * levels[:, n]
        size = np.sqrt((np.abs(self.gains) ** 2).mean())
        self.gains, self.h = self.gains / size, h / size
        squares = np.abs(self.gains) ** 2
        self._set_powers(self._shared_in_beam() / (squares.sum() ** 2 - squares @ squares + 1e-300))

    def unexplained(self) -> float:
        model = self.powers[:, None, None] * self.h[:, :, None] * self.h[:, None, :].conj()
        model *= 1 - np.eye(len(self.gains))
        signal = (np.abs(model) ** 2).sum(axis=(1, 2))
        left = (np.abs(self.shared - model) ** 2).sum(axis=(1, 2))
        by_chance = self.products * self.incoherence / self.length
        # Beside a loud source, each row's errors come from one sensor's noise, and so go together.
        # The degrees of freedom are Satterthwaite's.
        size, p = len(self.gains), self.powers.clip(0, 1)
        rows, rest, ratio = size - 1, (size - 1) * (size - 2) / 2, (1 - p) / (1 + (size - 1) * p)
        terms = (rows + rest * ratio) ** 2 / (rows + rest * ratio**2)
        if not _exceeds_chance(terms @ (left / by_chance), terms.sum()):
            return 0.0
        return float(np.sqrt(max((left - by_chance).sum(), 0) / signal.sum()))

    def _set_powers(self, powers: np.ndarray) -> None:
        self.powers = powers.clip(0)
        # Beside a tone, the many bins of noise alone would line up at some delay.
        is_heard = self.powers > min(3 * self.length**-0.5, self.powers.max() / 3)
        self.weights = is_heard * self.powers / self.incoherence

    def _shared_in_beam(self) -> np.ndarray:
        return np.einsum("fn,fn->f", self.h.conj(), (self.shared @ self.h[..., None])[..., 0]).real

    def _delay(self, terms: np.ndarray, variance: float) -> float:
        """The peak of the cross-correlation, if it is above that at 0 by more than chance."""
        delay = self.tried[np.abs(self.turns @ terms).argmax()]
        for _ in range(2):
            turned = terms * np.exp(1j * self.arms * delay)
            s, s1, s2 = (turned @ (1j * self.arms) ** k for k in range(3))
            curvature = (s.conj() * s2).real + abs(s1) ** 2
            delay -= (s.conj() * s1).real / curvature if curvature < 0 else 0
        gain = abs(terms @ np.exp(1j * self.arms * delay)) ** 2 - abs(terms.sum()) ** 2
        return delay if gain > variance * np.log(len(terms) / FALSE_ALARM) else 0.0


def misfit_of(data: Steered, response: Complex[np.ndarray, "bins n"], power: float) -> float:
    """The angle in radians between the source that a calibration predicts and the nearest heard.

    A minimum-variance beam cancels a source that is off its steering vector by an angle m. Its
    output P is then given by 1 / P = 1 / power + N sin² m / noise. Other sources play no part.
    NaN if there are too few snapshots for that beam.
    """
    live = response.any(axis=0)
    size, length, h = live.sum(), data.num_snapshots, response[:, live]
    if length < 2 * size:
        return np.nan
    corrected = data.covariances[:, live][:, :, live] / (h[:, :, None] * h[:, None, :].conj())
    loading = 1e-6 * _levels(corrected).mean(axis=1).clip(1e-200)
    inverse = np.linalg.inv(corrected + loading[:, None, None] * np.eye(size))
    # Both estimates are too small by the same factor (Reed, Mallett and Brennan, 1974).
    inverse *= (length - size + 1) / length
    output = (1 / inverse.sum(axis=(1, 2)).real).sum()
    noise = (1 / _levels(inverse).sum(axis=1)).sum() * (1 - 1 / size)
    return float(np.arcsin(np.sqrt(np.clip(noise * (1 / output - 1 / power), 0, 1))))


def _levels(covariances: np.ndarray) -> Float[np.ndarray, "bins n"]:
    return covariances.diagonal(axis1=1, axis2=2).real


def _exceeds_chance(total: float, terms: float) -> bool:
    """For a sum of so many unit exponential variables."""
    from scipy.special import gammaincc

    return bool(terms and gammaincc(terms, total) < FALSE_ALARM)
