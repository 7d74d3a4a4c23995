"""Turns samples into snapshots at each frequency of a wide band."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from jaxdoa.core.errors import InputError
from jaxdoa.estimators.wideband.inputs import most_bins
from jaxdoa.recordings.impulses import Blanker, is_a_source, is_one_event
from jaxdoa.recordings.recording import Recording, checked_positive
from jaxdoa.recordings.spectra import (
    BINS_WANTED,
    bins_of,
    checked_band,
    checked_sensors,
    crossing_time,
    longest_frame,
    longest_transform,
    shared_shift,
    transform,
)

# A frame this many times as long as a wave takes to cross the array loses 3% of its coherence.
_CROSSINGS_IN_A_FRAME = 16
# Two snapshots in each bin.
_FEWEST_FRAMES = 4
_AMPLE_BINS = 128
# Over all the bins. With as many, a fit stays under 1.5 GB.
_COVARIANCE_ELEMENTS = 2**22
_CACHED_ELEMENTS = 2**15


class Wideband(NamedTuple):
    """Snapshots whose mean power, summed over the bins, is the samples' mean square in the band."""

    snapshots: Complex[np.ndarray, "bins n l"]
    frequencies: Float[np.ndarray, " bins"]
    """In Hz, with the carrier included."""
    centroids: Float[np.ndarray, " bins"]
    """In Hz: the mean frequency of the power that the channels share in each bin."""
    rejected: float
    """The share of the samples that were taken out as impulses."""
    band: tuple[float, float]
    """The edges of the bins used, in Hz."""
    warnings: tuple[str, ...]

    @property
    def bin_width(self) -> float:
        """In Hz."""
        return (self.band[1] - self.band[0]) / len(self.frequencies)


def wideband(
    recording: Recording,
    band: tuple[float, float],
    *,
    positions: Any = None,
    speed: float | None = None,
    suppress_impulses: bool = False,
    keep_one_event: bool = False,
    keep_dc: bool = False,
) -> Wideband:
    """Nearly independent snapshots, in bins that depend on the recording's length but not its data.

    Args:
        recording: From `open_recording` or `Recording.from_samples`.
        band: The lowest and highest frequency in Hz. For complex samples, the carrier is included.
        positions: One row a channel, in metres. With `speed`, they make the bins narrow enough for
            the array.
        speed: Of the waves, in metres a second.
        suppress_impulses: Take out short impulses, unless they keep coming from one direction.
        keep_one_event: Keep a single impulse too, such as a shot, if most channels hear it.
        keep_dc: Keep the samples' mean, for a source at exactly the carrier.
    """
    low, high = checked_band(recording, band)
    # As many bins as snapshots in each: narrow bins separate sources that differ in spectrum.
    balanced = np.sqrt((high - low) * recording.duration)
    seconds = np.clip(balanced, BINS_WANTED, _AMPLE_BINS) / (high - low)
    aperture = crossing = 0.0
    if positions is not None:
        speed = checked_positive(speed, "The speed")
        crossing = crossing_time(checked_sensors(recording, positions), band, speed)
        aperture = crossing * speed
    most = most_bins(recording.num_channels, _COVARIANCE_ELEMENTS)
    longest = min(most / (high - low), longest_transform(recording) / recording.sample_rate)
    if crossing > longest:
        raise InputError(
            f"A wave takes {crossing:.3g} s to cross this aperture of {aperture:.4g} m, and in a "
            f"band {high - low:.4g} Hz wide a transform can last only {longest:.3g} s. Narrow the "
            "band, and check the speed and that the positions are in metres."
        )
    size = _frame_size(recording, max(seconds, _CROSSINGS_IN_A_FRAME * crossing), longest)
    bins, step = bins_of(recording, size, low, high), recording.sample_rate / size
    warnings = recording.warnings
    if crossing * step > 1:
        warnings += (
            f"A wave takes {crossing:.3g} s to cross this aperture of {aperture:.4g} m, and "
            f"{recording.duration:.3g} s of samples are too few to hear it at both ends. Only "
            "sources near broadside can be found: use a longer stretch or --frame.",
        )
    frequencies = (recording.carrier or 0) + step * bins

    blanker = Blanker(recording)
    spectra = _snapshots(blanker.recording if suppress_impulses else recording, size, bins, keep_dc)
    if rejected := blanker.share:
        whole = _snapshots(recording, size, bins, keep_dc)
        impulses = whole[0] - spectra[0]
        if is_a_source(impulses) or (keep_one_event and is_one_event(impulses)):
            spectra, rejected = whole, 0.0
    edges = float(frequencies[0] - step / 2), float(frequencies[-1] + step / 2)
    centroids = _centroids(spectra[0], spectra[1], frequencies)
    return Wideband(spectra[0], frequencies, centroids, rejected, edges, warnings)


def _frame_size(recording: Recording, seconds: float, longest_seconds: float) -> int:
    """The next size that is 4, 5, 6 or 7 times a power of two, which the FFT is quick for."""
    longest = min(longest_frame(recording, _FEWEST_FRAMES), longest_seconds * recording.sample_rate)
    sizes = np.outer(2 ** np.arange(1, 24), [4, 5, 6, 7]).ravel()
    sizes = sizes[sizes <= max(longest, sizes[0])]
    return int(sizes[np.searchsorted(sizes[:-1], seconds * recording.sample_rate)])


def _snapshots(
    recording: Recording, size: int, bins: np.ndarray, keep_dc: bool
) -> Complex[np.ndarray, "2 bins n l"]:
    """The snapshots, and their detuned twins: see `Spectra`."""
    blocks = transform(recording, size, bins, keep_dc)
    spectra = np.concatenate([np.array(x[:2], np.complex64) for x in blocks], axis=2)
    # Each bin keeps every other frame, as `Spectra.kept` does, and all must keep as many.
    frames = 2 * np.arange(spectra.shape[2] // 2) + bins[:, None] % 2
    kept = spectra[:, :, frames, np.arange(len(bins))[:, None]]
    return np.ascontiguousarray(kept.swapaxes(1, 2)) * len(bins) ** -0.5


def _centroids(snapshots: np.ndarray, detuned: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    offsets = (frequencies - frequencies.mean()).astype(np.float32)[:, None, None]
    # Scaled, so that the products stay within single precision.
    scales = 1 / np.abs(snapshots).max(axis=(1, 2), keepdims=True).clip(1e-30)
    plain, twins = snapshots * scales, (detuned - offsets * snapshots) * scales

    def shift(plain: np.ndarray, twins: np.ndarray) -> np.ndarray:
        adjoint = plain.conj().swapaxes(1, 2)
        return shared_shift(plain @ adjoint, twins @ adjoint)

    blocks = min(len(plain), 1 + len(plain) * plain.shape[1] ** 2 // _CACHED_ELEMENTS)
    shifts = np.concatenate(list(map(shift, *(np.array_split(x, blocks) for x in (plain, twins)))))
    return np.maximum(frequencies + shifts, frequencies / 2)
