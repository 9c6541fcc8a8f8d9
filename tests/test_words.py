import math
from decimal import Decimal

import numpy as np
import pytest

from resect.io.words import Words


def test_numbers_are_rounded_as_python_rounds_them():
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 0x7FF0 << 48, 20_000).view(float)
    values = np.concatenate([anything, -rng.normal(size=20_000) * 10.0 ** rng.integers(-8, 9, 20_000)]).tolist()
    texts = [layout % value for layout in ("%r", "%.18e", "%.6f", "%+.3E", "%.25g") for value in values]
    ties = [(Decimal(value) + Decimal(math.nextafter(value, math.inf))) / 2 for value in values[::4]]
    texts += [f"{tie:.{digits}e}" for tie in ties for digits in (16, 17, 18)]
    texts += [f"{2**53 + k}{ending}" for k in range(9) for ending in ("", ".0", "000", "e0")]
    texts += ["0e999", "5.", ".5", "1e-400", "0." + "0" * 400 + "1e400", "9" * 19, "9" * 20, "1e-" + "9" * 30]
    np.testing.assert_array_equal(Words("\n".join(texts).encode()).values, list(map(float, texts)))


@pytest.mark.parametrize(
    "word", ["nan", "inf", "1e999", "1e", "e5", ".", "-", "1.2.3", "1,5", "--1", "1e+", "0x1", "1_0"]
)
def test_anything_else_is_an_odd_word(word):
    words = Words(f"1\r\n\n 2\t{word}  3".encode())
    np.testing.assert_array_equal(words.values, [1, 2, np.nan, 3])
    assert words.odd_words(8).tolist() == [word.encode()] and words.starts.tolist() == [0, 1, 1, 4]


def test_cells_may_be_empty_or_quoted():
    words = Words(b'"a;b"; 1,5 ;;"2";\n \n# 3;4 5', ";", ",")
    np.testing.assert_array_equal(words.values, [np.nan, 1.5, np.nan, 2, np.nan, np.nan, np.nan])
    assert words.odd_words(4).tolist() == [b"a;b", b"", b"", b"# 3", b"4 5"]
    assert words.comments().tolist() == [False, False, True] and words.line(2) == b"# 3;4 5"
