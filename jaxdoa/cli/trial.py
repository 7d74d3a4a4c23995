"""`jaxdoa simulate-trial`: a simulated recording to try `calibrate` and `track` on."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from jaxdoa.cli.inputs import Overwrite
from jaxdoa.core.outputs import require_writable


def simulate_trial(
    folder: Annotated[Path, Argument(help="Where to write the three files.")],
    seed: Annotated[int, Option(metavar="N", help="Draws the sensors and the sound.")] = 0,
    duration: Annotated[float, Option(metavar="S", help="Seconds to simulate.")] = 990,
    overwrite: Overwrite = False,
) -> None:
    """Simulate a sea trial: a recording of three vessels, its geometry and one GPS track."""
    from jaxdoa.simulation import sea_trial as trial

    if folder.is_dir():
        require_writable(trial.files_in(folder), overwrite)
    simulated = trial.simulate_sea_trial(seed, duration)
    paths = trial.write_sea_trial(simulated, folder, overwrite)
    recording, geometry, gps, calibration = (
        shlex.quote(str(path)) for path in (*paths, folder / "calibration.json")
    )
    shared = (
        f"{recording} --array {geometry} --speed {trial.SPEED:g} "
        f"--band {trial.BAND[0]:g} {trial.BAND[1]:g} --frame {trial.FRAME:g} --num-sources 3 "
        f"--start-time {trial.START_TIME:%Y-%m-%dT%H:%M:%SZ} --gps {gps} "
        f"--position {trial.ORIGIN[0]:g} {trial.ORIGIN[1]:g} --heading {trial.HEADING:g}"
    )
    courses = ", ".join(f"{a:.1f}° to {b:.1f}°" for a, b in simulated.angles([0, duration]).T)
    typer.echo(f"Simulated three vessels. From 0 to {duration:g} s they go from {courses}.")
    typer.echo("The second of these has the GPS, and is silent now and then.")
    typer.echo("With the extra `geo`, calibrate and then track:\n")
    shared += " --overwrite" * overwrite
    typer.echo(f"jaxdoa calibrate {shared} --duration 100 --output {calibration}\n")
    typer.echo(f"jaxdoa track {shared} --calibration {calibration}")
