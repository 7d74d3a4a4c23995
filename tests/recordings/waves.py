"""Plane waves built from time delays, so that no error in a steering vector can cancel."""

import os
from pathlib import Path

import numpy as np
import pytest

RATE, SPEED, LENGTH = 6000, 1500, 12288
LINE = np.arange(8.0)
BAND = (730, 770)


def arrivals(angle, positions=LINE):
    """Seconds by which each sensor hears the wave before the origin does."""
    return positions[:, None] * np.cos(np.deg2rad(angle)) / SPEED


def tone(angle, frequency, positions=LINE):
    """1 V rms."""
    times = np.arange(LENGTH) / RATE + arrivals(angle, positions)
    return np.sqrt(2) * np.cos(2 * np.pi * frequency * times + 0.3)


def hiss(angle, low, high, seed=0):
    """Gaussian, of variance 1, and flat between two frequencies."""
    frequencies = np.fft.rfftfreq(LENGTH, 1 / RATE)
    spectrum = np.fft.rfft(np.random.default_rng(seed).normal(size=LENGTH))
    spectrum *= (frequencies >= low) & (frequencies <= high)
    heard = np.fft.irfft(spectrum * np.exp(2j * np.pi * frequencies * arrivals(angle)))
    return heard / heard.std()


def noise(std, seed=1, channels=8):
    return std * np.random.default_rng(seed).normal(size=(channels, LENGTH))


def real_data(name):
    if "JAXDOA_DATA" not in os.environ:
        pytest.skip("JAXDOA_DATA does not name the folder of real recordings")
    return Path(os.environ["JAXDOA_DATA"], name).resolve()
