"""The least work that a trial needs, by a simple model, and the time that it would take."""

from math import prod
from typing import NamedTuple

from benchmarks.tasks import Row

MATMUL, MEMORY = "float32 matrix product, GFLOP/s", "reading memory, GB/s"
WORST_SHOWN = 3


class Work(NamedTuple):
    flops: float
    bytes: float


def estimator_work(
    method: str, shape: tuple[int, ...], sources: int, points: int, steps: float
) -> Work:
    """For each bin: read the samples, form the covariance, scan the grid once, and take the steps.

    A step multiplies the covariance by the sources' steering vectors. `robust` weighs every
    sample, so its step projects the snapshots onto them, and back.
    """
    *bins, n, length = shape
    step = 16 * n * length * sources if method == "robust" else 8 * n * n * sources
    flops = 4 * n * n * length + 4 * n * points + max(steps, 1) * step
    return Work(prod(bins) * flops, 8 * prod(shape))


def bound_work(sensors: int, sources: int) -> Work:
    """The closed form's three products of steering vectors and their derivatives."""
    return Work(24 * sensors * sources**2, 8 * sources * (sources + 1))


def worst_ratios(speed: list[Row], rates: list[Row]) -> list[Row]:
    """The batched rows that lead their fastest peer by the least, each beside its floor."""
    rate = {row["name"]: row.get("measured") for row in rates}
    raced = [row for row in speed if row.get("times the fastest") and "work" in row]
    worst = []
    for row in sorted(raced, key=lambda row: row["times the fastest"])[:WORST_SHOWN]:
        work = Work(**row["work"])
        cells = {"name": row["name"], "fastest peer": row["fastest peer"] or row["peer"]}
        cells |= {key: row[key] for key in ("times the fastest", "µs")}
        cells |= {"kflop": work.flops / 1e3, "kB": work.bytes / 1e3}
        if (flops := rate.get(MATMUL)) and (traffic := rate.get(MEMORY)):
            floors = work.flops / flops / 1e3, work.bytes / traffic / 1e3
            cells |= {"floor by flops, µs": floors[0], "floor by bytes, µs": floors[1]}
            cells["times the floor"] = row["µs"] / max(floors)
        worst.append(cells)
    return worst
