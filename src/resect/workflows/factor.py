"""Factorise a matrix in a file."""

from pathlib import Path
from typing import Any

from resect.fit.low_rank import factorize
from resect.io.atomic import check_output
from resect.io.matrices import MATRIX_SUFFIXES, read_weighted_matrix, write_matrix


def factor_file(source: Path, rank: int, out: Path | None, **options: Any) -> dict[str, Any]:
    """Returns what `resect factor --json` prints. The options are `factorize`'s."""
    if out:
        check_output(out, source, suffixes=MATRIX_SUFFIXES)
    matrix, weights = read_weighted_matrix(source)
    result = factorize(matrix, rank, weights=weights, **options)
    if out:
        write_matrix(out, result.matrix, U=result.left, V=result.right)
    return {
        "shape": list(matrix.shape),
        "rank": rank,
        "rms": result.rms,
        "cost": result.cost,
        "starts": result.starts,
        "agreeing": result.agreeing,
        "undetermined_rows": (result.undetermined_rows + 1).tolist(),
        "undetermined_columns": (result.undetermined_columns + 1).tolist(),
    }
