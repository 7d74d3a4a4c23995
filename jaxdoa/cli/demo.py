"""`jaxdoa demo`: both papers' scenarios, simulated, with our answer beside MUSIC's."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import jax
import numpy as np
import typer
from typer import Option

from jaxdoa.cli.inputs import Overwrite, pictures
from jaxdoa.cli.printing import print_table
from jaxdoa.core.angles import LINE_CONVENTION
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.result import Estimate, Status
from jaxdoa.estimators.api import estimate
from jaxdoa.models.noise import GaussianMixture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The sensors of the self-calibration paper's section 4.1.
_AMPLITUDES = 1 + np.array([0, 0.15, 0.3, 0.2, 0.25, -0.2, -0.2, -0.3, 0.3, -0.15])
_PHASES = np.array([0, -20, -30, -40, -15, 35, 25, 20, 40, 15])
_NOISE = np.array([6, 2, 0.5, 2.5, 3, 1, 5.5, 10, 4, 8])


def demo(
    output: Annotated[Path, Option(metavar="FILE", help="Where to save the picture.")] = Path(
        "jaxdoa-demo.png"
    ),
    seed: Annotated[int, Option(min=0, max=2**31 - 1, help="Which draw to simulate.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Run both solvers on simulated data, beside MUSIC. Needs no files."""
    from jaxdoa.plots.style import save

    with pictures([output], overwrite) as (picture,):
        save(_run_both(seed), picture)
    typer.echo(f"\nSaved {output}")


def _run_both(seed: int) -> "Figure":
    from jaxdoa.plots.demo import Comparison, demo_figure

    typer.echo(f"Simulated data, one draw (seed {seed}). Angles are {LINE_CONVENTION}.")
    first, second = jax.random.split(jax.random.key(seed))
    gains = _AMPLITUDES * np.exp(1j * np.deg2rad(_PHASES))

    typer.echo(
        "\nWrong gains and phases, and unequal noise\n"
        "10 sensors, 30 snapshots, 5 dB. Only sensor 0 is known to be calibrated."
    )
    scene = {
        "num_snapshots": 30,
        "powers": 10**0.5 / np.mean(1 / _NOISE),
        "noise": _AMPLITUDES**2 * _NOISE,
        "gains": gains,
    }
    uncalibrated = Comparison(*_compare(first, 10, [110.0, 120.0], scene, "selfcal", trusted=[0]))
    phase_errors = np.angle(uncalibrated.ours.gains / gains, deg=True)
    typer.echo(
        f"The phases were wrong by {_rms(_PHASES):.0f}° rms, and are recovered to "
        f"{_rms(phase_errors):.0f}°. ± includes the offset,\ncommon to all sources, that blind "
        f"calibration leaves: {np.rad2deg(uncalibrated.ours.ramp_std):.2g}° at broadside."
    )

    typer.echo(
        "\nImpulsive noise\n"
        "30 sensors, 600 snapshots, -10 dB. In 30% of samples the noise has 30 times the power."
    )
    scene = {"num_snapshots": 600, "powers": 0.1, "noise_law": GaussianMixture(0.3, 30.0)}
    impulsive = Comparison(*_compare(second, 30, [45.0, 60.0, 90.0], scene, "robust"))

    return demo_figure(uncalibrated, gains, impulsive)


def _compare(
    key: jax.Array,
    num_sensors: int,
    truth: list[float],
    scene: dict[str, Any],
    method: str,
    **options: Any,
) -> tuple[list[float], str, Estimate, Estimate]:
    """Simulate one trial, and print what `method` and MUSIC make of it."""
    from scipy.optimize import linear_sum_assignment

    from jaxdoa.simulation import simulate

    array = SensorArray.uniform_line(num_sensors)
    snapshots = simulate(key, array, truth, **scene).snapshots
    ours = jax.device_get(estimate(snapshots, array, method, len(truth), **options))
    music = jax.device_get(estimate(snapshots, array, "music", len(truth)))
    mine, theirs = (
        linear_sum_assignment(np.nan_to_num(np.subtract.outer(truth, x.angles) ** 2, nan=1e6))[1]
        for x in (ours, music)
    )
    columns = {
        "truth": truth,
        method: ours.angles[mine],
        "±": ours.std[mine],
        f"{method} error": ours.angles[mine] - truth,
        "MUSIC": music.angles[theirs],
        "MUSIC error": music.angles[theirs] - truth,
    }
    print_table(
        {name: (name, "+z.2f" if "error" in name else ".2f") for name in columns},
        [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
    )
    for name, found in ((method, ours), ("MUSIC", music)):
        if found.status != Status.OK:
            typer.echo(f"{name}: {Status(int(found.status)).advice}")
    return truth, method, ours, music


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
