"""Both papers' iterations as published, and the methods that the first compares itself with."""

from functools import partial

from jaxdoa.estimators.contract import Method
from jaxdoa.estimators.published.eigenstructure import eg_sbl, wf_music
from jaxdoa.estimators.published.grid import DEGREES
from jaxdoa.estimators.published.robust_grid import robust_grid
from jaxdoa.estimators.published.selfcal_grid import selfcal_grid
from jaxdoa.estimators.published.white_noise import asbl, sbac

# They take thousands of steps, each of which inverts a matrix.
_published = partial(Method, grid=DEGREES, needs_line=True, max_sensors=256)

METHODS: dict[str, Method] = {
    "selfcal-grid": _published(selfcal_grid),
    "robust-grid": _published(robust_grid, needs_snapshots=True),
    "wf-music": _published(wf_music, spectrum_is_power=False),
    "asbl": _published(asbl),
    "eg-sbl": _published(eg_sbl),
    "sbac": _published(sbac),
}
