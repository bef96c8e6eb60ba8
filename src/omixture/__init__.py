"""Bayesian integrative clustering for multi-omics data."""

import lazy_loader

# Public names are listed in __init__.pyi and imported on first use, so that `import omixture` is quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
