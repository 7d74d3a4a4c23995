"""`estimate_wideband`: one call for every wide-band method and any batch."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdoa.core.ambiguity import ALIAS_HEIGHT
from jaxdoa.core.described import require_covered
from jaxdoa.core.errors import unknown_name
from jaxdoa.core.execution.batching import map_trials
from jaxdoa.core.execution.compiling import tuned_jits
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.manifold import Directions, Manifold
from jaxdoa.core.matrices import phasor, squared
from jaxdoa.core.peaks import ranks
from jaxdoa.core.result import Estimate, Status
from jaxdoa.estimators.api import in_precision, with_grid, with_speeds
from jaxdoa.estimators.checks import checked_snapshots
from jaxdoa.estimators.contract import Method
from jaxdoa.estimators.options import split_options
from jaxdoa.estimators.report import report
from jaxdoa.estimators.request import calibrating, checked_count, checked_dtype, checked_search
from jaxdoa.estimators.scaling import from_snapshots
from jaxdoa.estimators.wideband import inputs, scans, solvers
from jaxdoa.estimators.wideband.blanking import without_impulses
from jaxdoa.estimators.wideband.contract import Band, BandFit, bin_manifolds
from jaxdoa.estimators.wideband.tables import Tables, prepare_band_search, prepare_tables

METHODS: dict[str, Method] = {
    "auto": Method(solvers.auto, grid=6, counts=True),  # type: ignore[arg-type]
    "selfcal": Method(solvers.selfcal, grid=6),  # type: ignore[arg-type]
    "robust": Method(solvers.robust, grid=6, needs_snapshots=True),  # type: ignore[arg-type]
    "music": Method(scans.music, spectrum_is_power=False),  # type: ignore[arg-type]
    "cbf": Method(scans.cbf),  # type: ignore[arg-type]
    "srp-phat": Method(scans.srp_phat, needs_snapshots=True, spectrum_is_power=False),  # type: ignore[arg-type]
}
# A trial's bins fill the vector lanes already, so `map_trials` is told that it is too large.
_TOO_LARGE_FOR_LANES = 2**30


class _BandProgram(NamedTuple):
    """All that is compiled in."""

    method: Method
    num_sources: int | None
    options: tuple[tuple[str, Any], ...]
    slowness: bool


def estimate_wideband(
    snapshots: Any,
    array: SensorArray,
    frequencies: Any,
    speed: float,
    method: str = "auto",
    num_sources: int | None = None,
    *,
    centroids: Any = None,
    bin_width: float = 0.0,
    start: Any = None,
    grid: Any = None,
    elevation: bool | float = False,
    sector: Any = None,
    slowness: bool = False,
    ranges: Any = None,
    dtype: Any = "complex64",
    **options: Any,
) -> Estimate:
    """Find directions that all the bins share, and each sensor's gain, phase and delay.

    A sensor's response at frequency f is gain * exp(-2j π (f - mean of `frequencies`) delay).

    Args:
        snapshots: Complex, of shape (..., bins, sensors, snapshots). Leading axes are a batch.
        array: The sensors' positions, in metres. Its wavelength is not used.
        frequencies: Of the bins, in Hz.
        speed: Of the waves, in metres a second.
        method: "auto", "selfcal", "robust", "music", "cbf" or "srp-phat".
        num_sources: How many sources to report. Without it, `auto` counts them.
        centroids: The frequency of the power in each bin, if it is known better than the bin's
            middle. It sets the steering, and neither the grid nor the gains' reference.
        bin_width: In Hz, if the bins are those of a Hann window. On a long array they smear a loud
            source, and what that leaks into other directions is then not counted as sources.
        start: An earlier `Estimate`, or some angles, where the first three methods look first.
        options: `false_alarm`, the chance that noise is marked valid, which only `auto` has by
            default; for the first three methods `calibrate`, `trusted`, `tolerance` and
            `max_steps`; for `auto`, `max_sources` and `gain_threshold`. The other keywords are
            those of `estimate`.
    """
    chosen = find_wideband_method(method)
    snapshots = checked_snapshots(snapshots, array)
    hertz = inputs.checked_frequencies(frequencies, snapshots.shape)
    actual = hertz if centroids is None else inputs.checked_frequencies(centroids, snapshots.shape)
    if array.elements is not None:
        require_covered(array.coverage, hertz.min(), hertz.max())
    top = inputs.at_frequency(array, hertz.max(), speed)
    count = checked_count(num_sources, method, chosen, top)
    static, traced = split_options(calibrating(method, ranges, options), method, chosen, top)
    grid = chosen.grid if grid is None else grid
    search = checked_search(top, grid, elevation, sector, slowness, ranges)
    tests = chosen.counts or options.get("false_alarm") is not None
    slots = inputs.checked_slots(options, count, top)
    starts = inputs.start_angles(start, snapshots.shape[:-3], slots)
    program, dtype = _BandProgram(chosen, count, static, search.slowness), checked_dtype(dtype)
    spacing = (top.pitch or 0.0) * hertz.mean() / hertz.max()
    width = inputs.checked_width(bin_width) / hertz.mean()

    def run() -> Estimate:
        manifold, *grid_points = prepare_band_search(top, search, dtype)
        tables = prepare_tables(top, search, dtype, tuple(hertz / hertz.max()), tests)
        both = np.stack([hertz, actual])
        solve = _estimate_one if snapshots.ndim == 3 else _estimate_many
        found = solve(program, manifold, tables, traced, both, (spacing, width), snapshots, starts)
        return with_grid(found, *grid_points)

    return in_precision(run, dtype, snapshots)


def find_wideband_method(name: str) -> Method:
    """The wide-band method of this name."""
    if not isinstance(name, str) or name not in METHODS:
        raise unknown_name("wide-band method", name, METHODS)
    return METHODS[name]


def _estimate(
    program: _BandProgram,
    manifold: Manifold,
    tables: Tables,
    traced: dict[str, Any],
    frequencies: Array,
    scales: tuple[Array, Array],
    snapshots: Array,
    starts: Array,
) -> Estimate:
    method, real, batch = program.method, manifold.grid.dtype, snapshots.shape[:-3]
    options = dict(program.options) | {key: jnp.asarray(x, real) for key, x in traced.items()}
    (hertz, actual), count = frequencies.astype(real), starts.shape[-1]
    spacing, width = scales
    manifolds = bin_manifolds(manifold, actual / hertz.max(), tables.grids)
    prepare = partial(from_snapshots, needs_snapshots=method.needs_snapshots)

    def solve(given: tuple[Array, Array]) -> Estimate:
        values, rejected = given[0].astype(manifold.grid_steering.dtype), None
        if method.solve is solvers.auto:
            values, rejected = without_impulses(values)
        trials = jax.vmap(prepare)(values)
        units = jnp.where(trials.levels.sum(axis=1) == 0, 0, trials.unit)
        unit = jnp.where(units.max() == 0, 1, units.max())
        start = _nearest_points(given[1].astype(real), manifold)
        bins = manifolds, actual / hertz.mean(), (units / unit) ** 2, jnp.asarray(width, real)
        band = Band(trials, *bins, start, tables.fields, rejected)
        result: Any = method.solve(band, manifold, program.num_sources, **options)
        aliased = int(Status.ALIASED) * _has_alias(result, band, manifold, spacing)
        fit = result.fit._replace(status=jnp.maximum(result.fit.status, aliased))
        total = trials._replace(levels=band.loudness @ trials.levels, unit=unit)
        bin_powers, power_gains = result.bin_powers, None
        if not manifold.is_ideal:
            bin_powers /= jax.vmap(lambda x: x.power_gains(fit.directions))(manifolds)
            power_gains = (fit.powers + 1e-30) / (bin_powers.sum(axis=0) + 1e-30)
        found = report(fit, total, manifold, method.spectrum_is_power, power_gains)

        valid = fit.valid & manifold.in_sector(fit.directions)
        order = jnp.argsort(ranks(jnp.where(valid, bin_powers.sum(axis=0), -jnp.inf)))
        bin_powers = unit**2 * bin_powers.T[order]
        delays = result.lags / (2 * jnp.pi * hertz.mean())
        found = found._replace(
            delays=jnp.where(found.status < Status.FAILED, delays, jnp.nan),
            bin_powers=jnp.where(found.valid[:, None], bin_powers, jnp.nan),
        )
        return with_speeds(found) if program.slowness else found

    # A GPU would otherwise multiply float32 with a 10-bit mantissa.
    with jax.default_matmul_precision("highest"):
        if not batch:
            return solve((snapshots, starts))
        data, firsts = snapshots.reshape(-1, *snapshots.shape[-3:]), starts.reshape(-1, 2, count)
        numbers = jnp.arange(len(data))
        found = map_trials(lambda k: (data[k], firsts[k]), solve, numbers, _TOO_LARGE_FOR_LANES)
        return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), found)


_estimate_one, _estimate_many = tuned_jits(_estimate)


def _nearest_points(degrees: Array, manifold: Manifold) -> Directions:
    """Without an elevation, a search of two coordinates has nowhere to start."""
    used = manifold.grid.ndim
    points = jnp.stack(manifold.to_degrees(manifold.grid))[:used]
    gaps = (((degrees[:used, :, None] - points[:, None] + 180) % 360 - 180) ** 2).sum(axis=0)
    return jnp.where(jnp.isnan(gaps[:, 0]), jnp.nan, manifold.grid[..., jnp.argmin(gaps, axis=1)])


def _has_alias(result: BandFit, band: Band, manifold: Manifold, spacing: Array) -> Array | bool:
    """Whether a source on a line is too narrow in frequency to be told from a grating lobe.

    `spacing` is the line's pitch in wavelengths at the reference, or 0 if it has none.
    """
    if manifold.offsets.ndim > 1 or manifold.grid.ndim > 1:
        return False
    shares = result.bin_powers / result.bin_powers.sum(axis=0)
    periods = 1 / jnp.maximum(spacing * (band.relative @ shares), 0.1)
    phases = jax.vmap(lambda x: x.phases(periods))(band.manifolds)
    heights = (shares * squared(phasor(phases).mean(axis=1))).sum(axis=0)
    aliases = result.fit.directions + np.array([[-1], [1]], np.float32) * periods
    in_sight = (jnp.abs(aliases) < 1) & manifold.in_sector(aliases)
    return (result.fit.valid & in_sight & (heights > ALIAS_HEIGHT)).any()
