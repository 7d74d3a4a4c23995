"""Fits sources and sensor errors: a start on the grid, then Fisher scoring off it."""
