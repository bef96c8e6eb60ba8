"""Reading, checking and aligning omics tables."""
