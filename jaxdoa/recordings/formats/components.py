"""Chooses one component of seismic stations that record several."""

import re
from fnmatch import fnmatchcase
from typing import Any

from jaxdoa.core.errors import InputError

# A SEED code is band, instrument and orientation. These instruments sense motion along an axis.
_MOTION = re.compile(r".[HLNPGM].|[ZNERT]")


def one_component(traces: list[Any], component: str | None) -> tuple[list[Any], list[str]]:
    """The traces whose codes end in `component`, by default the vertical, and any warnings."""
    codes = ", ".join(sorted({trace.stats.channel for trace in traces}))
    is_pattern = bool(set(component or "") & set("*?["))
    notes = []
    if component is None and _is_mixed(traces) and _ending_in("Z", traces):
        component = "Z"
        notes.append(
            f"Of the components {codes}, only the vertical is read. --component chooses another."
        )
    chosen = _ending_in(component or "", traces)
    if not chosen:
        raise InputError(f"No trace has the component {component!r}. The files hold {codes}.")
    if _is_mixed(chosen) and not is_pattern:
        raise InputError(
            f"The files hold the components {codes}. Choose one with --component, such as "
            f"{chosen[0].stats.channel}, or all with '*'."
        )
    if lacking := {x.stats.station for x in traces} - {x.stats.station for x in chosen}:
        notes.append(f"Left out for lack of component {component}: {', '.join(sorted(lacking))}.")
    if any(_MOTION.fullmatch(x.stats.channel) and x.id[-1].isdigit() for x in chosen):
        notes.append("A numbered component may point another way at each station. None is rotated.")
    return chosen, notes


def _ending_in(pattern: str, traces: list[Any]) -> list[Any]:
    return [trace for trace in traces if fnmatchcase(trace.id.upper(), f"*{pattern.upper()}")]


def _is_mixed(traces: list[Any]) -> bool:
    """Whether motion is sensed along several axes, or twice at one place."""
    if not any(_MOTION.fullmatch(trace.stats.channel.upper()) for trace in traces):
        return False
    labels = {trace.id.upper() for trace in traces}
    places = {label.rpartition(".")[0] for label in labels}
    return len({label[-1] for label in labels}) > 1 or len(places) < len(labels)
