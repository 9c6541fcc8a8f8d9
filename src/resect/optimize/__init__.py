"""Sparse nonlinear least squares: residuals are written once in Python, and their Jacobians derived and compiled."""
