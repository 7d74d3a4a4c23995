"""The benchmark's command line. It confines the process to one core before NumPy or JAX load."""

import argparse
import json
import os
import platform
from importlib import import_module, metadata
from pathlib import Path

SUITES = ("speed", "processes", "accuracy", "sea_trial")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; by default all")
    parser.add_argument("--only", default="", help="run just the rows whose name holds this text")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, help="also write the rows here")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}: choose from {', '.join(SUITES)}")

    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    import jax

    from benchmarks.tables import show
    from jaxdoa.core.files import replacing

    versions = {name: metadata.version(name) for name in ("jaxdoa", "jax", "numpy")}
    machine = {"device": jax.devices()[0].device_kind, "platform": platform.platform(), **versions}
    print(", ".join(f"{key} {value}" for key, value in machine.items()))
    results: dict[str, object] = {"machine": machine}
    for suite in arguments.suites or SUITES:
        results[suite] = show(
            import_module(f"benchmarks.{suite}").run(arguments.only, arguments.seed)
        )
    if arguments.json:
        with replacing(arguments.json) as path:
            path.write_text(json.dumps(results, indent=1))


main()
