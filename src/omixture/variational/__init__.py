"""Approximations to the posterior: exact coordinate ascent, and PyMC's ADVI."""
