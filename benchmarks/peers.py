"""Other libraries, and plain NumPy, each as a function from narrow-band trials to angles.

Whatever does not depend on the data is prepared outside that function, and so is not timed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks import oracle
from jaxdoa import SensorArray

Peer = Callable[[np.ndarray], np.ndarray]

# doa-py takes a frequency, and fixes the speed at that of light.
_UNIT_WAVELENGTH_HZ = 3e8


class Search(NamedTuple):
    """What a peer is told: the array, the number of sources, and a grid in degrees."""

    array: SensorArray
    sources: int
    angles: np.ndarray
    elevations: np.ndarray

    @classmethod
    def of(cls, array: SensorArray, sources: int, elevation: bool = False) -> "Search":
        """A 1° grid finds a short array's peaks, and longer lines get 0.1°."""
        if array.is_line:
            angles = np.linspace(0, 180, 181 if len(array) <= 10 else 1801)
        else:
            angles = np.arange(0.0, 360, 2 if elevation else 1)
        mesh = np.meshgrid(angles, np.arange(0.0, 90, 2) if elevation else [0.0])
        return cls(array, sources, *(axis.ravel() for axis in mesh))

    @property
    def places(self) -> np.ndarray:
        """x, y and z, in wavelengths."""
        return np.asarray(self.array.coordinates).T / self.array.wavelength

    def peaks(self, heights: np.ndarray) -> np.ndarray:
        """With elevations this is right for one source only."""
        inner = heights[1:-1]
        tops = np.where((inner > heights[:-2]) & (inner >= heights[2:]), inner, 0)
        return _between_points(
            self.angles, heights, 1 + np.argpartition(tops, -self.sources)[-self.sources :]
        )


def _between_points(angles: np.ndarray, heights: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """A parabola through the inverse heights, so that our choice of grid does not limit a peer."""
    before, top, after = 1 / np.take(heights, np.add.outer([-1, 0, 1], peaks), mode="wrap")
    offsets = (before - after) / (2 * (before - 2 * top + after) + 1e-300)
    return angles[peaks] + (angles[1] - angles[0]) * offsets.clip(-0.5, 0.5)


def each(solve: Callable[[Any], Any]) -> Peer:
    """A function of one trial, as one of many."""
    return lambda trials: np.array([solve(trial) for trial in trials])


def _doa_py_on_a_line(method: str, search: Search) -> Peer:
    """Its angles are from broadside with the opposite phase sign, so ours are theirs plus 90°."""
    from doa_py import algorithm, arrays

    solve = getattr(algorithm, method)
    line = arrays.UniformLinearArray(len(search.array), search.array.pitch)
    return each(lambda trial: solve(trial, search.sources, line, _UNIT_WAVELENGTH_HZ) + 90)


def _doa_py_music(search: Search, keep_steering: bool = False) -> Peer:
    from doa_py import algorithm, arrays

    array, grid = arrays.Array(*-search.places), np.stack([search.angles, search.elevations])
    if keep_steering:
        steering = array.steering_vector(_UNIT_WAVELENGTH_HZ, grid)
        array.steering_vector = lambda *_, **__: steering
    given = search.sources, array, _UNIT_WAVELENGTH_HZ, grid
    return each(lambda trial: search.peaks(algorithm.music(trial, *given)))


def room_finder(
    method: str, search: Search, rate: int, length: int, speed: float, keep_steering: bool
) -> Callable[[np.ndarray, Any], np.ndarray]:
    """pyroomacoustics, from transforms of `length` points and the bins to use, to angles."""
    from pyroomacoustics import doa

    grid = {"azimuth": np.deg2rad(np.unique(search.angles))}
    if search.elevations.any():
        grid |= {"colatitude": np.deg2rad(90 - np.unique(search.elevations)), "dim": 3}
    finder = doa.algorithms[method](search.places, rate, length, speed, search.sources, **grid)
    if keep_steering:
        given = finder.L, rate, length, speed, finder.grid
        finder.mode_vec = doa.doa.ModeVector(*given, precompute=True)

    def locate(spectra: np.ndarray, bins: Any) -> np.ndarray:
        finder.locate_sources(spectra, num_src=search.sources, freq_bins=bins)
        found = np.rad2deg(finder.azimuth_recon)
        if not search.elevations.any():
            found = _between_points(
                search.angles, finder.grid.values, np.array(finder.src_idx, int)
            )
        return np.resize(found % 360, search.sources)

    return locate


def _room(method: str, search: Search, keep_steering: bool = False) -> Peer:
    """At a speed of 1 and a rate of 2, bin 1 of a 2-point transform has a wavelength of 1."""
    locate = room_finder(method, search, 2, 2, 1, keep_steering)
    return each(lambda y: locate(np.broadcast_to(y[:, None], (len(y), 2, y.shape[1])), [1]))


def _numpy_beams(search: Search, adaptive: bool) -> Peer:
    """Neither library has a narrow-band beamformer without whitening."""
    steering = oracle.steering(search.array.offsets, search.angles)
    conjugate = steering.conj()

    def locate(trial: np.ndarray) -> np.ndarray:
        covariance = trial @ trial.conj().T
        matrix = np.linalg.inv(covariance) if adaptive else covariance
        forms = np.einsum("nk,nk->k", conjugate, matrix @ steering).real
        return search.peaks(1 / forms if adaptive else forms)

    return each(locate)


def _as_printed(solve: Callable[..., np.ndarray], search: Search, **options: str) -> Peer:
    return each(lambda trial: solve(trial, search.array.offsets, search.sources, **options))


ROOT_MUSIC, ESPRIT = ("doa-py root-MUSIC",), ("doa-py ESPRIT",)
MUSIC = ("doa-py MUSIC", "doa-py MUSIC, steering kept", "pyroomacoustics MUSIC, steering kept")
SRP = ("pyroomacoustics SRP", "pyroomacoustics SRP, steering kept")
BEAMS, CAPON = ("NumPy beamformer, steering kept",), ("NumPy MVDR, steering kept",)
PAPER_1, PAPER_2 = ("paper 1 as printed",), ("paper 2 as printed",)

NARROW_BAND: dict[str, Callable[[Search], Peer]] = {
    ROOT_MUSIC[0]: partial(_doa_py_on_a_line, "root_music"),
    ESPRIT[0]: partial(_doa_py_on_a_line, "esprit"),
    MUSIC[0]: _doa_py_music,
    MUSIC[1]: partial(_doa_py_music, keep_steering=True),
    MUSIC[2]: partial(_room, "MUSIC", keep_steering=True),
    SRP[0]: partial(_room, "SRP"),
    SRP[1]: partial(_room, "SRP", keep_steering=True),
    BEAMS[0]: partial(_numpy_beams, adaptive=False),
    CAPON[0]: partial(_numpy_beams, adaptive=True),
    PAPER_1[0]: partial(_as_printed, oracle.selfcal_angles),
    PAPER_2[0]: partial(_as_printed, oracle.robust_angles, weigh_by="snapshot"),
}
