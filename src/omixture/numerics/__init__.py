"""Compiled building blocks that know nothing about mixtures."""
