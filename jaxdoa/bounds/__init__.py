"""Cramér-Rao bounds from automatic differentiation, and arrays designed to lower them."""

from jaxdoa.bounds.api import crb
from jaxdoa.bounds.custom import ModelBound, density_crb, gaussian_crb
from jaxdoa.bounds.result import Bound, Missing

__all__ = ["Bound", "Missing", "ModelBound", "crb", "density_crb", "gaussian_crb"]
