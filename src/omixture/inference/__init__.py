"""The algorithms, as plain functions of a generator, a joint and a state, and the PyMC steps that call them."""
