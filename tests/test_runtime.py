import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from resect.runtime.arrays import median_per_group, rows_of_groups
from resect.runtime.grouping import distinct_pairs, group_by
from resect.runtime.seeds import generator
from resect.runtime.threads import parallel_map, using_threads


@pytest.mark.parametrize("majors", [3, 400])
def test_grouping_agrees_with_numpy(majors):
    rng = np.random.default_rng(majors)
    major, minor = rng.integers(majors, size=2000), rng.integers(50, size=2000)
    np.testing.assert_array_equal(group_by(major, majors)[1], np.argsort(major, kind="stable"))
    starts, minors, places = distinct_pairs(major, minor, majors, 50)
    keys, inverse = np.unique(major * 50 + minor, return_inverse=True)
    np.testing.assert_array_equal(np.repeat(np.arange(majors), np.diff(starts)) * 50 + minors, keys)
    np.testing.assert_array_equal(places, inverse)


def test_group_helpers():
    starts = np.array([0, 3, 3, 11])
    np.testing.assert_array_equal(median_per_group(np.arange(11.0)[::-1], starts), [9, np.nan, 4])
    new_starts, rows = rows_of_groups(starts, np.array([2, 1, 0]), limit=4)
    assert new_starts.tolist() == [0, 4, 4, 7]
    assert rows.tolist() == [3, 5, 7, 9, 0, 1, 2]


def test_nested_maps_run_inline_and_keep_their_order():
    def outer(item):
        assert set(parallel_map(lambda _: threading.get_ident(), range(5))) == {threading.get_ident()}
        return item * item

    with using_threads(3):
        assert parallel_map(outer, range(50)) == [item * item for item in range(50)]


def test_an_error_in_any_thread_reaches_the_caller():
    with using_threads(3), pytest.raises(ZeroDivisionError):
        parallel_map(lambda item: 1 / (item - 37), range(50))


def test_editing_a_callee_in_another_file_recompiles_its_caller(tmp_path):
    callee = "from resect.runtime.kernel import inline\n@inline\ndef f(x):\n    return x + {}\n"
    (tmp_path / "caller.py").write_text(
        "from resect.runtime import progress\nfrom resect.runtime.kernel import kernel\nfrom callee import f\n"
        "g = kernel(lambda x: 2 * f(x))\nwith progress.timing() as t:\n    print(g(1), t.compiled)\n"
    )
    environment = os.environ | {"RESECT_CACHE": str(tmp_path / "cache")}

    def run(constant):
        (tmp_path / "callee.py").write_text(callee.format(constant))
        return subprocess.check_output(
            [sys.executable, "-B", tmp_path / "caller.py"], env=environment, text=True
        ).split()

    assert [run(1), run(1), run(2)] == [["4", "True"], ["4", "False"], ["6", "True"]]


def test_the_cache_survives_two_processes_an_edited_residual_and_a_folder_that_cannot_be_written(tmp_path):
    script = """
import sys
from resect.optimize import *
@residual
def error(x: Scalar):
    return x - float(sys.argv[1])
problem = Problem()
x = problem.variables([0.0])
problem.add(error, x)
print(round(problem.solve(Options(linear_solver="cholesky"))[x[0]], 4))
"""

    def start(target, cache):
        environment = os.environ | {"RESECT_CACHE": str(cache)}
        return subprocess.Popen(
            [sys.executable, "-c", script, target], env=environment, stdout=subprocess.PIPE, text=True
        )

    (tmp_path / "file").touch()
    for runs in ([("2", tmp_path), ("2", tmp_path)], [("3", tmp_path), ("4", tmp_path / "file" / "cache")]):
        assert [float(run.communicate()[0]) for run in [start(*run) for run in runs]] == [float(run[0]) for run in runs]


def test_any_integer_is_a_seed_and_an_ordinary_one_is_numpys():
    assert all(generator(seed).random() == np.random.default_rng(seed).random() for seed in (0, 7, 2**31 - 1))
    assert len({generator(seed).random() for seed in (-1, -2, 10**30)}) == 3
