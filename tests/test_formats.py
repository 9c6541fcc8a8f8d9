import bz2
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from resect.io.atomic import replacing_together
from resect.io.matrices import read_weighted_matrix
from resect.io.numbers import read_bytes
from resect.io.paths import read_path
from resect.runtime.errors import InputError
from resect.workflows.surface_sources import read_cloud


@pytest.mark.parametrize("options", [{}, {"do_compression": True}, {"format": "4"}])
@pytest.mark.parametrize("kind", [np.float64, np.float32, np.uint8, np.int16])
def test_matlab_files_as_scipy_writes_them(tmp_path, options, kind):
    matrix = np.random.default_rng(0).integers(0, 3, (5, 7)).astype(kind)
    weights = scipy.sparse.csc_array(matrix / 2)
    scipy.io.savemat(tmp_path / "a.mat", {"note": "text", "M": matrix, "W": weights}, **options)
    np.testing.assert_array_equal(read_weighted_matrix(tmp_path / "a.mat"), [matrix, matrix / 2])
    scipy.io.savemat(tmp_path / "a.mat", {"M": matrix * 1j}, **options)
    with pytest.raises(InputError, match="real numbers"):
        read_weighted_matrix(tmp_path / "a.mat")


def test_missing_heights_are_unmeasured(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z\n0,0,\n1,0,2\n0,1,NaN\n1,1,3\n2,2,-1.7976931348623157e308\n")
    cloud = read_cloud(tmp_path / "a.csv", None)
    assert cloud.points.tolist() == [[1, 0, 2], [1, 1, 3]] and cloud.unmeasured == 3


@pytest.mark.parametrize("stop", range(6))
def test_files_that_belong_together_are_never_mixed(tmp_path, monkeypatch, stop):
    outs, rename, seen = [tmp_path / name for name in "abc"], Path.replace, []
    for out in outs[:2]:
        out.write_text("old")

    def interrupted(source, target):
        rename(source, target)
        seen.append({out.read_text() for out in outs if out.exists()})
        if len(seen) == stop + 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with suppress(KeyboardInterrupt), replacing_together(*outs) as news:
        for new in news:
            new.write_text("new")
    assert max(map(len, seen)) == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == (["old"] * 2 if stop < 5 else ["new"] * 3)


def test_small_files_that_stand_for_huge_ones_are_refused(tmp_path):
    groups = [f'<g id="g{k + 1}">' + f'<use href="#g{k}"/>' * 10 + "</g>" for k in range(9)]
    (tmp_path / "a.svg").write_text(f'<svg width="9" height="9"><path id="g0" d="M0 0L1 1"/>{"".join(groups)}</svg>')
    with pytest.raises(InputError, match="too many copies"):
        read_path(tmp_path / "a.svg")
    (tmp_path / "a.bz2").write_bytes(bz2.compress(bytes(5 << 20)))
    with pytest.raises(InputError, match="expands"):
        read_bytes(tmp_path / "a.bz2")
