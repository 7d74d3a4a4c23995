"""Time for a trial, NumPy in and NumPy out, beside each peer on the same draws."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.contests import Contest
from benchmarks.peers import Peer
from benchmarks.races import LEAST_LEAD, Race, races
from benchmarks.tasks import QUIET, Row, Rows, Settings, Task
from benchmarks.timing import peak_megabytes, take_turns, timed

_PEER_SECONDS_A_ROUND = 0.1
_ROUNDS_SCORED, _LONGEST_SCORED_SECONDS = 4, 1.0


class _Entry(NamedTuple):
    """A peer that is ready to be timed."""

    work: Callable[[], np.ndarray]
    trials: int
    answers: np.ndarray


def tasks() -> Iterator[Task]:
    return (Task(race.name, partial(_measure, race), race.tier) for race in races())


def _measure(race: Race, settings: Settings) -> Rows:
    contest = race.contest(settings)
    ours = partial(contest.solve, contest.data)
    (first_call, answers), megabytes = timed(ours), peak_megabytes()
    floor = {"work": contest.work()._asdict()} if race.is_batched else {}
    entries, missing = {}, []
    for name, build in contest.peers.items():
        try:
            entries[name] = _enter(build(), contest)
        except ImportError:
            missing.append(name)
    yield QUIET
    times = take_turns({"": ours} | {name: entry.work for name, entry in entries.items()}, settings)
    micros = 1e6 * times[""] / len(contest.data)

    scores = {}
    for name, entry in entries.items():
        if contest.truth is None:
            np.testing.assert_allclose(answers[: len(entry.answers)], entry.answers, rtol=1e-6)
        scores[name] = {
            "µs": 1e6 * times[name] / entry.trials,
            "trials scored": len(entry.answers),
            "RMSE": contest.rmse(entry.answers),
            "our RMSE": contest.rmse(answers[: len(entry.answers)]),
        }
    row = {"name": race.name, "µs": micros, "RMSE": contest.rmse(answers)}
    row |= _against(race, micros, scores, next(iter(contest.peers), None))
    row |= {"first call, s": first_call, "peak MB": megabytes}
    if settings.device != "cpu":
        row |= {"target": None, "holds": None}
    details = {"trials": len(contest.data), "peers": scores, "not installed": missing}
    yield row | floor | {"details": details}


def _enter(peer: Peer, contest: Contest) -> _Entry:
    """Find how many trials fill a round, and solve enough of them to score."""

    def doubles(count: int) -> np.ndarray:
        return contest.data[:count].astype(np.promote_types(contest.data.dtype, float))

    count = 1
    took, answers = timed(partial(peer, doubles(count)))
    while took < _PEER_SECONDS_A_ROUND / 2 and count < len(contest.data):
        count = min(2 * count, len(contest.data))
        took, answers = timed(partial(peer, doubles(count)))
    if took < _LONGEST_SCORED_SECONDS / _ROUNDS_SCORED:
        answers = peer(doubles(_ROUNDS_SCORED * count))
    return _Entry(partial(peer, doubles(count)), count, answers)


def _against(race: Race, micros: float, scores: dict[str, Row], first: str | None) -> Row:
    """The target is a ratio to the first peer, and a batch must also lead the fastest."""
    if first not in scores:
        return {"peer": first and f"{first} (not installed)", "target": race.target}
    fastest = min(scores, key=lambda name: scores[name]["µs"])
    ratio, least = scores[first]["µs"] / micros, scores[fastest]["µs"] / micros
    leads = least >= LEAST_LEAD or not race.is_batched
    return {
        "RMSE": scores[first]["our RMSE"],
        "peer": first,
        "peer µs": scores[first]["µs"],
        "peer RMSE": scores[first]["RMSE"],
        "trials scored": scores[first]["trials scored"],
        "times as fast": ratio,
        "target": race.target,
        "fastest peer": None if fastest == first else fastest,
        "times the fastest": least,
        "holds": None if race.target is None else ratio >= race.target and leads,
    }
