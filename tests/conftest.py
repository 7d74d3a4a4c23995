"""Settings for every test. They go in the environment, so workers and subprocesses share them."""

import atexit
import os
import shutil
import tempfile
from importlib.metadata import version

# JAX 0.10 can deadlock on two cores when every thread of its pool waits on a batched LAPACK call.
os.environ.setdefault("PJRT_NPROC", "8")
# Tests compile for far longer than they run.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
# The older code generator, which JAX 0.11 has dropped, compiles in half the time.
if version("jaxlib").startswith("0.10."):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")

# Each run has a cache of its own, never the user's. Workers inherit it from the first process.
if "PYTEST_XDIST_WORKER" not in os.environ:
    cache = tempfile.mkdtemp(prefix="jaxdoa-tests-")
    atexit.register(shutil.rmtree, cache, ignore_errors=True)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
