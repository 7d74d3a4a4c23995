"""Simulated data, and Monte Carlo studies of estimators against their bounds."""

from importlib import import_module
from typing import Any

from jaxdoa.simulation.draw import Simulated, simulate
from jaxdoa.simulation.recorded import RecordedNoise

# These need pydantic or xarray, so each module is loaded when one of its names is first used.
_MODULE_OF = {
    "Scenario": "scenario",
    "load_scenario": "scenario",
    "register_array": "parts",
    "shipped_scenarios": "scenario",
    "draw_trials": "trials",
    "run_study": "study",
    "study_bounds": "bounds",
    "load_study": "results",
    "save_csv": "results",
    "save_study": "results",
    "scenario_of": "results",
}

__all__ = ["RecordedNoise", "Simulated", "simulate"]
__all__ += list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
