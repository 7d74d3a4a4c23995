"""MUSIC: the directions whose steering vectors lie closest to the signal subspace."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Complex, Float

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import add_diagonal, adjoint
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.standard.averaging import average
from jaxdoa.estimators.standard.search import Form, deepest_nulls
from jaxdoa.estimators.standard.sources import describe
from jaxdoa.estimators.standard.subspace import signal_subspace


class NoiseProjector(NamedTuple):
    """Π = I − U Uᴴ on the `used` channels, for a basis U of the signal subspace."""

    basis: Complex[Array, "n z"]
    used: Float[Array, " n"]

    def apply(self, columns: Complex[Array, "n m"]) -> Complex[Array, "n m"]:
        return self.used[:, None] * columns - self.basis @ (adjoint(self.basis) @ columns)

    @property
    def form(self) -> Form:
        return Partial(NoiseProjector.apply, self)

    def matrix(self) -> Complex[Array, "n n"]:
        return add_diagonal(-self.basis @ adjoint(self.basis), self.used)

    def heights(self, nulls: Float[Array, " k"]) -> Float[Array, " k"]:
        """The spectrum aᴴa / aᴴΠa, which is 1 far from every source."""
        return 1 / jnp.maximum(nulls / self.used.sum(), jnp.finfo(nulls.dtype).eps)


def music(
    trial: Trial,
    manifold: Manifold,
    num_sources: int,
    *,
    forward_backward: bool = False,
    smoothing: int = 0,
) -> Fit:
    """The deepest minima of aᴴ Π a."""
    covariance, used = average(trial.covariance, manifold, num_sources, forward_backward, smoothing)
    signal = signal_subspace(covariance, num_sources, trial.num_snapshots)
    projector = NoiseProjector(signal.basis, used)
    nulls = manifold.scan(projector.matrix())
    directions, found = deepest_nulls(projector.form, nulls, manifold, num_sources, anywhere=True)
    fit = describe(trial, manifold, directions, found & signal.present, projector.heights(nulls))
    return fit._replace(steps=signal.steps)
