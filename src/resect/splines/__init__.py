"""Splines on quadtrees."""
