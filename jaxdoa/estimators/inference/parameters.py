"""A few sources off the grid, the sensors' errors, and the prior on those errors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Complex, Float

from jaxdoa.core.manifold import Directions, Manifold
from jaxdoa.core.matrices import phasor, squared
from jaxdoa.estimators.inference import ramp

# Log-amplitudes follow Student's t, so that a dead channel costs little more than a weak one.
_AMPLITUDE_DOF = 4.0
# About 10 dB down.
_FAINT_LOG_AMPLITUDE = -1.2
# The log-power of a slot that holds no source. Nothing then depends on it, and no step moves it.
VACANT = -60.0


class Spreads(NamedTuple):
    """The scales of the priors on the sensors' log-amplitudes and phases."""

    amplitude: Array | float
    phase: Array | float


# On purpose: this prior is there to settle what the data cannot, not to shrink what they can.
BROAD = Spreads(0.2, 1.0)


class Parameters(NamedTuple):
    """The sources and the sensors' errors. Also a gradient by them."""

    directions: Directions
    log_powers: Float[Array, " z"]
    log_amplitudes: Float[Array, " n"]
    phases: Float[Array, " n"]

    @property
    def gains(self) -> Complex[Array, " n"]:
        return jnp.exp(self.log_amplitudes) * phasor(self.phases)

    @property
    def present(self) -> Bool[Array, " z"]:
        """Which slots hold a source. They come first."""
        return self.log_powers > VACANT / 2

    def ramp_offsets(self, manifold: Manifold) -> Float[Array, "*coordinates n"]:
        """The x of the ramp. Zeros if no ramp moves all the sources alike, so data settle it."""
        if not manifold.is_ideal:
            return jnp.zeros((*self.directions.shape[:-1], len(self.phases)), self.phases.dtype)
        offsets = manifold.phase_slopes(self.directions[..., :1])[..., 0] / (2 * jnp.pi)
        return offsets if manifold.is_linear else offsets * (self.present.sum() == 1)

    def response(self, manifold: Manifold) -> Complex[Array, "n z"]:
        """diag(g) A diag(√p): what the sensors put out for sources of unit variance."""
        if not manifold.is_ideal:
            return (
                self.gains[:, None]
                * manifold.steering(self.directions)
                * jnp.exp(self.log_powers / 2)
            )
        phases = self.phases[:, None] + manifold.phases(self.directions)
        return jnp.exp(self.log_amplitudes[:, None] + self.log_powers / 2) * phasor(phases)


def phase_votes(params: Parameters, reliability: Array | float = 1.0) -> Float[Array, " n"]:
    """How much each phase says about the ramp, 0 to 1: nothing, if dead or inverted."""
    audible = jax.nn.sigmoid(8 * (params.log_amplitudes - _FAINT_LOG_AMPLITUDE))
    return ramp.inlier_weights(ramp.wrapped(params.phases)) * audible * reliability + 1e-6


def prior_precisions(
    params: Parameters, reliability: Array | float = 1.0, spreads: Spreads = BROAD
) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
    """Of the log-prior's quadratic minoriser here, for the log-amplitudes and the phases."""
    spread = _AMPLITUDE_DOF * spreads.amplitude**2 + params.log_amplitudes**2
    return (_AMPLITUDE_DOF + 1) / spread, phase_votes(params, reliability) / spreads.phase**2


def log_prior(params: Parameters) -> Float[Array, ""]:
    """Up to a constant, chosen to make it 0 for perfect sensors."""
    amplitudes = jnp.log1p((params.log_amplitudes / BROAD.amplitude) ** 2 / _AMPLITUDE_DOF)
    phases = jnp.minimum(params.phases**2, ramp.OUTLYING_PHASE**2) / BROAD.phase**2
    return -((_AMPLITUDE_DOF + 1) * amplitudes + phases).sum() / 2


def settle(
    params: Parameters,
    manifold: Manifold,
    trusted: tuple[int, ...],
    reliability: Array | float = 1.0,
    spreads: Spreads = BROAD,
) -> Parameters:
    """Move the ramp, the common phase and the common gain to where the prior wants them."""
    phases = ramp.wrapped(params.phases)
    line = ramp.fit_ramp(params.ramp_offsets(manifold), phase_votes(params, reliability), trusted)
    phases, shift = ramp.remove_ramp(phases, line)
    weights = line.level if trusted else prior_precisions(params, spreads=spreads)[0]
    level = (weights * params.log_amplitudes).sum() / weights.sum()
    free = ~ramp.is_trusted(trusted, len(phases))
    amplitudes = (params.log_amplitudes - level) * free
    log_powers = params.log_powers + 2 * level * params.present
    return Parameters(params.directions + shift, log_powers, amplitudes, phases * free)


def with_gains(
    params: Parameters,
    gains: Complex[Array, " n"],
    manifold: Manifold,
    trusted: tuple[int, ...],
    reliability: Array | float = 1.0,
    spreads: Spreads = BROAD,
) -> Parameters:
    """The same sources heard through `gains`, settled however steep a ramp those hold."""
    phases, shift = ramp.search_ramp(gains, params.directions, manifold, trusted)
    moved = Parameters(
        params.directions + shift, params.log_powers, jnp.log(squared(gains)) / 2, phases
    )
    return settle(moved, manifold, trusted, reliability, spreads)
