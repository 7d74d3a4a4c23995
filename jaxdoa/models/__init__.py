"""Means, covariances and log-likelihoods, shared by estimators, bounds and simulation."""
