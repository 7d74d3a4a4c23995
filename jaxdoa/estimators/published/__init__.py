"""Both papers' iterations as published, and the methods that the first compares itself with."""

from jaxdoa.estimators.contract import Method
from jaxdoa.estimators.published.eigenstructure import eg_sbl, wf_music
from jaxdoa.estimators.published.grid import DEGREES
from jaxdoa.estimators.published.robust_grid import robust_grid
from jaxdoa.estimators.published.selfcal_grid import selfcal_grid
from jaxdoa.estimators.published.white_noise import asbl, sbac

METHODS: dict[str, Method] = {
    "selfcal-grid": Method(selfcal_grid, DEGREES, needs_line=True),
    "robust-grid": Method(robust_grid, DEGREES, needs_line=True, needs_snapshots=True),
    "wf-music": Method(wf_music, DEGREES, needs_line=True, spectrum_is_power=False),
    "asbl": Method(asbl, DEGREES, needs_line=True),
    "eg-sbl": Method(eg_sbl, DEGREES, needs_line=True),
    "sbac": Method(sbac, DEGREES, needs_line=True),
}
