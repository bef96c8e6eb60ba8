"""Markov chain moves, as plain functions of a generator, the joint and a state. None needs PyMC."""
