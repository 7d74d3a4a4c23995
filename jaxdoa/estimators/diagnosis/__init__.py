"""Why one estimate may mislead: its twins, and a wrong description of the array."""

from jaxdoa.estimators.diagnosis.api import Diagnosis, diagnose

__all__ = ["Diagnosis", "diagnose"]
