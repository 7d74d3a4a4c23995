"""Geometry, results, and the machinery that every solver shares."""
