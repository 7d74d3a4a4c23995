"""Simulated data, and Monte Carlo studies of estimators against their bounds."""

from jaxdoa.simulation.draw import Simulated, simulate

__all__ = ["Simulated", "simulate"]
