"""Symmetric positive definite systems: tiny dense ones inside kernels, and block-sparse ones."""
