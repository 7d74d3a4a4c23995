"""Other libraries, and plain NumPy, each as a function from one trial's snapshots to angles.

Whatever does not depend on the data is prepared outside that function, and so is not timed.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks import oracle
from jaxdoa import SensorArray

Peer = Callable[[np.ndarray], np.ndarray]

# doa-py takes a frequency, and fixes the speed at that of light.
_UNIT_WAVELENGTH_HZ = 3e8


def build(name: str, array: SensorArray, count: int) -> Peer:
    """The peer of this name for an evenly spaced line. ImportError if it is not installed."""
    # A 1° grid is as fine as a short array's accuracy; longer ones need 0.1°.
    angles = np.linspace(0, 180, 181 if len(array) <= 10 else 1801)
    match name.split(" ", 1):
        case ["doa-py", method]:
            return _doa_py(method, array, count, angles)
        case ["pyroomacoustics", "SRP"]:
            return _steered_power(array, count, angles)
        case ["as", "printed, paper 1"]:
            return partial(oracle.selfcal_angles, offsets=array.offsets, num_sources=count)
        case ["as", "printed, paper 2"]:
            return partial(
                oracle.robust_angles, offsets=array.offsets, num_sources=count, weigh_by="snapshot"
            )
    raise ValueError(f"There is no peer named {name!r}.")


def _doa_py(method: str, array: SensorArray, count: int, angles: np.ndarray) -> Peer:
    """Its angles are from broadside with the opposite phase sign, so ours are theirs plus 90°."""
    from doa_py.algorithm import esprit, music, root_music
    from doa_py.arrays import UniformLinearArray

    given = (count, UniformLinearArray(len(array), array.pitch), _UNIT_WAVELENGTH_HZ)
    if method != "MUSIC":
        solve = {"root-MUSIC": root_music, "ESPRIT": esprit}[method]
        return lambda snapshots: solve(snapshots, *given) + 90

    def peaks(snapshots: np.ndarray) -> np.ndarray:
        heights = music(snapshots, *given, angles - 90)
        inner = heights[1:-1]
        tops = np.where((inner > heights[:-2]) & (inner >= heights[2:]), inner, 0)
        return angles[1:-1][np.argpartition(tops, -count)[-count:]]

    return peaks


def _steered_power(array: SensorArray, count: int, angles: np.ndarray) -> Peer:
    """At a speed of 1 and a rate of 4, bin 1 of a 4-point transform has a wavelength of 1."""
    from pyroomacoustics.doa import SRP

    positions = np.stack([array.offsets, np.zeros(len(array))])
    finder = SRP(positions, fs=4, nfft=4, c=1, num_src=count, azimuth=np.deg2rad(angles))

    def locate(snapshots: np.ndarray) -> np.ndarray:
        bins = np.broadcast_to(snapshots[:, None], (len(array), 3, snapshots.shape[1]))
        finder.locate_sources(bins, freq_bins=[1])
        return np.resize(np.rad2deg(finder.azimuth_recon), count)

    return locate


def normalised_music(positions: np.ndarray, bins: np.ndarray) -> Peer:
    """For one source, given 256-point transforms at 16 kHz. Its steering is computed beforehand."""
    from pyroomacoustics.doa import NormMUSIC
    from pyroomacoustics.doa.doa import ModeVector

    finder = NormMUSIC(positions.T, fs=16000, nfft=256, c=343, num_src=1, n_grid=360)
    finder.mode_vec = ModeVector(finder.L, 16000, 256, 343, finder.grid, precompute=True)

    def locate(spectra: np.ndarray) -> np.ndarray:
        finder.locate_sources(spectra, freq_bins=bins)
        return np.rad2deg(finder.azimuth_recon) % 360

    return locate


def closed_form_bound(
    offsets: np.ndarray, angles: np.ndarray, power: float, length: int
) -> np.ndarray:
    """The stochastic Cramér-Rao bound in degrees, for equal independent sources in unit noise."""
    radians = np.deg2rad(angles)
    a = np.exp(2j * np.pi * offsets[:, None] * np.cos(radians))
    d = -2j * np.pi * offsets[:, None] * np.sin(radians) * a
    overlaps, across = a.conj().T @ a, a.conj().T @ d
    curvature = d.conj().T @ d - across.conj().T @ np.linalg.solve(overlaps, across)
    signal = power**2 * np.linalg.solve(np.eye(len(angles)) + power * overlaps, overlaps)
    return np.rad2deg(np.sqrt(np.diag(np.linalg.inv((curvature * signal.T).real)) / (2 * length)))
