"""Bounds in closed form, in NumPy, and the miscalibrated array that several tests share."""

import numpy as np

LINE = np.arange(10) / 2
GAINS = (1 + np.array([0, 0.15, 0.3, 0.2, 0.25, -0.2, -0.2, -0.3, 0.3, -0.15])) * np.exp(
    1j * np.deg2rad([0, -20, -30, -40, -15, 35, 25, 20, 40, 15])
)
_VARIANCES = np.array([6, 2, 0.5, 2.5, 3, 1, 5.5, 10, 4, 8])
NOISE = np.abs(GAINS) ** 2 * _VARIANCES
POWER_AT_5_DB = 10**0.5 / np.mean(1 / _VARIANCES)


def steering(positions, angles):
    return np.exp(2j * np.pi * np.outer(positions, np.cos(np.deg2rad(angles))))


def closed_form(positions, angles, sources, noise, snapshots, model="stochastic"):
    """Stoica and Nehorai's two bounds for white noise, in degrees."""
    response = steering(positions, angles)
    slopes = response * 2j * np.pi * np.outer(positions, np.sin(np.deg2rad(angles)))
    outside = np.linalg.qr(response, "complete")[0][:, len(angles) :].conj().T @ slopes
    if model == "stochastic":
        overlaps = response.conj().T @ response
        inner = noise * np.eye(len(angles)) + overlaps @ sources
        sources = sources - noise * sources @ np.linalg.inv(inner)
    information = 2 * snapshots / noise * (outside.conj().T @ outside * sources.T).real
    return np.rad2deg(np.sqrt(np.diag(np.linalg.inv(information))))
