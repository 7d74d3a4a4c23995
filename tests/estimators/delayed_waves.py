"""Snapshots made from time delays and a forward FFT, with no use of the package's steering."""

import numpy as np

SPEED, FREQUENCY, SAMPLE_RATE = 1500.0, 750.0, 6000.0
WAVELENGTH = SPEED / FREQUENCY
# Metres along x, half a wavelength apart.
LINE = np.arange(8.0)


def white(rng, *shape):
    """Circular Gaussian samples of variance 1."""
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2)


def heard(positions, angles):
    """The FFT bin of a unit tone from each angle. A sensor nearer the source hears it sooner."""
    times = np.arange(8) / SAMPLE_RATE
    leads = np.outer(positions, np.cos(np.deg2rad(angles))) / SPEED
    samples = np.cos(2 * np.pi * FREQUENCY * (times + leads[..., None]))
    return np.fft.fft(samples)[..., 1] / 4


def draw(seed, angles, *, positions=LINE, length=50, trials=(), snr=20.0, powers=1.0):
    """The signal at the sensors, the noise, and the sources' waveforms."""
    rng = np.random.default_rng(seed)
    waveforms = np.sqrt(powers * np.ones(len(angles)))[:, None] * white(
        rng, *trials, len(angles), length
    )
    noise = 10 ** (-snr / 20) * white(rng, *trials, len(positions), length)
    return heard(positions, angles) @ waveforms, noise, waveforms


def snapshots(seed, angles, *, gains=1.0, **options):
    """Signal and noise, both through the `gains`."""
    signal, noise, _ = draw(seed, angles, **options)
    return (np.asarray(gains)[..., None] * (signal + noise)).astype(np.complex64)


def errors(found, angles):
    """Degrees from the truth, with both in rising order."""
    return np.sort(found.angles, axis=-1) - np.sort(angles)
