"""Bayesian integrative clustering for multi-omics data."""
