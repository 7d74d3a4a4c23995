"""Times a program in a new process, from start to exit, and reads its peak memory.

A child's peak starts at its parent's, so the program's parent is this module, run on its own.
"""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import peak_megabytes

ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
"""For the races. Whole programs get every core."""


class Timed(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def run_python(arguments: Sequence[str], folder: Path, cores: Sequence[int]) -> Timed:
    """Run Python in `folder`, which also holds the only compiled code that it can find."""
    environment = {key: value for key, value in os.environ.items() if key not in ONE_THREAD}
    environment["JAX_COMPILATION_CACHE_DIR"] = str(folder / "cache")
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.stopwatch", json.dumps(list(cores)), *arguments],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise RuntimeError(f"The program ended with {done.returncode}. {last_line}")
    return Timed(*json.loads(done.stdout))


def _main(cores: str, *arguments: str) -> int:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, json.loads(cores))
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, text=True)
    took = time.perf_counter() - began
    print(json.dumps(Timed(took, peak_megabytes(resource.RUSAGE_CHILDREN), done.stdout)))
    return done.returncode


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
