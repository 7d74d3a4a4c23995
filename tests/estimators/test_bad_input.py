"""Each kind of bad input gets an `InputError` that names its cause."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from delayed_waves import LINE, WAVELENGTH, snapshots

import jaxdoa
from jaxdoa import InputError, SensorArray, estimate

DATA = snapshots(0, [60.0, 110.0], trials=(11,))
GOOD = {"snapshots": DATA, "array": SensorArray(LINE, WAVELENGTH), "num_sources": 2}
COVARIANCE = DATA[0] @ DATA[0].conj().T


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"snapshots": DATA.real}, "must be complex.*narrowband"),
        ({"snapshots": None}, "must be complex"),
        ({"snapshots": DATA[0].T}, "sensors on the last axis"),
        ({"snapshots": DATA[0, :, 0]}, "single snapshot"),
        ({"snapshots": DATA[:, :7]}, "8 positions.*7 channels"),
        ({"snapshots": DATA[..., :0]}, "empty"),
        ({"snapshots": DATA[:0]}, "empty"),
        ({"snapshots": [[1j, 2j], [3j]]}, "rectangular"),
        ({"snapshots": COVARIANCE}, "covariance"),
        ({"snapshots": jnp.asarray(COVARIANCE[None] * 1e-20)}, "covariance"),
        ({"array": LINE}, "SensorArray"),
        ({"array": SensorArray(LINE**1.5, 1e-4)}, "same unit"),
        ({"array": SensorArray(LINE**2), "method": "esprit"}, "esprit needs evenly spaced"),
        *(({"num_sources": bad}, "num_sources") for bad in (0, -1, 2.0, True, "2")),
        ({"num_sources": 8, "method": "music"}, "at most 7"),
        ({"method": "MUSIC"}, "Did you mean 'music'"),
        ({"method": len}, "Unknown method"),
        ({"trusetd": [0]}, "Did you mean 'trusted'"),
        ({"trusted": [0], "method": "music"}, "keyword for music"),
        ({"trusted": [0], "method": "robust"}, "calibrate=True"),
        *(({"trusted": bad}, "from 0 to 7") for bad in ([8], [-1], [0.0], [True], "0")),
        *(({"tolerance": bad}, "tolerance") for bad in (-1, np.nan, np.inf, "0.1")),
        *(({"max_steps": bad}, "max_steps") for bad in (0, 2.5, None)),
        ({"waveforms": "yes"}, "True or False"),
        ({"weigh_by": "samples", "method": "robust"}, "Did you mean 'sample'"),
        *(({"grid": bad}, "grid") for bad in (1, 0.5, [30, 20, 10], [0, 90, 181], [0, np.nan, 9])),
        ({"snapshots": DATA.real.astype(complex)}, "must be complex"),
        ({"snapshots": np.ma.masked_greater(DATA, 0)}, "masked"),
        ({"array": SensorArray(LINE, 1e4)}, "too short"),
        ({"elevation": True}, "one angle"),
        *(({"sector": bad}, "sector") for bad in ((90, 30), (10, 10), (0, 200), 30)),
        ({"dtype": "float32"}, "dtype"),
        ({"weigh_by": 1.0, "method": "robust"}, "weigh_by"),
        ({"weigh_by": {}, "method": "robust"}, "weigh_by"),
        ({"tolerance": jnp.ones(3)}, "tolerance"),
        ({"max_steps": 10**12}, "max_steps"),
        ({"grid": [[1, 2], [3]]}, "grid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        estimate(**{**GOOD, **changes})


def test_complex128_inside_jit_needs_64_bit_mode():
    with pytest.raises(InputError, match="enable_x64"):
        jax.jit(lambda y: estimate(**{**GOOD, "snapshots": y}, dtype="complex128"))(DATA)


def test_traced_positions_are_refused():
    with pytest.raises(InputError, match="fixed positions"):
        jax.jit(lambda x: estimate(**{**GOOD, "array": SensorArray(x)}))(LINE)


def test_the_advice_for_a_covariance_can_be_followed():
    with pytest.raises(InputError, match=r"jaxdoa\.\w+") as refusal:
        estimate(**{**GOOD, "snapshots": COVARIANCE})
    advised = getattr(jaxdoa, re.search(r"jaxdoa\.(\w+)", str(refusal.value))[1])
    found = advised(COVARIANCE, GOOD["array"], DATA.shape[-1], "cbf", 1)
    np.testing.assert_allclose(
        found.angles, estimate(DATA[0], GOOD["array"], "cbf", 1).angles, atol=0.01
    )


def test_big_endian_snapshots_give_the_same_angles():
    expected = estimate(**GOOD, method="selfcal").angles
    found = estimate(**{**GOOD, "snapshots": DATA.astype(">c8")}, method="selfcal")
    np.testing.assert_array_equal(found.angles, expected)


def test_channels_may_come_as_a_jax_array():
    assert GOOD["array"].channels(jnp.array([7, 0]), "trusted") == (0, 7)
