"""`vmap` with the batch on the last axis of every intermediate value.

`jax.vmap` moves the batch to the front, so a CPU's vector units run along the rows of each small
matrix and stand mostly idle. With the batch last, each vector lane is one trial, which is several
times faster on 10 x 10 matrices. The function is traced for one trial and replayed here. Only the
operations whose layout matters have a rule; `jax.vmap` handles every other one, so the answer is
always the same as `jax.vmap`'s.
"""

from jaxdoa.core.execution.lanes.layout import at
from jaxdoa.core.execution.lanes.replay import alone, is_enabled, is_in_lanes, vmap_last
from jaxdoa.core.execution.lanes.storing import stored

__all__ = ["alone", "at", "is_enabled", "is_in_lanes", "stored", "vmap_last"]
