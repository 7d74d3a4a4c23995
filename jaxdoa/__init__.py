"""Direction finding with real sensor arrays: wrong gains and phases, unequal noise, impulses."""

from jaxdoa.bounds import Bound, crb
from jaxdoa.core.angles import compass_bearing, from_broadside
from jaxdoa.core.errors import InputError
from jaxdoa.core.execution.devices import on_device
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.result import Doubt, Estimate, Fault, History, Status
from jaxdoa.core.version import __version__ as __version__
from jaxdoa.estimators.api import estimate, estimate_from_covariance
from jaxdoa.estimators.contract import Fit, Method, Trial
from jaxdoa.estimators.counting import count_sources
from jaxdoa.estimators.diagnosis import Diagnosis, diagnose
from jaxdoa.estimators.table import METHODS, register_method
from jaxdoa.estimators.wideband import estimate_wideband

__all__ = [
    "METHODS",
    "Bound",
    "Diagnosis",
    "Doubt",
    "Estimate",
    "Fault",
    "Fit",
    "History",
    "InputError",
    "Method",
    "SensorArray",
    "Status",
    "Trial",
    "compass_bearing",
    "count_sources",
    "crb",
    "diagnose",
    "estimate",
    "estimate_from_covariance",
    "estimate_wideband",
    "from_broadside",
    "on_device",
    "register_method",
]
