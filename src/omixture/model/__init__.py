"""The joint distribution, and its declaration in PyMC."""
