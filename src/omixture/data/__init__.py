"""Reading, checking and aligning omics tables."""

from omixture.data.alignment import align
from omixture.data.blocks import Block, Dataset, Kind, Schema
from omixture.data.conforming import conform
from omixture.data.reading import Tables, read, read_annotations
from omixture.data.tables import LabelledMatrix
from omixture.data.writing import write_back

__all__ = [
    "Block",
    "Dataset",
    "Kind",
    "LabelledMatrix",
    "Schema",
    "Tables",
    "align",
    "conform",
    "read",
    "read_annotations",
    "write_back",
]
