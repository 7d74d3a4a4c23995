"""The standard methods, which take the sensors as calibrated and the noise as white."""

from jaxdoa.estimators.contract import Method
from jaxdoa.estimators.standard.cbf import cbf
from jaxdoa.estimators.standard.music import music

METHODS: dict[str, Method] = {
    "cbf": Method(cbf),
    "music": Method(music, spectrum_is_power=False),
}
