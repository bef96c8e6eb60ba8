"""Reading, checking and aligning omics tables."""

from omixture.data.alignment import align
from omixture.data.blocks import Block, Dataset, Kind, Schema
from omixture.data.conforming import conform
from omixture.data.tables import LabelledMatrix

__all__ = ["Block", "Dataset", "Kind", "LabelledMatrix", "Schema", "align", "conform"]
