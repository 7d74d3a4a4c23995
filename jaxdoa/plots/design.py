"""A designed line beside the one it started from."""

import numpy as np
from matplotlib.figure import Figure

from jaxdoa.bounds.design import Design
from jaxdoa.bounds.sidelobes import beam_pattern, shifts_in_sight
from jaxdoa.plots.style import BLUE, INK, ORANGE, new_figure

_LOWEST_DB = -30


def plot_design(design: Design) -> Figure:
    """Before and after: where the sensors are, the beam pattern, and the bound over the sector."""
    figure, (layouts, beams, bounds) = new_figure(1, 3)
    placements = {"before": (design.before, ORANGE), "after": (design.after, BLUE)}
    longest = max(design.before.array.aperture, design.after.array.aperture)
    shifts = shifts_in_sight(design.angles, longest)
    for name, (placement, colour) in placements.items():
        offsets = placement.array.offsets - placement.array.offsets.min()
        layouts.plot(offsets * placement.array.wavelength, [name] * len(offsets), "o", color=colour)
        pattern = np.maximum(beam_pattern(offsets, shifts), 10 ** (_LOWEST_DB / 10 - 1))
        beams.plot(shifts, 10 * np.log10(pattern), color=colour)
        label = f"{name}: {placement.rms:.3g}° RMS"
        bounds.plot(design.angles, placement.std, "o-", color=colour, label=label)
    layouts.set(title="Sensors", xlabel="Distance along the line", ylim=(1.7, -0.7))
    beams.axhline(design.sidelobe_limit_db, color=INK, linestyle="--", label="sidelobe limit")
    beams.set(title="Beam pattern", xlabel="Difference in cos(angle)", ylabel="dB")
    beams.set_ylim(_LOWEST_DB, 1)
    beams.legend(loc="upper right")
    bounds.set(title="Cramér-Rao bound", xlabel="Degrees from the array's axis", ylabel="Degrees")
    bounds.set_ylim(bottom=0)
    bounds.legend()
    return figure
