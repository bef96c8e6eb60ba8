"""Running a method from its options to its draws."""
