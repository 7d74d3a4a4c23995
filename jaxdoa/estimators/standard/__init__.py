"""The standard methods, which take the sensors as calibrated and the noise as white."""

from jaxdoa.estimators.contract import Method
from jaxdoa.estimators.standard.cbf import cbf
from jaxdoa.estimators.standard.esprit import esprit
from jaxdoa.estimators.standard.ml import ml
from jaxdoa.estimators.standard.music import music
from jaxdoa.estimators.standard.mvdr import mvdr
from jaxdoa.estimators.standard.root_music import root_music

METHODS: dict[str, Method] = {
    "cbf": Method(cbf, is_thin=True),
    "mvdr": Method(mvdr),
    "music": Method(music, is_thin=True, spectrum_is_power=False),
    "root-music": Method(
        root_music, is_thin=True, needs_uniform_line=True, spectrum_is_power=False
    ),
    "esprit": Method(esprit, is_thin=True, needs_uniform_line=True),
    "ml": Method(ml),
}
