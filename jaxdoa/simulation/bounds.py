"""The Cramér-Rao bound that fits each point of a scenario."""

from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxdoa.bounds import Bound, crb
from jaxdoa.bounds.directions import ramp_is_free
from jaxdoa.bounds.fisher import efficiencies
from jaxdoa.bounds.precision import in_float64
from jaxdoa.core.errors import InputError
from jaxdoa.models.noise import Gaussian, NoiseLaw
from jaxdoa.simulation.results import empty_dataset, over_sweep
from jaxdoa.simulation.scenario import Scenario, as_scenario
from jaxdoa.simulation.trials import Truth, draw_truths, make_plan, source_covariance_of

BOUND_OF = {
    "rmse": "bound",
    "rmse_ramp_out": "bound_ramp_out",
    "source_rmse": "source_bound",
    "range_rmse": "range_bound",
    "gain_rmse": "gain_bound",
    "gain_rmse_ramp_out": "gain_bound_ramp_out",
}
"""The variable that bounds each score."""

_TRIALS_AVERAGED = 32
# At a pole the azimuth has no bound, but a hair beside it the whole direction has the same one.
_HIGHEST_ELEVATION = 90 - 1e-6
_FREE_RAMP = (
    "A phase ramp looks like a shift of every source, so only scores with the ramp taken out have "
    "a bound. For the raw ones, give the scenario two errors.trusted, or a bound.phase_std."
)


def study_bounds(scenario: Scenario | str | Path) -> xr.Dataset:
    """The bounds at each point, as root mean squares over the sources or sensors.

    Where angles or errors are random, the variance is averaged over the first trials' draws. A
    bound is infinite for what the data cannot identify, and NaN where none applies. The attribute
    `bound_notes` says what was assumed and what is missing.
    """
    scenario = as_scenario(scenario)
    values, notes = zip(*map(_at_point, scenario.points()), strict=True)
    dataset = empty_dataset(scenario)
    for name in BOUND_OF.values():
        if name == "range_bound" and not any(x.sources.ranges for x in scenario.points()):
            continue
        units = "" if name.startswith(("gain", "range")) else "degrees"
        by_point = [point[name] for point in values]
        dataset[name] = over_sweep(scenario, by_point, long_name="Cramér-Rao bound", units=units)
    distinct = dict.fromkeys(note for at_point in notes for note in at_point)
    return dataset.assign_attrs(bound_notes="\n".join(distinct))


def _at_point(point: Scenario) -> tuple[dict[str, Any], list[str]]:
    values: dict[str, Any] = dict.fromkeys(BOUND_OF.values(), np.nan)
    values["source_bound"] = np.full(len(point.sources.angles) or 1, np.nan)
    model = point.bound.model or ("stochastic" if point.sources.correlation else "uncorrelated")
    if model == "none" or not point.sources.angles:
        return values, []
    if point.noise.law in ("recorded", "alpha-stable"):
        return values, [f"No bound in {point.noise.law} noise: its density has no closed form."]
    if point.noise.field and point.noise.field.share:
        return values, ["No bound in a noise field: the models have independent noise."]
    if min(point.sources.duty or [1]) < 1 and model != "deterministic":
        return values, [f"No bound for clicks: the {model} model has Gaussian sources."]

    truth, cases = _truths(point), _cases(point)
    notes = _assumptions(point, model, "trusted" in next(iter(cases.values())))
    notes += [] if "" in cases else [_FREE_RAMP]
    for suffix, options in cases.items():
        try:
            bound = _bound(point, truth, model, options)
        except InputError as error:
            return values, [f"No bound: {error}"]
        variances = _variances(bound, truth)
        values[f"bound{suffix}"] = np.sqrt(np.mean(variances))
        if suffix == "" and bound.range_std is not None:
            values["range_bound"] = np.sqrt(np.mean(bound.range_std**2))
        if suffix == "":
            values["source_bound"] = np.sqrt(np.mean(variances, axis=0))
        # With any other number of trusted sensors, the score sets the common factor another way.
        if options and len(point.errors.trusted) == 1:
            across = np.abs(truth.gains) * np.deg2rad(bound.phase_std)
            values[f"gain_bound{suffix}"] = np.sqrt(np.mean(bound.gain_std**2 + across**2))
        notes += [text for key, text in bound.missing.items() if key in ("std", "elevation_std")]
    return values, notes


def _variances(bound: Bound, truth: Truth) -> Any:
    """Of the error that is scored: with unknown elevations, the angle along the sphere."""
    if bound.elevation_std is None:
        return bound.std**2
    return (bound.std * np.cos(np.deg2rad(truth.elevations))) ** 2 + bound.elevation_std**2


def _assumptions(point: Scenario, model: str, unknown_gains: bool) -> list[str]:
    law, gains = point.noise.law, "unknown" if unknown_gains else "known"
    notes = [f"The bound is for the {model} model in {law} noise, with {gains} gains."]
    if law != "gaussian" and model != "deterministic":
        notes.append(
            f"It is approximate: Gaussian noise of {_equivalent(point.noise.build_law()):.3g} "
            "times noise.variance, which hides a signal as well, stands in for that law."
        )
    if model != "uncorrelated" and len(point.sources.angles) > 1 and not point.sources.correlation:
        notes.append("A method that takes the sources to be independent can lie below it.")
    if unknown_gains:
        notes.append("A method that expects gains near 1 is biased, and can lie below it.")
    return notes


@cache
def _equivalent(law: NoiseLaw) -> float:
    """The variance of Gaussian noise that leaves as much information on the signal as `law`."""
    return 1.0 if law == Gaussian() else 1 / float(in_float64(lambda: efficiencies(law))[0])


def _cases(point: Scenario) -> dict[str, dict[str, Any]]:
    """What is known of the gains, for the raw scores and for those with the ramp taken out."""
    errors, settings, array = point.errors, point.bound, point.array.build()
    has_errors = errors.are_random or (errors.fixed_gains(len(array)) != 1).any()
    wanted = has_errors or settings.phase_std is not None
    if not (wanted if settings.unknown_gains is None else settings.unknown_gains):
        return {"": {}}
    unknown = {"unknown_gains": True, "trusted": errors.trusted}
    raw = unknown | {"phase_std": settings.phase_std}
    if not ramp_is_free(array, errors.trusted):
        return {"": raw, "_ramp_out": raw}
    # Off a line, a ramp may lead the sources away from where they can be, and so show in the data.
    has_raw = settings.phase_std or not array.is_line
    return {"_ramp_out": raw | {"fix_ramp": True}} | ({"": raw} if has_raw else {})


def _truths(point: Scenario) -> Truth:
    is_random = point.sources.jitter or point.errors.are_random
    truth = draw_truths(make_plan(point, Gaussian()), _TRIALS_AVERAGED if is_random else 1)
    if point.sources.elevations is None:
        return truth
    below_poles = np.clip(point.sources.elevations, -_HIGHEST_ELEVATION, _HIGHEST_ELEVATION)
    return truth._replace(elevations=below_poles)


def _bound(point: Scenario, truth: Truth, model: str, options: dict[str, Any]) -> Bound:
    noise, law = np.asarray(truth.noise), point.noise.build_law()
    # Only the deterministic bound has a closed form in other noise, but it does not hold for a
    # method that knows the sources' law: with unknown gains, such a method lies well below it.
    if model != "deterministic":
        noise, law = noise * _equivalent(law), Gaussian()
    is_white = np.allclose(noise, noise[:, :1], rtol=1e-5, atol=0)
    bound = crb(
        point.array.build(),
        truth.angles,
        source_covariance_of(point),
        noise[:, :1] if is_white else noise,
        point.num_snapshots,
        model,
        elevations=truth.elevations,
        fix_elevations=point.sources.elevations is None,
        ranges=point.sources.ranges,
        gains=truth.gains,
        noise_law=law,
        **options,
    )
    return jax.tree.map(np.asarray, bound)
