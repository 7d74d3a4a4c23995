"""The TOML file that `jaxdoa design` reads, and the geometry table that it writes."""

from pathlib import Path

from jaxdoa.bounds.design import Design, design_line
from jaxdoa.core.files import replacing
from jaxdoa.core.geometry import SensorArray
from jaxdoa.simulation.parts import Layout
from jaxdoa.simulation.settings import Settings, errors_about, load

EXAMPLE = Path(__file__).parents[1] / "scenarios" / "design-line.toml"


class DesignFile(Settings):
    """The arguments of `design_line`, which checks their ranges and has their defaults."""

    array: Layout
    aperture: float
    min_spacing: float
    sector: list[float]
    snr: float
    num_snapshots: int
    separation: float | None = None
    model: str | None = None
    max_sidelobe_db: float | None = None
    starts: int | None = None
    steps: int | None = None
    seed: int | None = None


def find_design(name: str | Path) -> Path:
    """The file of this name, or else the shipped example."""
    return EXAMPLE if str(name) == EXAMPLE.stem and not Path(name).is_file() else Path(name)


def run_design(name: str | Path) -> Design:
    """Design the line that a TOML file, or the shipped example "design-line", describes."""
    path = find_design(name)
    settings = load(path, DesignFile)
    options = settings.model_dump(exclude={"array"}, exclude_none=True)
    with errors_about(str(path)):
        return design_line(settings.array.build(), **options)


def save_geometry(array: SensorArray, path: str | Path) -> None:
    """Write each channel's distance along the line, in the positions' unit, as CSV."""
    places = (array.offsets * array.wavelength).tolist()
    rows = [f"{channel},{place!r}\n" for channel, place in enumerate(places)]
    with replacing(path) as scratch:
        scratch.write_text("channel,x\n" + "".join(rows), encoding="utf-8")
