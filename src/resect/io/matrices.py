"""Matrices with gaps: a text table with empty cells, .npy with NaN, or MATLAB's .mat with M and W."""

import warnings
from io import BytesIO
from pathlib import Path

import numpy as np

from resect.io.atomic import replacing
from resect.io.matlab import read_matlab
from resect.io.number_tables import read_matrix
from resect.io.numbers import LARGEST
from resect.runtime.arrays import Array
from resect.runtime.errors import InputError

MATRIX_SUFFIXES = (".csv", ".npy", ".mat")


def _stored(path: Path) -> tuple[Array, Array | None]:
    if path.suffix.lower() == ".npy":
        return np.load(path, mmap_mode="r"), None  # mapped, so that a false header claims no memory
    if 0 in (data := path.read_bytes())[:4]:  # version 4 has no text at its head, and SciPy reads it in Python
        from scipy.io import loadmat

        found = loadmat(BytesIO(data), variable_names=["M", "W"])
        found = {name: own.toarray() if hasattr(own, "toarray") else own for name, own in found.items()}
    else:
        found = read_matlab(data, ["M", "W"])
    if "M" not in found:
        raise ValueError("it has no variable M")
    return found["M"], found.get("W")


def read_weighted_matrix(path: Path) -> tuple[Array, Array | None]:
    """The matrix, and its weights if the file has any."""
    if path.suffix.lower() not in (".npy", ".mat"):
        return read_matrix(path, skip_ids=True), None
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):  # as of complex numbers
            matrix, weights = _stored(path)
            matrix, weights = np.array(matrix, float), None if weights is None else np.array(weights, float)
    except Exception as error:  # NumPy and SciPy have no error type of their own for a damaged file
        raise InputError(f"{path} cannot be read as a matrix of real numbers: {str(error)[:200]}") from None
    if any(np.any((np.abs(own) > LARGEST) & np.isfinite(own)) for own in (matrix, weights) if own is not None):
        raise InputError(f"{path} holds a number beyond {LARGEST:g}; write a gap as NaN")
    return matrix, weights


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
