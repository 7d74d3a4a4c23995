"""The short-time Fourier transform, from which narrow and wide bands both take their snapshots."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Complex

from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import MAX_DENSE_SENSORS, SensorArray, as_array
from jaxdoa.estimators.wideband.inputs import at_frequency
from jaxdoa.recordings.recording import BLOCK_ELEMENTS, Recording, checked_edges, checked_positive

MAX_SNAPSHOT_ELEMENTS = 2**25
_MAX_FRAME_ELEMENTS = 2**23
# Enough bins for sharp band edges, and no more, so that an impulse spoils few snapshots.
BINS_WANTED = 12
# The width of the Hann window's main lobe.
_FEWEST_BINS = 4


class Spectra(NamedTuple):
    """Of some frames. Their mean power is the samples' mean square within their bins."""

    spectra: Complex[np.ndarray, "n frames bins"]
    detuned: Complex[np.ndarray, "n frames bins"]
    """The same, with each frequency weighted by its distance in hertz from the band's middle."""
    kept: Bool[np.ndarray, "frames bins"]
    """Which of them are to be snapshots."""
    dc_power: float
    """Of the constant that was taken out."""


def checked_sensors(recording: Recording, positions: Any) -> SensorArray:
    """The positions, if there is one for each channel."""
    sensors = as_array(positions)
    recording.require_channels(len(sensors))
    return sensors


def crossing_time(sensors: SensorArray, band: tuple[float, float], speed: float) -> float:
    """The seconds that a wave takes along the aperture."""
    middle = sum(checked_edges(band)) / 2
    return at_frequency(sensors, middle, checked_positive(speed, "The speed")).aperture / middle


def checked_band(recording: Recording, band: tuple[float, float]) -> tuple[float, float]:
    """The band's edges as frequencies of the samples, if one estimate can hold its snapshots."""
    low, high = recording.baseband(band)
    recording.require_a_spectrum()
    if recording.num_channels > MAX_DENSE_SENSORS:
        raise InputError(
            f"{recording.name} has {recording.num_channels} channels, and the limit is "
            f"{MAX_DENSE_SENSORS}. Choose some with --channels."
        )
    per_second = (high - low) * recording.num_channels
    if per_second * recording.duration > MAX_SNAPSHOT_ELEMENTS:
        raise InputError(
            f"{recording.duration:g} s of this band is too much for one estimate. Narrow the band, "
            f"or give a --duration of at most {MAX_SNAPSHOT_ELEMENTS / per_second:.3g} s."
        )
    return low, high


def longest_frame(recording: Recording, num_frames: int) -> float:
    """In samples, if the recording is to hold this many frames."""
    fitting = 2 * recording.num_samples / (num_frames + 1)
    return min(fitting, longest_transform(recording))


def longest_transform(recording: Recording) -> float:
    """In samples, however long the recording is."""
    return _MAX_FRAME_ELEMENTS / recording.num_channels


def bins_of(recording: Recording, size: int, low: float, high: float) -> np.ndarray:
    """The bins, in frames of `size` samples, that cover these frequencies of the samples."""
    low, high = np.array([low, high]) * size / recording.sample_rate
    count = max(round(high - low), _FEWEST_BINS)
    bins = round((low + high - count + 1) / 2) + np.arange(count)
    # Real samples have no phase at 0 Hz or at the Nyquist frequency.
    lowest = 1 - size // 2 if recording.is_complex else 1
    return bins[(bins >= lowest) & (bins < size // 2)]


def transform(
    recording: Recording, size: int, bins: np.ndarray, keep_dc: bool
) -> Iterator[Spectra]:
    """The recording's frames, a block at a time.

    Hann frames that overlap by half hold everything twice. Taking even bins from even frames and
    odd from odd keeps it once, so that a method's count of snapshots is a count of evidence.
    """
    from scipy import fft  # several times as fast as NumPy's on many rows of float32

    hop, sides = size // 2, 1 if recording.is_complex else 2
    num_frames = recording.num_samples // hop - 1
    at_once = max(1, BLOCK_ELEMENTS // (size * recording.num_channels))
    scale = np.sqrt(sides * len(bins) / (3 / 8)) / size
    around = np.arange(bins[0] - 1, bins[-1] + 2)
    for first in range(0, num_frames, at_once):
        numbers = np.arange(first, min(first + at_once, num_frames))
        samples = recording.read(first * hop, (numbers[-1] + 2) * hop)
        _require_finite(recording, samples, first * hop)
        frames = np.lib.stride_tricks.sliding_window_view(samples, size, axis=1)[:, ::hop]
        spectra = (fft.fft if recording.is_complex else fft.rfft)(frames)
        # The mean under the window, which a tone nearby disturbs far less than the plain mean.
        beside = (
            spectra[..., [1, -1]].mean(axis=2) if recording.is_complex else spectra[..., 1].real
        )
        constant = (spectra[..., 0] - beside) * (not keep_dc)
        spectra[..., 0] -= constant
        dc_power = float(np.mean(np.abs(constant.astype(complex) / size) ** 2))
        plain = np.take(spectra, around, axis=-1).astype(complex)
        # The window, and its derivative, as sums of neighbouring bins.
        below, middle, above = plain[..., :-2], plain[..., 1:-1], plain[..., 2:]
        windowed = middle / 2 - (below + above) / 4
        detuned = windowed * (bins - bins.mean()) + (below - above) / 4
        detuned *= recording.sample_rate / size
        kept = (numbers[:, None] + bins) % 2 == 0
        yield Spectra(scale * windowed, scale * detuned, kept, dc_power)


def _require_finite(recording: Recording, samples: np.ndarray, first: int) -> None:
    if not np.isfinite(samples).all():
        sample, row = np.argwhere(~np.isfinite(samples.T))[0]
        raise InputError(
            f"Channel {recording.channels[row]} holds NaN or infinity, "
            f"{(first + sample) / recording.sample_rate:g} s after the start. Leave it out with "
            "--channels, or choose another stretch with --start and --duration."
        )


def shared_shift(covariance: np.ndarray, moment: np.ndarray) -> np.ndarray:
    """Between two channels, moment over covariance is the shift of what both hear."""
    levels = covariance.diagonal(axis1=-2, axis2=-1).real
    scales = 1 / np.where(levels > 0, levels, np.inf)
    weights = covariance.conj() * scales[..., None] * scales[..., None, :]
    weights *= 1 - np.eye(levels.shape[-1])
    shared, moved = ((weights * x).real.sum(axis=(-2, -1)) for x in (covariance, moment))
    return moved / np.where(shared > 0, shared, np.inf)
