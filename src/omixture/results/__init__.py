"""What is computed from a fit's draws."""
