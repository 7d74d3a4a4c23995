"""Sources and sensors over a band: each bin's `Parameters`, made from those that all bins share."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxdoa.core.execution import stored
from jaxdoa.core.manifold import Manifold
from jaxdoa.estimators.inference.e_step import Statistics
from jaxdoa.estimators.inference.parameters import Parameters

# Each kind of sensor error follows Student's t, so that one fault costs little. Its scale is
# learnt, as if one more sensor had been seen with these errors: a log, radians and radians.
_DOF = 4.0
_USUAL_ERRORS = (0.1, 0.15, 0.15)
# With fewer sensors than this beyond the sources, an echo cannot be told from a phase error. The
# scale of phases and delays is then held so low that only clear faults are fitted.
_FEWEST_SPARE_SENSORS = 4
_HELD_PHASE = 0.01
# The mean precision of the Gaussians that touch that prior, over its mean curvature.
PRIOR_OVERCONFIDENCE = (_DOF + 3) / (_DOF + 1)


class Bins(NamedTuple):
    """One trial's data."""

    data: Any
    """A `refine.Data` for each bin, stacked."""
    relative: Float[Array, " b"]
    """Each frequency over the reference."""


class _BinParameters(Parameters):
    """XLA would work out the response's sines again for each of its many uses."""

    def response(self, manifold: Manifold) -> Array:
        return stored(super().response(manifold))


class BandModel(NamedTuple):
    """Everything that is fitted."""

    directions: Float[Array, "*d z"]
    present: Bool[Array, " z"]
    log_powers: Float[Array, "b z"]
    errors: Float[Array, "3 n"]
    """Log-amplitudes, phases that all bins share, and delays as radians at the reference."""
    spreads: Float[Array, "3 1"]
    """The squared scale of each kind of error."""
    noise: Any
    """The noise law's parameters for each bin, stacked."""

    def bin_params(self, relative: Float[Array, " b"]) -> Parameters:
        log_amplitudes, phases, lags = self.errors

        def at(ratio: Array, log_powers: Array) -> Parameters:
            log_powers = jnp.where(self.present, log_powers, -40)
            return _BinParameters(
                self.directions, log_powers, log_amplitudes, phases - ratio * lags
            )

        return jax.vmap(at)(relative, self.log_powers)

    def e_step(self, bins: Bins) -> Statistics:
        """Each bin's statistics, stacked."""
        # The bins share the cost of fitting a gain, so none of them loses a snapshot to it.
        shares = jnp.zeros_like(self.errors[0])
        return jax.vmap(lambda data, params, noise: data.e_step(params, noise, shares))(
            bins.data, self.bin_params(bins.relative), self.noise
        )

    @property
    def precisions(self) -> Float[Array, "3 n"]:
        """Of the log-prior's quadratic minoriser at these errors."""
        return (_DOF + 1) / (_DOF * self.spreads + self.errors**2)

    @property
    def log_prior(self) -> Float[Array, ""]:
        """Up to a constant, with the scales held broad so that two fits can be compared."""
        return -(_DOF + 1) / 2 * jnp.log1p(self.errors**2 / (_DOF * first_spreads())).sum()

    def with_spreads(self, determined: Float[Array, "3 n"]) -> "BandModel":
        """MacKay's update, given how far the data, not the prior, set each error: 0 to 1."""
        energy = (self.spreads * self.precisions * self.errors**2).sum(axis=1)
        spreads = (energy + jnp.square(jnp.array(_USUAL_ERRORS))) / (determined.sum(axis=1) + 1)
        is_small = self.errors.shape[1] < self.present.sum() + _FEWEST_SPARE_SENSORS
        spreads = spreads.at[1:].set(jnp.where(is_small, _HELD_PHASE**2, spreads[1:]))
        return self._replace(spreads=spreads[:, None].astype(self.spreads.dtype))


def first_spreads() -> Array:
    """Broad, so that the data speak first."""
    return jnp.square(3 * jnp.array(_USUAL_ERRORS, jnp.float32))[:, None]
