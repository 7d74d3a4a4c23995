"""The bound at one point of a sweep, and the cause of each infinity in it."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdoa.bounds import directions
from jaxdoa.bounds.fisher import invert_fisher
from jaxdoa.bounds.result import Bound, Missing
from jaxdoa.bounds.unknowns import Point, Unknowns, inverse_ranges, snapshot_fisher
from jaxdoa.core.matrices import add_diagonal, diagonal, rescale


def bound_at(
    sensors: directions.TracedArray,
    fixed: Array | None,
    point: Point,
    weights: Array,
    unknowns: Unknowns,
) -> Bound:
    """Each row of `fixed` is a combination of the unknowns that is known.

    `weights` turn Gaussian noise's information into the law's.
    """
    fisher = point.num_snapshots * rescale(snapshot_fisher(sensors, point, unknowns), weights)
    prior = unknowns.on_phases(jnp.deg2rad(point.phase_std) ** -2)
    inverse = invert_fisher(add_diagonal(fisher, prior), fixed)
    # Traced values could not be checked beforehand.
    powers = diagonal(point.source_covariance)
    is_possible = (point.noise > 0).all() & (powers >= 0).all() & (point.num_snapshots > 0)
    std = unknowns.split(jnp.where(is_possible, inverse.std, jnp.nan))
    truth = unknowns.true_directions(sensors, point)
    by_source = std.directions.reshape(-1, unknowns.num_sources)
    angle_std = _scaled(by_source[: unknowns.ways], truth.degrees_per_unit)
    # The bound grows without limit toward these points, which the matrix at them does not show.
    twins = directions.coincide(sensors.steering(truth.vectors, inverse_ranges(sensors, point)))
    angle_std, *elevation_std = jnp.where(truth.is_blind | twins, jnp.inf, angle_std)
    stds = (
        angle_std,
        _scaled(unknowns.by_channel(std.amplitudes), jnp.abs(point.gains)),
        jnp.rad2deg(unknowns.by_channel(std.phases)),
        _scaled(std.noise, point.noise),
    )
    causes = _causes(point, unknowns, truth.is_blind, *stds, *elevation_std)
    bound = Bound(*stds, causes, *elevation_std)
    if point.ranges is None:
        return bound
    is_lost = twins | jnp.isinf(point.ranges)
    per_unit = jnp.where(is_lost, 1, point.ranges) ** 2 / sensors.wavelength
    return bound._replace(range_std=jnp.where(is_lost, jnp.inf, _scaled(by_source[-1], per_unit)))


def _scaled(std: Array, factor: Array) -> Array:
    """A product that keeps infinity, and keeps it out of the gradients of the other entries."""
    return jnp.where(jnp.isinf(std), jnp.inf, jnp.where(jnp.isinf(std), 0, std) * factor)


def _causes(point: Point, unknowns: Unknowns, is_blind: Array, *stds: Array) -> Array:
    """Name the cause of each infinity. Nothing here decides what is infinite."""
    num_trusted = unknowns.num_sensors - len(unknowns.uncertain)
    is_tilt_free = (unknowns.ramp_is_free and bool(unknowns.uncertain)) & jnp.isinf(point.phase_std)
    ramp = is_tilt_free * int(Missing.RAMP)
    reference = (num_trusted == 0) * int(Missing.REFERENCE)
    deaf = (point.gains == 0) * int(Missing.SIGNAL)
    silent = (diagonal(point.source_covariance) == 0) * int(Missing.SIGNAL)
    by_angle = ramp | silent | is_blind * int(Missing.OFF_AXIS)
    suspects: list[Any] = [by_angle[0], reference | deaf, ramp | reference | deaf, 0, *by_angle[1:]]
    found = [
        jnp.where(jnp.isinf(std), jnp.where(suspect == 0, int(Missing.SENSORS), suspect), 0)
        for std, suspect in zip(stds, suspects, strict=True)
    ]
    # Each field's causes are joined by "or", and kept as floats, which is all `in_float64` returns.
    bits = np.array(list(Missing))
    return jnp.stack([(cause[:, None] & bits).max(axis=0).sum() for cause in found]).astype(float)
