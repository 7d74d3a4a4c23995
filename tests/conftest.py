"""Settings for every test. They go in the environment, so workers and subprocesses share them."""

import atexit
import gc
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis.internal.conjecture import providers

# Otherwise even seeded examples depend on the constants in whichever of our modules are loaded.
providers.is_local_module_file = lambda _: False

# JAX 0.10 can deadlock on two cores when every thread of its pool waits on a batched LAPACK call.
os.environ.setdefault("PJRT_NPROC", "8")
# Tests compile for far longer than they run.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
# The older code generator compiles in half the time.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters"
    " --xla_cpu_parallel_codegen_split_count=1",
)
gc.set_threshold(100_000, 50, 1000)

# Each run has a cache of its own, never the user's. Workers inherit it from the first process.
if "PYTEST_XDIST_WORKER" not in os.environ:
    cache = tempfile.mkdtemp(prefix="jaxdoa-tests-")
    atexit.register(shutil.rmtree, cache, ignore_errors=True)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"

# What leans most on JAX's own workings, and one pass through each interface.
ON_THE_NEWEST_JAX = (
    "tests/core/",
    "tests/bounds/test_bound_transforms.py",
    "tests/estimators/test_long_trials.py",
    "test_a_pages_examples_run[README.md]",
    "test_a_damaged_cache_is_rebuilt_once",
    "test_two_devices_give_the_scores_of_one",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if any(part in item.nodeid for part in ON_THE_NEWEST_JAX):
            item.add_marker("newest_jax")


@pytest.fixture(autouse=True, scope="module")
def room_for_more_programs():
    """Each compiled program keeps hundreds of memory maps, and Linux allows a process 65,530."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_text().count("\n") > 40_000:
        sys.modules["jax"].clear_caches()
        gc.collect()
