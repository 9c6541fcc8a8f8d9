"""Whole jobs, from paths to paths."""
