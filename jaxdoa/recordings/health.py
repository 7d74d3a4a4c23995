"""Measures each channel of a recording in one pass, and says what is wrong with it."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxdoa.recordings.clipping import Extremes
from jaxdoa.recordings.polarity import neighbour_pairs, polarities
from jaxdoa.recordings.recording import BLOCK_ELEMENTS, Recording

_DEAD_POWER_RATIO = 0.01
_NOISY_POWER_RATIO = 10.0
# That of Laplace's distribution.
_IMPULSIVE_EXCESS_KURTOSIS = 3.0
_USUAL_FRAME = 1024
_LONGEST_FRAME = 2**14
_FEWEST_FRAMES = 16
_BINS_WANTED = 8
_TIME_SLICES = 240


class Health(NamedTuple):
    """One value for each channel, in the recording's units."""

    offset: Float[np.ndarray, " n"]
    """The mean. For complex samples, its size."""
    power: Float[np.ndarray, " n"]
    """The variance, or its part within the band."""
    peak: Float[np.ndarray, " n"]
    clipped_share: Float[np.ndarray, " n"]
    kurtosis: Float[np.ndarray, " n"]
    """In excess of Gaussian noise's."""
    polarity: Int[np.ndarray, " n"]
    """+1 like most, -1 inverted, 0 if the recording cannot tell."""
    not_finite: Int[np.ndarray, " n"]
    """How many samples are NaN or infinite. They count as 0 in the other figures."""
    frequencies: Float[np.ndarray, " f"]
    density: Float[np.ndarray, "n f"]
    """Power for each hertz."""
    power_in_time: Float[np.ndarray, "n t"]
    """`power` in equal slices of the recording."""

    @property
    def flags(self) -> list[list[str]]:
        """For each channel, its faults in words."""
        live = self.power[self.power > 0]
        typical = np.median(live) if live.size else 0
        dead = self.power <= _DEAD_POWER_RATIO * typical
        faults = {
            "dead": dead,
            "clipped": ~dead & (self.clipped_share > 0),
            "inverted": ~dead & (self.polarity < 0),
            "noisy": self.power > _NOISY_POWER_RATIO * typical,
            "impulsive": ~dead & (self.kurtosis > _IMPULSIVE_EXCESS_KURTOSIS),
            "not finite": self.not_finite > 0,
        }
        return [[word for word, holds in faults.items() if holds[n]] for n in range(len(dead))]

    @property
    def warnings(self) -> list[str]:
        """What the flags do not say."""
        flags, said = self.flags, []
        live = np.array(["dead" not in words for words in flags])
        if len(flags) > 2 and (unknown := (live & (self.polarity == 0)).sum()):
            said.append(
                f"The polarity of {unknown} of {len(flags)} channels is unknown: they share no "
                "wide band with their neighbours. jaxdoa locate finds it from a narrow one."
            )
        if 2 * sum("impulsive" in words for words in flags) > max(live.sum(), 1):
            said.append(
                "Most channels are impulsive, so the cause is likely the scene and not the "
                "sensors. The default method rejects them, unless they come from one direction."
            )
        return said


def inspect(
    recording: Recording, positions: Any = None, band: tuple[float, float] | None = None
) -> Health:
    """The state of each channel.

    Without `positions`, neighbours in the file are taken to be neighbours in space. With `band`,
    dead and noisy channels are judged within it.
    """
    recording.require_a_spectrum()
    count, length = recording.num_channels, recording.num_samples
    low, high = recording.baseband(band) if band else (-np.inf, np.inf)
    size = _frame_size(recording, high - low)
    frequencies = _frequencies(recording, size)
    half_bin = recording.sample_rate / size / 2
    in_band = (frequencies >= low - half_bin) & (frequencies <= high + half_bin)
    pairs = neighbour_pairs(
        np.reshape(range(count) if positions is None else positions, (count, -1))
    )

    num_frames = length // size
    slices = np.arange(num_frames) * min(_TIME_SLICES, num_frames) // num_frames
    extremes, not_finite = Extremes(count), np.zeros(count, int)
    moments, guess = np.zeros((4, count, 1 + recording.is_complex)), None
    power, in_time = np.zeros((count, len(frequencies))), np.zeros((slices[-1] + 1, count))
    cross = np.zeros((len(pairs), len(frequencies)), complex)
    at_once = max(1, BLOCK_ELEMENTS // (size * count))
    for number, block in enumerate(recording.blocks(at_once * size)):
        finite = np.isfinite(block)
        not_finite += (~finite).sum(axis=1)
        block = np.where(finite, block, 0)
        extremes.add(block)
        # Moments about a first guess of the mean keep their digits under a large offset.
        block = block.astype(np.result_type(block, float))
        guess = block.mean(axis=1, keepdims=True) if guess is None else guess
        block -= guess
        moments += _moment_sums(block) / length
        frames = block[:, : block.shape[1] // size * size].reshape(count, -1, size)
        spectra = _spectra(frames)
        squares = np.abs(spectra) ** 2
        power += squares.sum(axis=1) / num_frames
        by_frame = squares[..., in_band].sum(axis=2) if band else frames.var(axis=2)
        np.add.at(in_time, slices[number * at_once :][:at_once], by_frame.T)
        for row, (n, m) in zip(cross, pairs, strict=True):
            row += (spectra[n] * spectra[m].conj()).sum(axis=0) / num_frames

    variance, kurtosis = _variance_and_kurtosis(moments)
    means = moments[0] + np.asarray(guess).view(float)
    # A receiver's phase at its carrier is arbitrary, so complex samples have no polarity.
    polarity = np.zeros(count, int)
    if len(pairs) and not recording.is_complex:
        polarity = polarities(pairs, cross, power, num_frames)
    return Health(
        offset=np.hypot(*means.T) if recording.is_complex else means[:, 0],
        power=power[:, in_band].sum(axis=1) if band else variance,
        peak=extremes.peaks,
        clipped_share=extremes.clipped_share,
        kurtosis=kurtosis,
        polarity=polarity,
        not_finite=not_finite,
        frequencies=frequencies + (recording.carrier or 0),
        density=power / (2 * half_bin),
        power_in_time=in_time.T / np.bincount(slices),
    )


def _frame_size(recording: Recording, width: float) -> int:
    wanted = np.clip(2 * _BINS_WANTED * recording.sample_rate / width, _USUAL_FRAME, _LONGEST_FRAME)
    return max(8, 2 ** int(np.log2(min(wanted, recording.num_samples / _FEWEST_FRAMES))))


def _frequencies(recording: Recording, size: int) -> np.ndarray:
    bins = np.arange(-size // 2, size // 2) if recording.is_complex else np.arange(size // 2 + 1)
    return bins * recording.sample_rate / size


def _spectra(frames: np.ndarray) -> np.ndarray:
    """Scaled so that the squares of each add up to its frame's variance."""
    size = frames.shape[2]
    window = np.hanning(size + 1)[:-1]
    frames = (
        (frames - frames.mean(axis=2, keepdims=True)) * window / np.sqrt(size * window @ window)
    )
    if np.iscomplexobj(frames):
        return np.fft.fftshift(np.fft.fft(frames), axes=2)
    return np.sqrt(2) * np.fft.rfft(frames)


def _moment_sums(block: np.ndarray) -> np.ndarray:
    """The sums of the first four powers, of the real part and of any imaginary part."""
    parts = block.view(float).reshape(*block.shape, -1)
    squares = parts * parts
    return np.array([x.sum(axis=1) for x in (parts, squares, squares * parts, squares * squares)])


def _variance_and_kurtosis(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean, second, third, fourth = moments
    variance = np.maximum(second - mean**2, 0)
    central = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4
    spread = (variance**2).sum(axis=1)
    return variance.sum(axis=1), central.sum(axis=1) / np.where(spread > 0, spread, np.nan) - 3
