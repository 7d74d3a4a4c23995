"""Settings for every test."""

import os

# JAX 0.10 can deadlock on two cores when every thread of its pool waits on a batched LAPACK call.
os.environ.setdefault("PJRT_NPROC", "8")
