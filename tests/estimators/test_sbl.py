"""`sbl` on calibrated lines, with up to more sources than sensors."""

import numpy as np
import pytest
from delayed_waves import LINE, WAVELENGTH, errors, snapshots

from jaxdoa import InputError, SensorArray, Status, estimate

NESTED = np.array([0.0, 1, 2, 3, 7, 11])
COPRIME = np.array([0.0, 2, 3, 4, 6, 9])


def sbl(angles, positions=LINE, **scene):
    data = snapshots(3, angles, positions=positions, trials=(11,), **scene)
    return estimate(data, SensorArray(positions, WAVELENGTH), "sbl", len(angles))


SEVEN = np.linspace(40, 140, 7)


@pytest.mark.parametrize("positions", [NESTED, COPRIME], ids=["nested", "coprime"])
def test_more_sources_than_sensors(positions):
    assert np.abs(errors(sbl(SEVEN, positions, length=500), SEVEN)).max() < 1.5


@pytest.mark.parametrize(
    "positions",
    [
        NESTED,
        pytest.param(COPRIME, marks=pytest.mark.xfail(strict=True, reason="They are 12% low.")),
    ],
    ids=["nested", "coprime"],
)
def test_powers_of_more_sources_than_sensors(positions):
    assert sbl(SEVEN, positions, length=500).powers.mean() == pytest.approx(1, rel=0.1)


def test_one_source_for_each_spacing_and_no_more():
    with pytest.raises(InputError, match="at most 11"):
        sbl(np.linspace(30, 150, 12), NESTED)


@pytest.mark.parametrize(
    ("angles", "scene", "limit"),
    [
        ([60, 110], {"snr": 300}, 0.003),
        ([60, 110], {"snr": 45, "powers": np.array([1, 1e-3])}, 0.2),
        ([85, 90], {}, 0.4),
        ([70, 180], {"positions": LINE / 2}, 4),
    ],
    ids=["noise-free", "30 dB apart", "within a beam", "endfire at quarter-wave spacing"],
)
def test_two_sources(angles, scene, limit):
    found = sbl(angles, **scene)
    assert np.abs(errors(found, angles)).max() < limit
    assert (found.status == Status.OK).all()
    assert (found.gains == 1).all()
