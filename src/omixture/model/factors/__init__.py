"""Correlated features, through latent factors."""
