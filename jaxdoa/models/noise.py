"""Laws of circular complex noise, independent between samples.

Each is a Gaussian whose variance is drawn anew for every sample, and has unit scale: multiply a
draw by the square root of the noise level. `log_density` takes a sample's power |n|², and is the
density of n over the complex plane.
"""

from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxdoa.core.errors import InputError

Law = TypeVar("Law")


def _pytree(law: type[Law]) -> type[Law]:
    """JAX rebuilds a law from placeholders, such as `vmap`'s axes, so it skips the checks."""
    names = [field.name for field in fields(law)]  # type: ignore[arg-type]

    def rebuild(_: None, values: Any) -> Law:
        rebuilt = object.__new__(law)
        vars(rebuilt).update(zip(names, values, strict=True))
        return rebuilt

    jax.tree_util.register_pytree_node(
        law, lambda self: ([getattr(self, name) for name in names], None), rebuild
    )
    return law


def _require(name: str, value: Any, low: float, high: float, wanted: str) -> None:
    if isinstance(value, jax.core.Tracer):
        return
    is_number = isinstance(value, Real) or (isinstance(value, Array) and value.ndim == 0)
    if not (is_number and low <= value <= high):
        raise InputError(f"{name} must be {wanted}, not {value!r}.")


@_pytree
@dataclass(frozen=True)
class Gaussian:
    """Gaussian noise of unit variance."""

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.normal(key, shape, complex)

    def log_density(self, power: Array) -> Array:
        return -jnp.log(jnp.pi) - power


@_pytree
@dataclass(frozen=True)
class StudentT:
    """Student-t noise with `dof` degrees of freedom. Its variance is dof / (dof - 2), if any."""

    dof: float | Array

    def __post_init__(self) -> None:
        _require("dof", self.dof, 0.1, 1e12, "a finite number, at least 0.1")

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        power_key, phase_key = jax.random.split(key)
        # The power's distribution inverts in closed form, which spares a Gamma's rejection loop.
        tail = jax.random.exponential(power_key, shape)
        power = self.dof / 2 * jnp.expm1(2 * tail / self.dof)
        phase = jax.random.uniform(phase_key, shape, maxval=2 * jnp.pi)
        return jnp.sqrt(power) * jnp.exp(1j * phase)

    def log_density(self, power: Array) -> Array:
        return -jnp.log(jnp.pi) - (self.dof / 2 + 1) * jnp.log1p(2 * power / self.dof)


@_pytree
@dataclass(frozen=True)
class GaussianMixture:
    """Noise of unit variance, but for a `share` of samples whose variance is `ratio`."""

    share: float | Array
    ratio: float | Array

    def __post_init__(self) -> None:
        _require("share", self.share, 0, 1, "a number from 0 to 1")
        _require("ratio", self.ratio, 1, 1e12, "a number from 1 to 1e12")

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        hit_key, noise_key = jax.random.split(key)
        hit = jax.random.bernoulli(hit_key, self.share, shape)
        return Gaussian().sample(noise_key, shape) * jnp.where(hit, jnp.sqrt(self.ratio), 1)

    def log_density(self, power: Array) -> Array:
        quiet = jnp.log1p(-self.share) + Gaussian().log_density(power)
        loud = jnp.log(self.share / self.ratio) + Gaussian().log_density(power / self.ratio)
        return jnp.logaddexp(quiet, loud)


@_pytree
@dataclass(frozen=True)
class AlphaStable:
    """Isotropic alpha-stable noise, which is `Gaussian` at 2. Its density has no closed form."""

    alpha: float | Array

    def __post_init__(self) -> None:
        _require("alpha", self.alpha, 0.1, 2, "a number from 0.1 to 2")

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        angle_key, wait_key, noise_key = jax.random.split(key, 3)
        # Kanter's method, for a positive stable variance with Laplace transform exp(-s^index).
        index, tiny = self.alpha / 2, jnp.finfo(jnp.result_type(float)).eps
        angle = jnp.pi * jax.random.uniform(angle_key, shape, minval=tiny, maxval=1 - tiny)
        wait = jnp.maximum(jax.random.exponential(wait_key, shape), tiny)
        log_variance = (
            jnp.log(jnp.sin(index * angle))
            - jnp.log(jnp.sin(angle)) / index
            + jax.scipy.special.xlogy(1 / index - 1, jnp.sin((1 - index) * angle) / wait)
        )
        return Gaussian().sample(noise_key, shape) * jnp.exp(log_variance / 2)


NoiseLaw = Gaussian | StudentT | GaussianMixture | AlphaStable
