"""Tables checked, and aligned as numeric blocks."""

from omixture.data.alignment import align

__all__ = ["align"]
