"""A simulated sea trial: three vessels heard by a line of imperfect hydrophones.

It imitates the first trial of "Direction-of-Arrival Estimation Based on Variational Bayesian
Inference Under Model Errors", whose data are not public. The waves are built from time delays,
and share no code with the estimators.
"""

import io
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float

from jaxdoa.core.errors import InputError, is_integer
from jaxdoa.core.files import replacing
from jaxdoa.core.outputs import claimed

SAMPLE_RATE, SPEED, BAND, FRAME = 2000, 1500.0, (60.0, 90.0), 6.0
POSITIONS = 8.0 * np.arange(20)
START_TIME = datetime(2024, 5, 1, 12, tzinfo=UTC)
ORIGIN = (1.5, -140.0)
"""The latitude and longitude of the first hydrophone."""
HEADING = 70.0
"""The compass bearing of the last hydrophone from the first."""
FILES = ("recording.wav", "geometry.csv", "gps.csv")

_LONGEST_SECONDS = 3600
# A tender near the array, the vessel with the GPS, and a ship that crosses its bearing.
_POWERS = 10 ** (np.array([8.0, 0.0, 3.0]) / 10)
_MEAN_ANGLES, _SWINGS = np.array([[32.0, 92.0, 100.0], [3.0, 6.0, -40.0]])
_SWING_SECONDS = 2400
_RANGE_METRES = 15_000
_CYCLE_SECONDS, _SOUNDING_SECONDS = 75, 55
_EMITTED_BAND = (45.0, 110.0)
# Complex samples at this rate hold all that is emitted, and are far fewer to delay.
_COARSE_RATE = 125
_IMPULSES_A_SECOND, _IMPULSE_SAMPLES = 0.3, 8
_FIX_SECONDS, _FIX_ERROR_METRES = 5, 3.0
# So near the equator the sea is flat enough, to 0.002° of bearing.
_METRES_A_DEGREE = np.array([110_575, 111_320 * np.cos(np.deg2rad(ORIGIN[0]))])


class SeaTrial(NamedTuple):
    """The recording, the GPS track of the second source, and the truth."""

    samples: Float[np.ndarray, "n t"]
    gains: Complex[np.ndarray, " n"]
    fixes: Float[np.ndarray, "fixes 3"]
    """Seconds from the start, latitude and longitude."""
    epoch: float
    """How far the vessels are into their courses at the start, in seconds."""

    def angles(self, times: Any) -> Float[np.ndarray, "t 3"]:
        """Degrees from the array's axis of the sound that arrives at these times."""
        return _angles(np.asarray(times) + self.epoch)

    def is_sounding(self, times: Any) -> Bool[np.ndarray, " t"]:
        """Whether the second source can be heard."""
        return _is_sounding(np.asarray(times))


def simulate_sea_trial(seed: int = 0, duration: float = 990.0) -> SeaTrial:
    """Gains within ±30%, phases of σ = 30°, noise variances 1 to 20, and impulses.

    The second source's power in the band, times the sensors' mean of 1 / noise there, is 1.
    """
    if not is_integer(seed) or seed < 0:
        raise InputError(f"The seed must be a whole number, 0 or more, not {seed}.")
    if not 1 <= duration <= _LONGEST_SECONDS:
        raise InputError(f"A trial lasts from 1 to {_LONGEST_SECONDS} s, not {duration:g}.")
    random, count, seconds = np.random.default_rng(seed), len(POSITIONS), round(duration)
    phases = np.sqrt(12) * np.deg2rad(30) * random.uniform(-0.5, 0.5, count)
    gains = random.uniform(0.7, 1.3, count) * np.exp(1j * phases)
    variances = 20 ** random.uniform(size=count)
    epoch = random.uniform(-550, -450)

    density = 1 / np.mean(1 / variances) / (SAMPLE_RATE / 2)
    heard = _waves(random, seconds, epoch, density * np.ptp(_EMITTED_BAND) * _POWERS)
    samples = np.empty((count, seconds * SAMPLE_RATE), np.float32)
    for n, (gain, variance) in enumerate(zip(gains, variances, strict=True)):
        spectrum = np.fft.fft(gain * heard[n], norm="forward").astype(np.complex64) / 2
        samples[n] = np.fft.irfft(spectrum, samples.shape[1], norm="forward")
        samples[n] += abs(gain) * np.sqrt(variance) * _noise(random, seconds)
    samples *= 0.9 / max(samples.max(), -samples.min())
    return SeaTrial(samples, gains, _fixes(random, seconds, epoch), epoch)


def _angles(times: np.ndarray) -> np.ndarray:
    return _MEAN_ANGLES + np.outer(np.sin(2 * np.pi * times / _SWING_SECONDS), _SWINGS)


def _is_sounding(times: np.ndarray) -> np.ndarray:
    return times % _CYCLE_SECONDS < _SOUNDING_SECONDS


def _waves(random: np.random.Generator, seconds: int, epoch: float, powers: Any) -> np.ndarray:
    """Analytic signals at the coarse rate, whose real parts have these powers."""
    times = np.arange(seconds * _COARSE_RATE) / _COARSE_RATE
    fine_times = np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
    first, last = (round(edge * seconds) for edge in _EMITTED_BAND)
    heard = np.zeros((len(POSITIONS), len(times)), complex)
    for source, cosines in enumerate(np.cos(np.deg2rad(_angles(times + epoch))).T):
        lines = np.zeros(last, np.complex64)
        lines[first:] = random.normal(size=(last - first, 2)) @ [1, 1j]
        lines *= np.sqrt(powers[source] / (last - first))
        emitted = np.fft.ifft(lines, len(fine_times), norm="forward").astype(complex)
        if source == 1:
            emitted *= _is_sounding(fine_times)
        for n, position in enumerate(POSITIONS - POSITIONS.mean()):
            heard[n] += np.interp(times + position * cosines / SPEED, fine_times, emitted)
    return heard


def _noise(random: np.random.Generator, seconds: int) -> np.ndarray:
    """White, of variance 1, with clicks that start 20 to 40 dB above it."""
    noise = random.standard_normal(seconds * SAMPLE_RATE, np.float32)
    count = random.poisson(_IMPULSES_A_SECOND * seconds)
    starts = random.integers(len(noise) - _IMPULSE_SAMPLES, size=(count, 1))
    sizes = random.choice([-1, 1], (count, 1)) * 10 ** random.uniform(1, 2, (count, 1))
    after = np.arange(_IMPULSE_SAMPLES)
    noise[starts + after] += sizes * 0.5**after
    return noise


def _fixes(random: np.random.Generator, seconds: int, epoch: float) -> np.ndarray:
    """Where the vessel was, which the array learns only when the sound arrives."""
    times = np.arange(-4 * _FIX_SECONDS, seconds + 2 * _FIX_SECONDS, _FIX_SECONDS)
    angles = _angles(times + epoch + _RANGE_METRES / SPEED)[:, 1]
    north_east = _RANGE_METRES * np.exp(1j * np.deg2rad(HEADING - angles))
    north_east += POSITIONS.mean() * np.exp(1j * np.deg2rad(HEADING))
    metres = np.column_stack([north_east.real, north_east.imag])
    metres += _FIX_ERROR_METRES * random.normal(size=metres.shape)
    return np.column_stack([times, ORIGIN + metres / _METRES_A_DEGREE])


def write_sea_trial(trial: SeaTrial, folder: str | Path, overwrite: bool = False) -> list[Path]:
    """Write `FILES` in a folder, and return their paths."""
    import soundfile

    # libsndfile does not say why a write failed.
    sound = io.BytesIO()
    soundfile.write(sound, trial.samples.T, SAMPLE_RATE, subtype="PCM_24", format="WAV")
    geometry = "x\n" + "".join(f"{x:g}\n" for x in POSITIONS)
    gps = "time,latitude,longitude\n" + "".join(
        f"{START_TIME + timedelta(seconds=time):%Y-%m-%dT%H:%M:%SZ},{north:.6f},{east:.6f}\n"
        for time, north, east in trial.fixes
    )
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths, contents = files_in(folder), (sound.getvalue(), geometry.encode(), gps.encode())
    with claimed(paths, overwrite) as places:
        for place, stored in zip(places, contents, strict=True):
            with replacing(place) as scratch:
                scratch.write_bytes(stored)
    return paths


def files_in(folder: str | Path) -> list[Path]:
    """The recording, the geometry and the GPS track."""
    return [Path(folder, name) for name in FILES]
