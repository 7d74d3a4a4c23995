"""Directions that many frequency bins share."""

from jaxdoa.estimators.wideband.api import METHODS, estimate_wideband

__all__ = ["METHODS", "estimate_wideband"]
