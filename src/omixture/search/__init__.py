"""Starting points, and the choice of k."""
