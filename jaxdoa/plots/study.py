"""Curves of a study's scores, with their confidence intervals and their bound."""

from collections.abc import Sequence
from itertools import cycle, product
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from jaxdoa.core.errors import InputError, unknown_name
from jaxdoa.plots.style import COLOURS, INK, new_figure
from jaxdoa.simulation.bounds import BOUND_OF
from jaxdoa.simulation.results import leading_scores, swept_keys
from jaxdoa.simulation.tally import SCORES

MAX_PANELS = 24
_MARKERS = "os^Dv<>PX"
_AXIS_LABELS = {
    "snr": "SNR (dB)",
    "num_snapshots": "Snapshots",
    "array.sensors": "Sensors",
    "array.radius": "Radius",
    "sources.known_elevation": "Elevation (degrees)",
    "sources.correlation": "Correlation of the sources",
    "noise.field.share": "Share of the noise that is a field",
    "errors.phase_std": "Standard deviation of the phase errors (degrees)",
    "errors.amplitude_std": "Standard deviation of the amplitude errors",
}


def plot_study(
    results: xr.Dataset, scores: str | Sequence[str] | None = None, x: str | None = None
) -> Figure:
    """A column for each score, and a row for each combination of the swept keys but `x`.

    By default the scores are the RMSE, with the ramp taken out too where that has a bound, the
    count where a method must find it, and false alarms in noise alone. `x` is the swept key with
    the most values. Choose rows first with `results.sel`.
    """
    scores = [scores] if isinstance(scores, str) else list(scores or leading_scores(results))
    keys = swept_keys(results)
    x = x or max(keys, key=results.sizes.__getitem__, default=None)
    if x is not None and x not in keys:
        raise unknown_name("swept key", x, keys)
    for score in scores:
        if score not in (held := SCORES.keys() & results.keys()):
            raise unknown_name("score", score, held)
    others = [key for key in keys if key != x]
    rows = [
        dict(zip(others, values, strict=True))
        for values in product(*(results[key].values for key in others))
    ]
    sources = [{"source": number} for number in range(results.sizes.get("source", 0))] or [{}]
    columns = [
        (score, source)
        for score in scores
        for source in (sources if SCORES[score].by_source else [{}])
    ]
    if len(rows) * len(columns) > MAX_PANELS:
        raise InputError(
            f"That would be {len(rows) * len(columns)} panels, and the limit is {MAX_PANELS}. "
            "Choose among the swept values with results.sel."
        )
    figure, _ = new_figure(len(rows), len(columns))
    for panel, (row, (score, source)) in zip(figure.axes, product(rows, columns), strict=True):
        chosen = row | source
        plot_score(panel, results.sel(chosen), score, x)
        panel.set_title(_literal(", ".join(f"{k} = {v}" for k, v in chosen.items())), fontsize=10)
    lines = {str(line.get_label()): line for panel in figure.axes for line in panel.lines}
    figure.legend(
        lines.values(), lines, loc="outside lower center", ncols=3 * len(columns), frameon=False
    )
    trials = f"{results.attrs['trials']:,} simulated trials a point, with 95% intervals"
    figure.suptitle(_literal(f"{results.attrs['title']}\n{trials}".strip()), fontsize=10)
    return figure


def plot_score(panel: Any, results: xr.Dataset, score: str, x: str | None) -> None:
    """Draw one score against `x` on axes of your own. With no `x`, the methods are the axis."""
    methods = np.atleast_1d(results["estimator"].values)
    results = results.sortby(x) if x and results[x].dtype.kind in "iuf" else results
    bound = results[BOUND_OF[score]] if score in BOUND_OF else None
    for method, colour, marker in zip(methods, cycle(COLOURS[:6]), cycle(_MARKERS), strict=False):
        one = results.sel(estimator=method) if "estimator" in results.dims else results
        at = _places(results[x].values if x else [method])
        middle, low, high = (np.atleast_1d(one[score + end]) for end in ("", "_low", "_high"))
        joined = "-" if at.dtype.kind in "iuf" else ""
        panel.plot(at, middle, marker + joined, color=colour, ms=4, lw=1.3, label=_literal(method))
        if joined and len(at) > 1:
            panel.fill_between(at, low, high, color=colour, alpha=0.15, lw=0)
        else:
            panel.vlines(at, low, high, color=colour, lw=1)
    if bound is not None and np.isfinite(bound).any():
        style = {"color": INK, "ls": "--", "lw": 1.1, "label": "Cramér-Rao bound"}
        if bound.size > 1:
            panel.plot(_places(results[x].values), bound, **style)
        else:
            panel.axhline(bound.item(), **style)
    _label_axes(panel, results, score, x)


def _label_axes(panel: Any, results: xr.Dataset, score: str, x: str | None) -> None:
    name, units = SCORES[score].long_name, SCORES[score].units
    panel.set_ylabel(f"{name} ({units})" if units else name)
    label = _AXIS_LABELS.get(x or "", x or "")
    if label.startswith("sources.angles"):
        meanings = (line.split(",")[0] for line in results.attrs["convention"].splitlines())
        label += f" ({' or '.join(meanings)})"
    panel.set_xlabel(_literal(label))
    if not (score == "bias" or SCORES[score].is_share) and (results[score] > 0).any():
        panel.set_yscale("log")
        _plain_ticks(panel.yaxis)
    values = results[x].values if x else np.array([""])
    if values.dtype.kind not in "iuf":
        panel.tick_params(axis="x", labelsize=8, labelrotation=15)
        panel.margins(x=0.25)
    elif x != "snr" and values.min() > 0 and values.max() >= 30 * values.min():
        panel.set_xscale("log")
        _plain_ticks(panel.xaxis)


def _plain_ticks(axis: Any) -> None:
    """0.2 and 50, where a logarithmic axis would show powers of ten or no number at all."""
    low, high = axis.get_view_interval()
    steps = (1,) if high > 1000 * low else (1, 2, 5) if high > 5 * low else range(1, 10)
    axis.set_major_locator(LogLocator(subs=tuple(steps)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def _places(values: Any) -> np.ndarray:
    values = np.asarray(values)
    return values if values.dtype.kind in "iuf" else np.array([_literal(x) for x in values])


def _literal(text: Any) -> str:
    """Matplotlib would read text between dollar signs as mathematics."""
    return str(text).replace("$", r"\$")
