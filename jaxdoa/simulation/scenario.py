"""A scenario: what to simulate, which methods to run on it, and what to sweep."""

import math
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from jaxdoa.core.errors import InputError, unknown_name
from jaxdoa.core.grids import Search
from jaxdoa.estimators.options import split_options
from jaxdoa.estimators.request import checked_count, checked_dtype, checked_search, require_distant
from jaxdoa.estimators.table import find_method
from jaxdoa.simulation.parts import Decibels, Errors, Layout, Noise, Positive, Sources
from jaxdoa.simulation.settings import Settings, errors_about, load, parse, plain
from jaxdoa.simulation.sweep import flatten, replaced

MAX_POINTS = 10_000
MAX_TRIAL_SAMPLES = 2**23
_UNKNOWN = "unknown"
_SHIPPED = Path(__file__).parent.parent / "scenarios"
_SAME_AT_EVERY_POINT = ("title", "trials", "sweep", "methods")
_UNSCORED_OUTPUTS = ("history", "waveforms", "weights")


class BoundSettings(Settings):
    """`[bound]`: what the Cramér-Rao bound assumes, where the scenario should not decide."""

    model: Literal["stochastic", "uncorrelated", "deterministic", "none"] | None = None
    unknown_gains: bool | None = None
    phase_std: Positive | None = None
    """A Gaussian prior on the phases, in degrees."""


class Scenario(Settings):
    """A Monte Carlo study. The keywords are those of a scenario file, with dicts for its tables.

    >>> scenario = Scenario(
    ...     array={"sensors": 8},
    ...     sources={"angles": [60, 75]},
    ...     num_snapshots=50,
    ...     methods=["selfcal"],
    ...     sweep={"snr": range(0, 21, 5)},
    ... )
    >>> [point.snr for point in scenario.points()]
    [0.0, 5.0, 10.0, 15.0, 20.0]
    """

    title: str = ""
    trials: int = Field(200, ge=1, le=10**9)
    seed: int = Field(0, ge=0, lt=2**32)
    num_snapshots: int = Field(ge=1)
    snr: Decibels
    """A source's power times the mean over the sensors of 1 / `noise.variance`, in dB."""
    outlier_degrees: Positive = 5.0
    array: Layout
    sources: Sources
    errors: Errors = Errors()
    noise: Noise = Noise()
    methods: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Options for `estimate`, by label. The label names the method unless `method` does.

    Each is told the true count, unless its `num_sources` is "unknown" or another number.
    """
    bound: BoundSettings = BoundSettings()
    sweep: dict[str, list[Any]] = Field(default_factory=dict)
    """Values for any dotted keys. Every combination is a point of the study."""

    def points(self) -> Iterator["Scenario"]:
        """A scenario with no sweep for each combination, the last key changing fastest."""
        fixed = self.model_dump(exclude={"sweep"})
        for values in product(*self.sweep.values()):
            changes = dict(zip(self.sweep, values, strict=True))
            with errors_about(f"At {', '.join(f'{k} = {v}' for k, v in changes.items())}"):
                point = parse(replaced(fixed, changes), Scenario)
            yield point

    def replace(self, changes: dict[str, Any]) -> "Scenario":
        """A copy with these dotted keys set. A key that was swept is swept no longer."""
        for swept, key in product(self.sweep, changes):
            if key.startswith((f"{swept}.", f"{swept}[")) and swept not in changes:
                raise InputError(f"Cannot set {key} alone, because all of {swept} is swept.")
        sweep = {key: values for key, values in self.sweep.items() if key not in changes}
        return parse(replaced(self.model_dump() | {"sweep": sweep}, changes), Scenario)

    def method_call(self, label: str) -> dict[str, Any]:
        """The keywords of `estimate` for one of `methods`."""
        elevation = bool(self.sources.elevations) or self.sources.known_elevation
        given: dict[str, Any] = {"elevation": elevation} if elevation else {}
        if self.sources.ranges:
            given["ranges"] = (min(self.sources.ranges) / 2, math.inf)
        count = self.methods[label].get("num_sources", len(self.sources.angles) or _UNKNOWN)
        count = None if count == _UNKNOWN else count
        return {"method": label, **given, **self.methods[label], "num_sources": count}

    @model_validator(mode="wrap")
    @classmethod
    def _expand(cls, values: Any, check: Any) -> Any:
        """Spell out the short forms, and let each swept key take its first value."""
        if not isinstance(values, dict):
            return check(values)
        values = plain(values)
        names = values.get("methods")
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            values["methods"] = {name: {} for name in names}
        if isinstance(values.get("sweep"), dict):
            with errors_about("sweep"):
                sweep = values["sweep"] = _checked_sweep(values)
                values = replaced(values, {key: listed[0] for key, listed in sweep.items()})
        if isinstance(sources := values.get("sources"), dict) and sources.get("angles") == []:
            values.setdefault("snr", 0.0)
        return check(values)

    @model_validator(mode="after")
    def _check(self) -> Self:
        array = self.array.build()
        with errors_about("sources"):
            self.sources.check_against(array)
        by_sensor = {
            "errors.amplitudes": self.errors.amplitudes,
            "errors.phases": self.errors.phases,
            "noise.variance": self.noise.variance,
        }
        for key, values in by_sensor.items():
            if isinstance(values, list) and len(values) != len(array):
                raise InputError(f"{key} has {len(values)} values for {len(array)} sensors.")
        array.channels(self.errors.trusted, "errors.trusted")
        if len(array) * self.num_snapshots > MAX_TRIAL_SAMPLES:
            raise InputError(
                f"num_snapshots: a trial of {len(array)} sensors and {self.num_snapshots} "
                f"snapshots is too large for one chunk. The limit is {MAX_TRIAL_SAMPLES} samples."
            )
        for label in self.methods:
            with errors_about(f"methods.{label}"):
                self._check_method(label)
        if self.sweep:
            all(self.points())
        return self

    def _check_method(self, label: str) -> None:
        if isinstance(count := self.methods[label].get("num_sources"), str) and count != _UNKNOWN:
            raise InputError(f"num_sources is a number or {_UNKNOWN!r}, not {count!r}.")
        options, array = self.method_call(label), self.array.build()
        method = find_method(name := options.pop("method"))
        checked_count(options.pop("num_sources"), name, method, array)
        require_distant(name, method, options.get("ranges"))
        search = Search(method.grid)._asdict()
        checked_search(array, *(options.pop(key, value) for key, value in search.items()))
        checked_dtype(options.pop("dtype", "complex64"))
        split_options(options, name, method, array)
        for key in _UNSCORED_OUTPUTS:
            if options.get(key):
                raise InputError(f"Leave out {key}: a study keeps only scores.")


def _checked_sweep(values: dict[str, Any]) -> dict[str, list[Any]]:
    sweep = flatten(values["sweep"])
    for key, listed in sweep.items():
        table, *rest = key.split(".")
        if key in _SAME_AT_EVERY_POINT:
            raise InputError(f"{key} is the same at every point, and cannot be swept.")
        if table == "methods" and rest[0] not in (labels := values.get("methods") or {}):
            raise unknown_name("label of a method", rest[0], labels)
        if not isinstance(listed, list) or not listed:
            raise InputError(f"{key} must be a list of one or more values, not {listed!r}.")
    if (count := math.prod(map(len, sweep.values()))) > MAX_POINTS:
        raise InputError(f"There are {count} combinations, and the limit is {MAX_POINTS}.")
    for key, listed in sweep.items():
        if any(listed.count(value) > 1 for value in listed):
            raise InputError(f"{key} lists a value twice.")
    return sweep


def shipped_scenarios() -> dict[str, Path]:
    """The study scenarios that come with the package, by name."""
    files = sorted(path for path in _SHIPPED.rglob("*.toml") if not path.match("design-*"))
    return {path.relative_to(_SHIPPED).with_suffix("").as_posix(): path for path in files}


def find_scenario(name: str | Path) -> Path:
    """The file of this name, or else the shipped scenario."""
    if Path(name).is_file() or Path(name).suffix:
        return Path(name)
    shipped = shipped_scenarios()
    if str(name) not in shipped:
        raise unknown_name("file or shipped scenario", str(name), shipped)
    return shipped[str(name)]


def load_scenario(name: str | Path) -> Scenario:
    """Read a TOML file, or the shipped scenario of this name."""
    return load(find_scenario(name), Scenario)


def as_scenario(given: Any) -> Scenario:
    """A `Scenario` as it is, or the one that a name stands for."""
    if not isinstance(given, Scenario | str | Path):
        raise InputError(f"Pass a Scenario, a file or a name, not a {type(given).__name__}.")
    return given if isinstance(given, Scenario) else load_scenario(given)
