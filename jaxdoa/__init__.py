"""Direction finding with real sensor arrays: wrong gains and phases, unequal noise, impulses."""

from jaxdoa.bounds import Bound, crb
from jaxdoa.core.angles import compass_bearing, from_broadside
from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.result import Estimate, Fault, History, Status
from jaxdoa.estimators.api import estimate, estimate_from_covariance
from jaxdoa.estimators.contract import Fit, Method, Trial
from jaxdoa.estimators.table import METHODS, register_method
from jaxdoa.estimators.wideband import estimate_wideband

__all__ = [
    "METHODS",
    "Bound",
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
    "crb",
    "estimate",
    "estimate_from_covariance",
    "estimate_wideband",
    "from_broadside",
    "register_method",
]
