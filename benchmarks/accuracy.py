"""RMSE in degrees over many simulated trials, failed ones counted, beside the bound."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import jaxdoa
from benchmarks import peers
from benchmarks.tasks import Rows, Settings, Task, Tier, at_least, at_most
from benchmarks.workloads import BAD_SENSORS, MIXTURE, shipped, uniform_line
from jaxdoa.simulation import Scenario, draw_trials, run_study

_SELFCAL = {"method": "selfcal", "trusted": [0]}
_ROBUST = {"method": "robust"}
# Two forms of one method differ by this much on the same draws.
_AS_ACCURATE = 1.02
_NEAR = "share within 2°"
_HEADLINE = "selfcal, sensor-errors, 5 dB"


class Case(NamedTuple):
    name: str
    scenario: Scenario
    call: dict[str, Any]
    score: str = "rmse"
    target: float | None = None
    target_over_bound: float | None = None
    peer: str | None = None
    """One whose score on the same draws is the target."""


def cases() -> Iterator[Case]:
    for snr, target in {-5: 2.5, 0: 1.25, 5: 1.0, 20: 0.83}.items():
        yield Case(
            f"sensor-errors, {snr} dB", shipped("sensor-errors", snr), _SELFCAL, target=target
        )
    for snr in (5, 10, 20):
        scenario = shipped("sensor-errors", snr)
        yield Case(f"sensor-errors, {snr} dB", scenario, _SELFCAL, "rmse_ramp_out", None, 1.05)
    drawn = shipped("sensor-errors", 5, errors__phases=[0] * 10, errors__phase_std=40)
    yield Case("sensor-errors, phases drawn with σ = 40°", drawn, _SELFCAL, target=1.05)

    for snr, target in {-10: 0.076, 5: 0.011, 20: 0.002}.items():
        yield Case(
            f"impulsive-noise, {snr} dB", shipped("impulsive-noise", snr), _ROBUST, target=target
        )
    single = shipped("impulsive-noise", 5, num_snapshots=1)
    yield Case("impulsive-noise, 1 snapshot", single, _ROBUST, _NEAR, 0.65)
    gaussian = shipped("impulsive-noise", 0, noise={"law": "gaussian"})
    yield Case("that array in Gaussian noise, 0 dB", gaussian, _ROBUST, target_over_bound=1.05)
    cauchy = shipped("impulsive-noise", 0, noise={"law": "student-t", "dof": 1})
    yield Case("that array in Cauchy noise, 0 dB", cauchy, _ROBUST, target=0.021)
    both = shipped(
        "sensor-errors", 5, num_snapshots=200, **{f"noise__{k}": x for k, x in MIXTURE.items()}
    )
    calibrating = _ROBUST | {"calibrate": True, "trusted": [0]}
    name = "calibrating, sensor-errors in impulses, 200 snapshots"
    yield Case(name, both, calibrating, "rmse_ramp_out", 0.273)

    for method in ("sbl", "ml", "root-music"):
        for name, snr in [("close-sources", 5), ("close-sources", 20), ("long-line", 0)]:
            yield Case(
                f"{name}, {snr} dB", shipped(name, snr), {"method": method}, "rmse", None, 1.1
            )

    for method, peer in [("music", peers.MUSIC[1]), ("esprit", peers.ESPRIT[0])]:
        for name in ("close-sources", "impulsive-noise", "long-line"):
            yield Case(f"{name}, against doa-py", shipped(name), {"method": method}, peer=peer)

    irregular = {"positions": [0, 0.37, 1.1, 1.55, 2.2, 2.8, 3.21, 3.9, 4.6, 5.0, 5.75]}
    others: dict[str, tuple] = {
        "7 sensors 0.4 apart": (7, 80, [65, 100], {"sensors": 7, "spacing": 0.4}),
        "11 irregular sensors": (11, 60, [35, 82, 131], irregular),
        "24 sensors 0.3 apart": (24, 100, [30, 85, 96, 140], {"sensors": 24, "spacing": 0.3}),
    }
    for name, (*sizes, array) in others.items():
        bad = uniform_line(*sizes, array=array, errors=BAD_SENSORS | {"trusted": [0]})
        yield Case(name, bad, _SELFCAL, "rmse_ramp_out")
        yield Case(name, uniform_line(*sizes, array=array, noise=MIXTURE), _ROBUST)


def tasks() -> Iterator[Task]:
    """The cases without a target are for long runs."""
    for case in cases():
        method = case.call["method"]
        name = f"{method}, {case.name}" + ", ramp out" * (case.score == "rmse_ramp_out")
        tier = Tier.DEFAULT if case.target or case.target_over_bound or case.peer else Tier.SLOW
        # The methods that do not calibrate or weigh share their draws and bounds too.
        family = method if method in ("selfcal", "robust") else "standard"
        shares = f"{family}, {len(case.scenario.array.build())} x {case.scenario.num_snapshots}"
        measure = partial(_measure, name, case)
        yield Task(name, measure, Tier.QUICK if name == _HEADLINE else tier, shares)


def _measure(name: str, case: Case, settings: Settings) -> Rows:
    usual = 8000 if len(case.scenario.array.build()) <= 10 else 2000
    trials = settings.trials or settings.scaled(usual)
    changes = {"seed": settings.seed, "trials": trials, "methods": {"ours": case.call}}
    scenario = case.scenario.replace(changes | ({"bound.model": "none"} if case.peer else {}))
    row = {"name": name, "score": case.score, "trials": trials}
    if case.score == _NEAR:
        share = _share_near(scenario)
        yield row | {"measured": share} | at_least(share, case.target)
        return
    results = run_study(scenario, estimators=_peer(case), progress=False)
    score = {
        label: x.item()
        for label, x in zip(results.estimator.values, results[case.score], strict=True)
    }
    bounds = results.get(case.score.replace("rmse", "bound"))
    bound = bounds.item() if bounds is not None and np.isfinite(bounds.item()) else None
    target = case.target or (score.get("peer") and _AS_ACCURATE * score["peer"])
    if case.target_over_bound:
        target = case.target_over_bound * bounds.item()
    yield row | {"measured": score["ours"], "bound": bound} | at_most(score["ours"], target)


def _share_near(scenario: Scenario) -> float:
    snapshots, truth = draw_trials(scenario)
    found = jaxdoa.estimate(snapshots, scenario.array.build(), **scenario.method_call("ours"))
    errors = np.abs(np.sort(found.angles) - np.sort(truth.angles))
    return float((errors < 2).all(axis=1).mean())


def _peer(case: Case) -> dict[str, Any]:
    """The case's peer as a study's estimator, if it has one and that is installed."""
    if case.peer is None:
        return {}
    search = peers.Search.of(case.scenario.array.build(), len(case.scenario.sources.angles))
    try:
        peer = peers.NARROW_BAND[case.peer](search)
    except ImportError:
        return {}
    return {"peer": lambda snapshots, *_: peer(snapshots[None])[0]}
