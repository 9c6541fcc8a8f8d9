"""Rotations, poses and cameras, each written once for both tracing and arrays."""
