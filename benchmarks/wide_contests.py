"""Wide-band contests: one broadband source at 5 dB, on microphones and on seismometers."""

from functools import partial

import numpy as np

import jaxdoa
from benchmarks import peers
from benchmarks.contests import Contest, estimating
from benchmarks.tasks import Settings

_AMPLITUDE = 10 ** (5 / 20)
_LENGTH = 256
_AUDIO_TRIALS, _WINDOWS = 64, 128

_SOUND, _AUDIO_RATE, _AUDIO_BINS, _FRAMES = 343.0, 16000, np.arange(4, 60), 100

_SLOWEST_WAVE, _TRUE_WAVE, _SEISMIC_RATE, _SEISMIC_BINS = 3000.0, 6000.0, 20, np.arange(6, 27)
_SLOWNESS_STEPS = 20


def microphones(method: str, settings: Settings) -> Contest:
    """A ring of 8, with 56 bins of 100 frames."""
    array, hertz = jaxdoa.SensorArray.ring(8, 0.1), _AUDIO_BINS * _AUDIO_RATE / _LENGTH
    data, truth = _draw(array, hertz / _SOUND, _FRAMES, _AUDIO_TRIALS, settings.seed)
    estimate = partial(jaxdoa.estimate_wideband, array=array, frequencies=hertz, speed=_SOUND)
    theirs = ["SRP"] if method in ("cbf", "srp-phat") else ["NormMUSIC", "MUSIC"]
    rivals = {f"pyroomacoustics {x}, steering kept": partial(_room, x, array) for x in theirs}
    return estimating(method, data, truth, partial(estimate, method=method, num_sources=1), rivals)


def seismometers(settings: Settings) -> Contest:
    """Direction and apparent speed in each window of 18 sensors' samples, transform included."""
    places = np.random.default_rng(0).uniform(-4000, 4000, (18, 2))
    array, hertz = jaxdoa.SensorArray(places), np.fft.rfftfreq(_LENGTH, 1 / _SEISMIC_RATE)
    spectra, truth = _draw(array, hertz / _TRUE_WAVE, 1, _WINDOWS, settings.seed)
    windows = np.fft.irfft(spectra[..., 0].swapaxes(1, 2))

    def estimate(samples: np.ndarray) -> jaxdoa.Estimate:
        bins = np.fft.rfft(samples)[..., _SEISMIC_BINS].swapaxes(1, 2)[..., None]
        band = hertz[_SEISMIC_BINS]
        return jaxdoa.estimate_wideband(bins, array, band, _SLOWEST_WAVE, "cbf", 1, slowness=True)

    rivals = {"obspy array_processing": partial(_obspy, places)}
    shape = len(_SEISMIC_BINS), len(array), 1
    return estimating("cbf", np.ascontiguousarray(windows), truth, estimate, rivals, shape)


def _draw(
    array: jaxdoa.SensorArray, waves_a_metre: np.ndarray, frames: int, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Snapshots of shape (trials, bins, sensors, frames), and each trial's azimuth."""
    random = np.random.default_rng(seed)
    truth = random.uniform(10, 350, (count, 1))
    leads = np.hstack([np.cos(np.deg2rad(truth)), np.sin(np.deg2rad(truth))]) @ array.positions.T
    response = np.exp(2j * np.pi * waves_a_metre[:, None] * leads[:, None])
    shape = (count, len(waves_a_metre), 1 + len(array), 2 * frames)
    normal = random.standard_normal(shape, np.float32).view(np.complex64)
    heard = _AMPLITUDE * response[..., None].astype(np.complex64) * normal[:, :, :1]
    return heard + normal[:, :, 1:], truth


def _room(method: str, array: jaxdoa.SensorArray) -> peers.Peer:
    """It takes all the bins of a transform, so a shorter one with the same spacing suits it."""
    half = _AUDIO_BINS[-1] + 1
    rate, search = 2 * half * _AUDIO_RATE // _LENGTH, peers.Search.of(array, 1)
    locate = peers.room_finder(method, search, rate, 2 * half, _SOUND, keep_steering=True)
    spectra = np.zeros((len(array), half + 1, _FRAMES), complex)

    def solve(trial: np.ndarray) -> np.ndarray:
        spectra[:, _AUDIO_BINS[0] : half] = trial.swapaxes(0, 1)
        return locate(spectra, _AUDIO_BINS)

    return peers.each(solve)


def _obspy(places: np.ndarray) -> peers.Peer:
    """It works in kilometres, gives compass bearings, and takes all the windows in one call."""
    from obspy import Stream, Trace
    from obspy.signal.array_analysis import array_processing

    limit = 1000 / _SLOWEST_WAVE
    grid = (-limit, limit, -limit, limit, limit / _SLOWNESS_STEPS)
    band = _SEISMIC_BINS[[0, -1]] * _SEISMIC_RATE / _LENGTH
    headers = [
        {"sampling_rate": _SEISMIC_RATE, "coordinates": {"x": x, "y": y, "elevation": 0}}
        for x, y in places / 1000
    ]

    def locate(windows: np.ndarray) -> np.ndarray:
        # It leaves out a window that ends on the last sample.
        channels = np.pad(np.hstack(list(windows)), [(0, 0), (0, 2)])
        stream = Stream(list(map(Trace, channels, headers)))
        span = stream[0].stats.starttime, stream[0].stats.endtime
        given = _LENGTH / _SEISMIC_RATE, 1, *grid, -np.inf, -np.inf, *band, *span
        found = array_processing(stream, *given, prewhiten=0, coordsys="xy", timestamp="julsec")
        return (90 - found[:, 3:4]) % 360

    return locate
