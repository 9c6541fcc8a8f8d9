"""Sparse nonlinear least squares: residuals are written once in Python, and their Jacobians derived and compiled."""

from resect.geometry.manifolds import Pose2, Similarity3, UnitVector3
from resect.geometry.object_centered import object_centered_projection
from resect.geometry.rotations import Pose3, Rotation3
from resect.optimize.levenberg_marquardt import Options
from resect.optimize.likelihoods import Likelihood, Poisson
from resect.optimize.losses import L1, Cauchy, Huber, Truncated, Tukey
from resect.optimize.problem import Problem
from resect.optimize.residuals import batched, between, prior, residual
from resect.optimize.solution import NotConverged, Solution
from resect.symbolic import functions as math
from resect.symbolic.grids import Grid
from resect.symbolic.scalar import Scalar, where
from resect.symbolic.values import Matrix, Matrix3, Vector, Vector2, Vector3

__all__ = [
    "L1", "Cauchy", "Grid", "Huber", "Likelihood", "Matrix", "Matrix3", "NotConverged", "Options", "Poisson", "Pose2",
    "Pose3", "Problem", "Rotation3", "Scalar", "Similarity3", "Solution", "Truncated", "Tukey", "UnitVector3", "Vector",
    "Vector2", "Vector3", "batched", "between", "math", "object_centered_projection", "prior", "residual", "where",
]  # fmt: skip
