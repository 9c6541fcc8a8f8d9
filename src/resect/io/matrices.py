"""Matrices with gaps: a text table with empty cells, .npy with NaN, or MATLAB's .mat with M and W."""

import warnings
from pathlib import Path

import numpy as np

from resect.io.atomic import replacing
from resect.io.number_tables import read_matrix
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

MATRIX_SUFFIXES = (".csv", ".npy", ".mat")


def _stored(path: Path) -> tuple[Array, Array | None]:
    if path.suffix.lower() == ".npy":
        return np.load(path, mmap_mode="r"), None  # mapped, so that a false header claims no memory
    from scipy.io import loadmat
    from scipy.sparse import issparse

    found = loadmat(path, variable_names=["M", "W"], appendmat=False)
    if "M" not in found:
        raise ValueError("it has no variable M")
    matrix, weights = (own.toarray() if issparse(own) else own for own in (found["M"], found.get("W")))
    return matrix, weights


def read_weighted_matrix(path: Path) -> tuple[Array, Array | None]:
    """The matrix, and its weights if the file has any."""
    if path.suffix.lower() not in (".npy", ".mat"):
        return read_matrix(path, skip_ids=True), None
    try:
        with warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning):
            matrix, weights = _stored(path)
            return np.array(matrix, float), None if weights is None else np.array(weights, float)
    except Exception as error:  # SciPy's reader has no error type of its own for a damaged file
        raise InputError(f"{path} cannot be read as a matrix of real numbers: {error}") from None


def write_matrix(path: Path, matrix: Array, **more: Array) -> None:
    """Only .mat has room for more than the matrix, which it calls M."""
    with replacing(path) as new, new.open("wb") as file:
        if path.suffix.lower() == ".npy":
            np.save(file, matrix)
        elif path.suffix.lower() == ".mat":
            from scipy.io import savemat

            savemat(file, {"M": matrix, **more})
        else:
            file.writelines((",".join(map(repr, row.tolist())).replace("nan", "") + "\n").encode() for row in matrix)
