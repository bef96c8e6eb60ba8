"""A block's values in the form that the kernels read: dense, sparse or coded as levels."""

from omixture.data.designs.base import Design, as_dense
from omixture.data.designs.levels import LevelDesign
from omixture.data.designs.powers import PowerDesign, power_design

__all__ = ["Design", "LevelDesign", "PowerDesign", "as_dense", "power_design"]
