"""Turns samples into snapshots of one narrow band, and finds the frequency that they refer to."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex

from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import SensorArray
from jaxdoa.recordings.recording import Recording, checked_positive
from jaxdoa.recordings.spectra import (
    BINS_WANTED,
    bins_of,
    checked_band,
    checked_sensors,
    crossing_time,
    longest_frame,
    shared_shift,
    transform,
)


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
    _require_narrow(width, crossing_time(sensors, band, speed))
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
    array = sensors.at_frequency(frequency, speed)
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


def _require_narrow(width: float, crossing_seconds: float) -> None:
    """Past this, the two edges of the band put a source at endfire in different beams."""
    if width * crossing_seconds > 1:
        raise InputError(
            f"The band is too wide for this array: its power is spread over {width:.3g} Hz, and "
            f"one wavelength can describe at most {1 / crossing_seconds:.3g} Hz, the speed over "
            "the aperture. Narrow the band, and check that the positions are in metres."
        )
