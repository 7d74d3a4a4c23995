"""The local processes that draw the papers' figures."""

from jaxdoa.core.workers import default_workers, map_in_workers

__all__ = ["default_workers", "map_in_workers"]
