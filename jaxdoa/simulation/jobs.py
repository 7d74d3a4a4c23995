"""A study's work, cut into jobs that any process can run: one or more chunks of one point."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import jax

from jaxdoa.simulation.chunks import Chunk, Sums, choose_size, compile_chunk, run_chunk
from jaxdoa.simulation.functions import Estimator
from jaxdoa.simulation.tally import add

Job = tuple[int, range]
"""The index of a point, and the starts of some of its chunks."""

# A cluster's scheduler spends about as long on any job, so a large study gets longer ones.
_FEWEST_JOBS = 1024
_MOST_CHUNKS_IN_A_JOB = 64


def prepare(firsts: Sequence[Chunk], chunk_size: int | None) -> list[int]:
    """Each point's chunk size on this process's devices. All is compiled, so errors come first."""
    sizes = [choose_size(first.point, chunk_size) for first in firsts]
    for first, size in zip(firsts, sizes, strict=True):
        if first.point.noise.law == "recorded":
            shape = (len(first.point.array.build()), first.point.num_snapshots)
            jax.eval_shape(lambda law=first.noise_law, s=shape: law.sample(jax.random.key(0), s))
        compile_chunk(first._replace(size=size))
    return sizes


def cut_into_jobs(starts: Sequence[range], on_cluster: bool) -> Iterator[Job]:
    """The jobs in order, given the starts of each point's chunks."""
    length = min(max(sum(map(len, starts)) // _FEWEST_JOBS, 1), _MOST_CHUNKS_IN_A_JOB)
    length = length if on_cluster else 1
    for index, of_point in enumerate(starts):
        yield from ((index, of_point[k : k + length]) for k in range(0, len(of_point), length))


def run_job(firsts: Sequence[Chunk], estimators: Mapping[str, Estimator], job: Job) -> Sums:
    index, starts = job
    chunks = (firsts[index]._replace(start=start, size=starts.step) for start in starts)
    return reduce(joined, (run_chunk(chunk, estimators) for chunk in chunks))


def joined(first: Sums, second: Sums) -> Sums:
    sums = {label: add(first.by_label.get(label, {}), x) for label, x in second.by_label.items()}
    return Sums(sums, list(dict.fromkeys([*first.warnings, *second.warnings])))
