"""Sparse symmetric positive definite systems: solvers, preconditioners for SciPy, and their spectra."""

from typing import TYPE_CHECKING

from resect.runtime.lazy import lazy_names

if TYPE_CHECKING:
    from resect.linear.eigenvalues import Spectrum, spectrum
    from resect.linear.preconditioners import diagonal, hierarchical_basis, incomplete_cholesky, multigrid, multilevel
    from resect.linear.solver import Solver, iterates, solve

__all__ = [
    "Solver",
    "Spectrum",
    "diagonal",
    "hierarchical_basis",
    "incomplete_cholesky",
    "iterates",
    "multigrid",
    "multilevel",
    "solve",
    "spectrum",
]
__getattr__, __dir__ = lazy_names(__name__, __file__)
