"""Hypothesis tests: for a source, for impulses, for dependent snapshots and for a poor fit."""
