"""`auto`: the two papers' models in one, with only as much of each as the data ask for."""

from jaxdoa.estimators.auto.solver import auto

__all__ = ["auto"]
