import numpy as np
import pytest

from jaxdoa.recordings import Calibration
from jaxdoa.recordings.cables import correlations, with_cables

CARRIER, CABLE = 433e6, 0.1 / 0.66 / 299792458
HERTZ = CARRIER + np.linspace(-8e5, 8e5, 32)


def decided(noise):
    """Channel 3 has 10 cm more cable, and channel 6 a constant phase. The fit saw two phases."""
    response = np.ones((32, 8), complex)
    response[:, 3], response[:, 6] = np.exp(-2j * np.pi * HERTZ * CABLE), np.exp(1j)
    normal = np.random.default_rng(0).normal(size=(32, 9, 2000, 2)) @ [1, 1j]
    steering = np.exp(1j * np.pi * np.outer(HERTZ / CARRIER, np.arange(8)) / 2)[..., None]
    snapshots = response[..., None] * steering * normal[:, 8:] + noise * normal[:, :8]
    band = HERTZ[0], HERTZ[-1]
    fitted = Calibration(response.mean(0), np.zeros(8), CARRIER, band, np.arange(8), range(8))
    sums = correlations(snapshots, steering, fitted.response(HERTZ))
    return np.angle(with_cables(fitted, sums, HERTZ).response(2 * CARRIER)[0, [3, 6]], deg=True)


def test_a_cable_is_told_from_a_phase_only_if_the_data_can_tell():
    assert decided(noise=0.03) == pytest.approx([-157.6, 57.3], abs=0.2)
    assert decided(noise=1) == pytest.approx([-78.8, 57.3], abs=0.2)
