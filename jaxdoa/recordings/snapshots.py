"""Turns samples into snapshots of one narrow band, and finds the frequency that they refer to."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Complex

from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import SensorArray
from jaxdoa.recordings.recording import BLOCK_ELEMENTS, Recording, checked_positive

MAX_SNAPSHOT_ELEMENTS = 2**25
_MAX_FRAME_ELEMENTS = 2**23
# Enough bins for sharp band edges, and no more, so that an impulse spoils few snapshots.
BINS_WANTED = 12
# The width of the Hann window's main lobe.
_FEWEST_BINS = 4


class Narrowband(NamedTuple):
    """Snapshots, scaled so that their mean power is the samples' mean square within the band."""

    snapshots: Complex[np.ndarray, "n l"]
    array: SensorArray
    """The sensors, with the wavelength of `frequency`."""
    frequency: float
    """In Hz: the mean over the power that the channels share, so that noise does not pull it."""
    band: tuple[float, float]
    """The edges of the bins used, in Hz."""
    width: float
    """In Hz: that of a flat band with the same spread of power. Near 0 for a tone."""
    covariance: Complex[np.ndarray, "n n"]
    moment: Complex[np.ndarray, "n n"]
    """The covariance, with each frequency weighted by its distance from the middle of `band`."""
    warnings: tuple[str, ...]


class Frames(NamedTuple):
    """Spectra whose mean power is the samples' mean square within their bins."""

    spectra: Complex[np.ndarray, "n frames bins"]
    detuned: Complex[np.ndarray, "n frames bins"]
    """The same, with each frequency weighted by its distance in hertz from the band's middle."""
    kept: Bool[np.ndarray, "frames bins"]
    """Which of them are to be snapshots."""
    dc_power: float
    """Of the constant that was taken out."""


def narrowband(
    recording: Recording,
    positions: Any,
    *,
    speed: float,
    band: tuple[float, float],
    keep_dc: bool = False,
) -> Narrowband:
    """Nearly independent snapshots, about one for each hertz and second.

    Args:
        recording: From `open_recording` or `Recording.from_samples`.
        positions: One row a channel, in metres.
        speed: Of the waves, in metres a second.
        band: The lowest and highest frequency in Hz. For complex samples, the carrier is included.
        keep_dc: Keep the samples' mean, for a source at exactly the carrier.
    """
    speed = checked_positive(speed, "The speed")
    sensors = checked_sensors(recording, positions)
    low, high = checked_band(recording, band)
    wanted = 2 * BINS_WANTED * recording.sample_rate / (high - low)
    size = 2 ** int(np.log2(min(wanted, longest_frame(recording, 3))))
    bins = bins_of(recording, size, low, high)
    step = recording.sample_rate / size
    low, high = (recording.carrier or 0) + step * (bins[[0, -1]] + [-0.5, 0.5])

    blocks, sums, dc_energy = [], np.zeros((3, len(sensors), len(sensors)), complex), 0.0
    for frames in transform(recording, size, bins, keep_dc):
        block, detuned = frames.spectra[:, frames.kept], frames.detuned[:, frames.kept]
        blocks.append(block.astype(np.complex64))
        sums += [x @ y.conj().T for x, y in ((block, block), (detuned, block), (detuned, detuned))]
        dc_energy += frames.dc_power * block.shape[1]
    snapshots = _evened_out(np.concatenate(blocks, axis=1), len(bins))
    covariance, moment, second_moment = sums / snapshots.shape[1]
    levels = covariance.diagonal().real
    live = levels > 0
    if live.sum() < 2:
        raise InputError(
            f"{recording.name} is silent in this band, on all channels or all but one."
        )

    mean, mean_square = (x.diagonal().real[live] / levels[live] for x in (moment, second_moment))
    width = float(np.sqrt(12 * max(np.median(mean_square - mean**2), 0)))
    _require_narrow(width, sensors.aperture / speed)
    shift = shared_shift(covariance, moment)
    frequency = float(np.clip((low + high) / 2 + shift, max(low - step, low / 2), high + step))

    warnings = list(recording.warnings)
    if high - low > 1.5 * (band[1] - band[0]):
        warnings.append(
            f"A band this narrow is not resolved: {low:.10g} to {high:.10g} Hz is used."
        )
    if bins[0] <= 0 <= bins[-1] and dc_energy / snapshots.shape[1] > levels.mean():
        warnings.append(
            "Most of the band's power was a constant offset, and was taken out as the receiver's "
            "own. If a source lies at exactly the carrier, give --keep-dc."
        )
    array = SensorArray(sensors.positions, speed / frequency)
    edges = float(low), float(high)
    return Narrowband(
        snapshots, array, frequency, edges, width, covariance, moment, tuple(warnings)
    )


def _evened_out(snapshots: np.ndarray, group: int) -> np.ndarray:
    """Mixes each `group` of snapshots, in place, in a way that keeps their covariance.

    Otherwise a tone lies in a few loud bins, where what the sensors' errors leave of it would
    pass for impulses.
    """
    from scipy import fft

    for row in snapshots:
        whole, rest = np.split(row, [len(row) // group * group])
        for part in filter(np.size, (whole.reshape(-1, group), rest)):
            size = part.shape[-1]
            chirp = np.exp(1j * np.pi * np.arange(size) ** 2 / size).astype(row.dtype)
            part[:] = fft.ifft(part * chirp, norm="ortho")
    return snapshots


def checked_sensors(recording: Recording, positions: Any) -> SensorArray:
    """The positions, if there is one for each channel."""
    sensors = SensorArray(positions)
    if len(sensors) != recording.num_channels:
        raise InputError(
            f"There are {len(sensors)} positions, but {recording.num_channels} channels. Samples "
            "have shape (channels, samples)."
        )
    return sensors


def checked_band(recording: Recording, band: tuple[float, float]) -> tuple[float, float]:
    """The band's edges as frequencies of the samples, if one estimate can hold its snapshots."""
    low, high = recording.baseband(band)
    recording.require_a_spectrum()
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
    return min(fitting, _MAX_FRAME_ELEMENTS / recording.num_channels)


def bins_of(recording: Recording, size: int, low: float, high: float) -> np.ndarray:
    """The bins, in frames of `size` samples, that cover these frequencies of the samples."""
    low, high = np.array([low, high]) * size / recording.sample_rate
    count = max(round(high - low), _FEWEST_BINS)
    bins = round((low + high - count + 1) / 2) + np.arange(count)
    # Real samples have no phase at 0 Hz or at the Nyquist frequency.
    lowest = 1 - size // 2 if recording.is_complex else 1
    return bins[(bins >= lowest) & (bins < size // 2)]


def transform(recording: Recording, size: int, bins: np.ndarray, keep_dc: bool) -> Iterator[Frames]:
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
        yield Frames(scale * windowed, scale * detuned, kept, dc_power)


def _require_finite(recording: Recording, samples: np.ndarray, first: int) -> None:
    if not np.isfinite(samples).all():
        sample, row = np.argwhere(~np.isfinite(samples.T))[0]
        raise InputError(
            f"Channel {recording.channels[row]} holds NaN or infinity, "
            f"{(first + sample) / recording.sample_rate:g} s after the start. Leave it out with "
            "--channels, or choose another stretch with --start and --duration."
        )


def _require_narrow(width: float, crossing_seconds: float) -> None:
    """Past this, the two edges of the band put a source at endfire in different beams."""
    if width * crossing_seconds > 1:
        raise InputError(
            f"The band is too wide for this array: its power is spread over {width:.3g} Hz, and "
            f"one wavelength can describe at most {1 / crossing_seconds:.3g} Hz, the speed over "
            "the aperture. Narrow the band, and check that the positions are in metres."
        )


def shared_shift(covariance: np.ndarray, moment: np.ndarray) -> np.ndarray:
    """Between two channels, moment over covariance is the shift of what both hear."""
    levels = covariance.diagonal(axis1=-2, axis2=-1).real
    scales = 1 / np.where(levels > 0, levels, np.inf)
    weights = covariance.conj() * scales[..., None] * scales[..., None, :]
    weights *= 1 - np.eye(levels.shape[-1])
    shared, moved = ((weights * x).real.sum(axis=(-2, -1)) for x in (covariance, moment))
    return moved / np.where(shared > 0, shared, np.inf)
