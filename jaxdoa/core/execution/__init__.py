"""How work is run: batching, devices, compiling, caches and clusters.

A solver needs only these hints from it. None changes a result.
"""

from jaxdoa.core.execution.lanes import alone, at, stored
from jaxdoa.core.execution.lanes import vmap_last as vmap_inner

__all__ = ["alone", "at", "stored", "vmap_inner"]
