"""Plane waves fitted on the host with perfect sensors, to compare descriptions of an array."""

from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float, Int

from jaxdoa.core.ambiguity import nearest_directions, normal_to
from jaxdoa.core.geometry import SensorArray

# Waves are sought down to this many times slower than the speed given.
_SLOWEST = 2.2
_POINTS_PER_BEAMWIDTH = 4
_LARGEST_TABLE = 2**20
_STEPS = 8
_MOST_BINS = 8
_MOST_SAMPLES = 2**21
_FEWEST_SNAPSHOTS_KEPT = 64
_CLIP_IN_MEDIANS = 3.0
# An eigenvalue is a wave's if it is this far above noise's largest, and not too far below the top.
_ABOVE_NOISE = 1.3
_WEAKEST_SHARE = 0.02


class Waves(NamedTuple):
    vectors: Float[np.ndarray, "z d"]
    """Along the array's `sensed_axes`. A real direction is no longer than 1."""
    unexplained: float
    """The share of the signal's power that they leave."""
    residuals: Float[np.ndarray, " n"]
    """That power, by live channel."""


def signal_in(
    snapshots: Complex[np.ndarray, "bins sensors l"], live: Bool[np.ndarray, " sensors"], most: int
) -> tuple[Complex[np.ndarray, "chosen n z"], Int[np.ndarray, " chosen"]]:
    """Up to `most` columns that span what stands out of the noise, and the bins that they are from.

    Their rows are equally loud, so that the sizes of the sensors' gains do not matter.
    """
    num_snapshots = snapshots.shape[2]
    stride = min(snapshots.size // _MOST_SAMPLES, num_snapshots // _FEWEST_SNAPSHOTS_KEPT)
    data = snapshots[:, live, :: max(stride, 1)].astype(complex)
    sizes = np.abs(data)
    data = _over(data, np.maximum(sizes, _CLIP_IN_MEDIANS * np.median(sizes, 2, keepdims=True)))
    data = _over(data, np.linalg.norm(data, axis=2, keepdims=True))
    # From each part of the band, the bin whose channels are most alike.
    alike = np.linalg.norm((data[:, 1:] * data[:, :-1].conj()).sum(axis=2), axis=1)
    parts = np.array_split(np.arange(len(data)), min(len(data), _MOST_BINS))
    bins = np.array([part[alike[part].argmax()] for part in parts])

    data, (size, num_snapshots) = data[bins], data.shape[1:]
    square = data @ data.conj().mT if num_snapshots >= size else data.conj().mT @ data
    levels, columns = (x[..., ::-1][..., :most] for x in np.linalg.eigh(square))
    columns = (
        columns if num_snapshots >= size else _over(data @ columns, np.abs(levels)[:, None] ** 0.5)
    )
    noise = (size - levels.cumsum(axis=1)) / (size - 1 - np.arange(levels.shape[1]))
    edge = _ABOVE_NOISE * noise * (1 + np.sqrt(size / num_snapshots)) ** 2
    counts = (levels > np.maximum(edge, _WEAKEST_SHARE * levels[:, :1])).sum(axis=1)
    count = max(int(np.median(counts)), 1)
    amplitudes = np.sqrt((levels[:, :count] - noise[:, count - 1, None]).clip(0))[:, None]
    signal = columns[..., :count] * amplitudes
    signal = _over(signal, np.linalg.norm(signal, axis=2, keepdims=True))
    return signal * np.linalg.norm(amplitudes, axis=2, keepdims=True), bins


def _over(values: np.ndarray, sizes: Any) -> np.ndarray:
    return values / np.where(sizes > 0, sizes, 1)


class WaveFitter:
    """Fits as many plane waves as `signal` has columns, which all of its bins share.

    Args:
        signal: For each bin, columns that span what the `live` channels hear.
        ratios: Each bin's frequency, over that of the array's wavelength.
        elevation: In radians, if it is known.
        starts: Where an estimator found sources. They join the grid.
    """

    def __init__(
        self,
        signal: Complex[np.ndarray, "bins n z"],
        live: Bool[np.ndarray, " sensors"],
        ratios: Float[np.ndarray, " bins"],
        array: SensorArray,
        elevation: float | None,
        starts: Float[np.ndarray, "k 3"],
    ) -> None:
        self.signal, self.live = _over(signal, np.linalg.norm(signal)), live
        self._axes, self._elevation = array.sensed_axes, elevation
        places = (array.coordinates - array.coordinates.mean(axis=0)) @ self._axes.T
        self._arms = 2 * np.pi * ratios[:, None, None] * places
        self._beamwidth = min(1 / (array.aperture * ratios.max()), 0.6)
        self._starts = starts @ self._axes.T

    def with_inverted(self, row: int) -> "WaveFitter":
        """The same, with the sign of one live channel changed."""
        other = copy(self)
        other.signal = self.signal * np.where(np.arange(self.live.sum()) == row, -1, 1)[:, None]
        return other

    def fit(self, order: np.ndarray, *, any_speed: bool = False, steps: int = _STEPS) -> Waves:
        """With channel n at position `order[n]`."""
        rows, count = order[self.live], self.signal.shape[-1]
        grid, table = self._free_grid if any_speed else self._real_grid
        arms, vectors, left = self._arms[:, rows], grid[:0], self.signal
        for _ in range(count):
            placed = np.zeros((len(table), len(order), count), table.dtype)
            placed[:, rows] = left
            beams = (np.abs(table @ placed) ** 2).sum(axis=(0, 2))
            # Of a wave and its aliases, the fastest is taken.
            best = (beams / (1 + 0.1 * np.maximum((grid**2).sum(axis=1), 1))).argmax()
            vectors = np.vstack([vectors, grid[best]])
            left = _outside(np.exp(1j * arms @ vectors.T), self.signal)
        fits = [self._refined(arms, vectors, any_speed, steps)]
        if steps and len(self._starts) >= count:
            fits.append(self._refined(arms, self._starts[:count], any_speed, steps))
        return min(fits, key=lambda waves: round(waves.unexplained, 6))

    def _refined(self, arms: np.ndarray, vectors: np.ndarray, any_speed: bool, steps: int) -> Waves:
        """Gauss-Newton steps, with the waves' amplitudes projected out."""
        fits = []
        for _ in range(steps + 1):
            steering = np.exp(1j * arms @ vectors.T)
            unmix = np.linalg.pinv(steering, 1e-4)
            amplitudes = unmix @ self.signal
            left = self.signal - steering @ amplitudes
            residuals = (np.abs(left) ** 2).sum(axis=(0, 2))
            fits.append(Waves(vectors, float(residuals.sum()), residuals))
            slopes = (1j * steering[..., None] * arms[:, :, None]).reshape(*left.shape[:2], -1)
            slopes -= steering @ (unmix @ slopes)
            amplitudes = amplitudes.repeat(vectors.shape[1], axis=1)
            jacobian = (slopes[:, :, None] * amplitudes.mT[:, None]).reshape(left.size, -1)
            normal = (jacobian.conj().T @ jacobian).real
            move = np.linalg.lstsq(normal, (jacobian.conj().T @ left.ravel()).real, 1e-8)[0]
            vectors = vectors + move.clip(-self._beamwidth / 3, self._beamwidth / 3).reshape(
                vectors.shape
            )
            vectors = vectors if any_speed else self.nearest_real(vectors)
        return min(fits, key=lambda waves: waves.unexplained)

    def nearest_real(self, vectors: Float[np.ndarray, "z d"]) -> Float[np.ndarray, "z d"]:
        """The nearest vectors of waves that travel at the given speed."""
        if len(self._axes) == 1:
            return vectors.clip(-1, 1)
        sensed, normal = (vectors @ self._axes).T[..., None], normal_to(self._axes)
        whole = nearest_directions(sensed, normal[:, None, None], self._elevation, np)
        return whole[..., 0].T @ self._axes.T

    @cached_property
    def _free_grid(self) -> tuple[np.ndarray, np.ndarray]:
        return self._with_table(self._lattice(_SLOWEST))

    @cached_property
    def _real_grid(self) -> tuple[np.ndarray, np.ndarray]:
        return self._with_table(self.nearest_real(self._lattice(1.05)))

    def _lattice(self, radius: float) -> np.ndarray:
        """As fine as the table's size allows. On a very large array the starts must do."""
        bins, size, dimensions = self._arms.shape
        most = (_LARGEST_TABLE / (bins * size)) ** (1 / dimensions) / 2
        half = int(np.clip(_POINTS_PER_BEAMWIDTH * radius / self._beamwidth, 1, max(most, 1)))
        points = np.indices((2 * half + 1,) * dimensions).reshape(dimensions, -1).T / half - 1
        return radius * points[np.linalg.norm(points, axis=1) <= 1]

    def _with_table(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = np.round(points * 2 * _POINTS_PER_BEAMWIDTH / self._beamwidth) + 0
        grid = np.vstack([self._starts, points[np.unique(cells, axis=0, return_index=True)[1]]])
        phases = (grid @ self._arms.mT).astype(np.float32)
        return grid, np.cos(phases) - 1j * np.sin(phases)


def _outside(steering: np.ndarray, signal: np.ndarray) -> np.ndarray:
    return signal - steering @ (np.linalg.pinv(steering, 1e-4) @ signal)
