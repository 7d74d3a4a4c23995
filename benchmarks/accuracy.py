"""RMSE in degrees over many simulated trials, failed ones counted, beside the bound."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import jaxdoa
from benchmarks.workloads import BAD_SENSORS, MIXTURE, shipped, uniform_line
from jaxdoa.simulation import Scenario, draw_trials, run_study

_SELFCAL = {"method": "selfcal", "trusted": [0]}
_ROBUST = {"method": "robust"}


class Case(NamedTuple):
    name: str
    scenario: Scenario
    call: dict[str, Any]
    score: str = "rmse"
    target: float | None = None
    target_over_bound: float | None = None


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
    yield Case("impulsive-noise, 1 snapshot", single, _ROBUST, "share within 2°", 0.65)
    gaussian = shipped("impulsive-noise", 0, noise={"law": "gaussian"})
    yield Case("that array in Gaussian noise, 0 dB", gaussian, _ROBUST, target_over_bound=1.05)
    cauchy = shipped("impulsive-noise", 0, noise={"law": "student-t", "dof": 1})
    yield Case("that array in Cauchy noise, 0 dB", cauchy, _ROBUST, target=0.021)
    both = shipped(
        "sensor-errors", 5, num_snapshots=200, **{f"noise__{k}": x for k, x in MIXTURE.items()}
    )
    calibrating = _ROBUST | {"calibrate": True, "trusted": [0]}
    yield Case(
        "sensor-errors in impulses, 200 snapshots", both, calibrating, "rmse_ramp_out", None, 1.15
    )

    for method in ("sbl", "ml", "root-music"):
        for name, snr in [("close-sources", 5), ("close-sources", 20), ("long-line", 0)]:
            yield Case(
                f"{name}, {snr} dB", shipped(name, snr), {"method": method}, "rmse", None, 1.1
            )

    irregular = {"positions": [0, 0.37, 1.1, 1.55, 2.2, 2.8, 3.21, 3.9, 4.6, 5.0, 5.75]}
    others = {
        "7 sensors 0.4 apart": (7, 80, [65, 100], {"sensors": 7, "spacing": 0.4}),
        "11 irregular sensors": (11, 60, [35, 82, 131], irregular),
        "24 sensors 0.3 apart": (24, 100, [30, 85, 96, 140], {"sensors": 24, "spacing": 0.3}),
    }
    for name, (*sizes, array) in others.items():
        bad = uniform_line(*sizes, array=array, errors=BAD_SENSORS | {"trusted": [0]})
        yield Case(name, bad, _SELFCAL, "rmse_ramp_out")
        yield Case(name, uniform_line(*sizes, array=array, noise=MIXTURE), _ROBUST)


def run(only: str, seed: int) -> Iterator[dict[str, Any]]:
    for case in cases():
        if only not in f"{case.call['method']} {case.name}":
            continue
        trials = 8000 if len(case.scenario.array.build()) <= 10 else 2000
        changes = {"seed": seed, "trials": trials, "methods": {"it": case.call}}
        measured, bound = _measure(case.scenario.replace(changes), case.score)
        yield {
            "method": case.call["method"] + (", calibrating" if "calibrate" in case.call else ""),
            "case": case.name,
            "score": case.score,
            "trials": trials,
            "measured": measured,
            "bound": bound,
            "target": case.target or (case.target_over_bound and case.target_over_bound * bound),
        }


def _measure(scenario: Scenario, score: str) -> tuple[float, float | None]:
    if score == "share within 2°":
        snapshots, truth = draw_trials(scenario)
        found = jaxdoa.estimate(snapshots, scenario.array.build(), **scenario.method_call("it"))
        errors = np.abs(np.sort(found.angles) - np.sort(truth.angles))
        return float((errors < 2).all(axis=1).mean()), None
    results = run_study(scenario, progress=False)
    bound = results.get(score.replace("rmse", "bound"))
    finite = bound is not None and np.isfinite(bound.item())
    return results[score].item(), bound.item() if finite else None
