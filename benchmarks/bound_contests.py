"""Contests of the bounds: a sweep of the sources' power, for two close sources on 10 sensors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxdoa
from benchmarks.contests import Contest
from benchmarks.floors import bound_work
from benchmarks.peers import each
from benchmarks.tasks import Settings
from jaxdoa.bounds import density_crb, gaussian_crb

_ARRAY, _ANGLES, _SNAPSHOTS = jaxdoa.SensorArray.uniform_line(10), np.array([110.0, 120.0]), 30
_OFFSETS = np.asarray(_ARRAY.offsets)
_DENSITY_SAMPLES = 100_000


def named_model(model: str, settings: Settings, levels: int = 10_000, **options: Any) -> Contest:
    """`crb`, beside the closed form where the model has one."""

    def solve(powers: np.ndarray) -> Any:
        covariances = powers[:, None, None] * np.eye(len(_ANGLES))
        return jaxdoa.crb(_ARRAY, _ANGLES, covariances, 1.0, _SNAPSHOTS, model, **options).std

    contest = _sweep(solve, levels)
    if options or model == "uncorrelated":
        return contest
    closed_form = each(partial(_closed_form, model=model))
    return contest._replace(peers={"closed form in a NumPy loop": lambda: closed_form})


def own_moments(settings: Settings) -> Contest:
    """`gaussian_crb` of the uncorrelated model, written as a user would."""

    def moments(unknown: dict[str, Any]) -> tuple[Any, Any]:
        a = jnp.exp(2j * jnp.pi * jnp.outer(_OFFSETS, jnp.cos(jnp.deg2rad(unknown["angles"]))))
        return 0, (a * unknown["powers"]) @ a.conj().T + unknown["noise"] * jnp.eye(len(a))

    def bound(power: Any) -> Any:
        truth = {"angles": _ANGLES, "powers": power * jnp.ones(len(_ANGLES)), "noise": 1.0}
        return gaussian_crb(moments, truth, _SNAPSHOTS).std["angles"]

    return _sweep(jax.jit(jax.vmap(bound)), 1000)


def own_density(settings: Settings) -> Contest:
    """`density_crb` of a Cauchy law's centre and width, over a sweep of the width."""
    samples = np.random.default_rng(settings.seed).standard_cauchy(_DENSITY_SAMPLES)

    def log_density(unknown: Any, sample: Any) -> Any:
        return jax.scipy.stats.cauchy.logpdf(sample, *unknown)

    def bound(width: Any) -> Any:
        return density_crb(log_density, width * jnp.array([0, 1]), width * samples).std

    return _sweep(jax.jit(jax.vmap(bound)), 32)


def _sweep(solve: Callable[[np.ndarray], Any], levels: int) -> Contest:
    work = partial(bound_work, len(_ARRAY), len(_ANGLES))
    return Contest(np.logspace(-1, 2, levels), None, lambda x: np.asarray(solve(x)), work, {})


def _closed_form(power: float, model: str) -> np.ndarray:
    """In degrees, for equal independent sources in unit noise."""
    radians = np.deg2rad(_ANGLES)
    a = np.exp(2j * np.pi * _OFFSETS[:, None] * np.cos(radians))
    d = -2j * np.pi * _OFFSETS[:, None] * np.sin(radians) * a
    overlaps, across = a.conj().T @ a, a.conj().T @ d
    curvature = d.conj().T @ d - across.conj().T @ np.linalg.solve(overlaps, across)
    signal = power * np.eye(len(_ANGLES))
    if model == "stochastic":
        signal = power**2 * np.linalg.solve(np.eye(len(_ANGLES)) + power * overlaps, overlaps)
    variances = np.diag(np.linalg.inv((curvature * signal.T).real)) / (2 * _SNAPSHOTS)
    return np.rad2deg(np.sqrt(variances))
