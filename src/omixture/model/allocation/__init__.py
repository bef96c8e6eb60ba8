"""What is known of the labels before the blocks are seen."""

from omixture.model.allocation.whole import Allocation, HeldAllocation

__all__ = ["Allocation", "HeldAllocation"]
