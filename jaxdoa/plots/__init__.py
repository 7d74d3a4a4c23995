"""Figures from results. Nothing here uses pyplot or changes matplotlib's settings."""
