import numpy as np
import pytest

from resect.io.number_tables import read_columns, read_matrix
from resect.runtime.errors import InputError

NAMES = {"x": ["x"], "y": ["y"], "sigma": ["sigma"]}


def saved(tmp_path, text):
    (path := tmp_path / "table.csv").write_bytes(text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,2.5\n3,-4\n",
        "\ufeffY;X\r\n2,5;1\r\n\r\n;\r\n-4;3\r\n",
        "Run 3 of 2024\n\nX (m)\tY (m)\n1\t2.5\n3\t-4",
        "# x y\n  1   2.5\n# a pause\n 3 -4\n",
        "1,2.5\n3,-4\n",
        "x, y\n1.0, 2.5\n3.0, -4\n",
        "time,voltage\n1,2.5\n3,-4\n",
        'name,x,y\nm,m,m\n"a,b","1","2.5"\nc,3,−4\n',
        "P1 1 2.5\nP2 3 -4\n",
    ],
)
def test_columns_as_people_save_them(tmp_path, text):
    columns = read_columns(saved(tmp_path, text), NAMES, ["x", "y"])
    assert {name: own.tolist() for name, own in columns.items()} == {"x": [1, 3], "y": [2.5, -4]}


def test_whole_numbers_between_commas_are_two_columns(tmp_path):
    assert read_columns(saved(tmp_path, "1,2\n3,4\n"), NAMES, ["x", "y"])["y"].tolist() == [2, 4]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y\n1,2\n3,abc\n", "line 3"),
        ("1,abc\n3,4\n5,6\n", "line 1"),
        ("x,y\n1,2\n3,inf\n", "line 3"),
        ("x;y\n1,234;2.5\n", "decimal mark"),
        ("a,b,c\n5,2,3\n", "name the columns"),
        ("1,5,2\n2,7,3\n", "row number"),
        ("x,y\n1,5,2,5\n", "header names 2"),
        ('x,y\n"1,000",2\n500,3\n', "thousands"),
        ("y,t\n1,2\n3,4\n", "name the columns"),
        ("name,x,y\na,1,2\nb,3,4\nTotal,4,6\n\n", "line 4.*totals"),
        ("x,y\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_a_doubtful_table_names_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_columns(saved(tmp_path, text), NAMES, ["x", "y"])


@pytest.mark.parametrize(
    "text", [",1.5,2\n  \n3,,4\n", ",0,1,2\n0,,1.5,2\n1,3,,4\n", "Counts\n;a;b;c\nfirst;NA;1,5;2\nsecond;3;;4\n;;;\n"]
)
def test_a_matrix_keeps_its_gaps(tmp_path, text):
    np.testing.assert_array_equal(read_matrix(saved(tmp_path, text)), [[np.nan, 1.5, 2], [3, np.nan, 4]])


@pytest.mark.parametrize(
    "text",
    [
        "id,2019,2021,2022\na,,1.5,2\nb,3,,4\n",
        ",1,2,3\n1,,1.5,2\n2,3,,4\n",
        ",a,b,c\n0,,1.5,2\n1,3,,4\n",
        '"","V1","V2","V3"\n"1",NA,1.5,2\n"2",3,NA,4\n',
        "user id,a,b,c\n17,?,1.5,2\n5,3,?,4\n",
        "#N/A,1.5,2\n3,#N/A,4\n",
        "id,a,b,c,\n0,,1.5,2,\n1,3,,4,\n",
        "a,b,c,id\n,1.5,2,0\n3,,4,1\n",
        "key,first,,second\nid,a,b,c\n0,,1.5,2\n1,3,,4\n",
    ],
)
def test_numbered_rows_and_columns_are_no_entries(tmp_path, text):
    np.testing.assert_array_equal(read_matrix(saved(tmp_path, text), True), [[np.nan, 1.5, 2], [3, np.nan, 4]])


def test_a_faulty_or_empty_first_row_is_no_title(tmp_path):
    with pytest.raises(InputError, match="line 1"):
        read_matrix(saved(tmp_path, "1,inf,3\n4,5,6\n"))
    assert read_matrix(saved(tmp_path, "name,a,b\np,,\nq,1,2\n")).shape == (2, 2)


def test_units_after_a_space_do_not_shift_the_columns(tmp_path):
    columns = read_columns(saved(tmp_path, "x (m) y (m) sigma [m]\n1 2 0.1\n3 4 0.1\n"), NAMES, ["x", "y"])
    assert columns["y"].tolist() == [2, 4]


@pytest.mark.parametrize("text", ["1990,2000,2020\n,1.5,2\n3,,4\n", "country,2021,2020,2019\na,,1.5,2\nb,3,,4\n"])
def test_years_above_other_numbers_are_a_header(tmp_path, text):
    np.testing.assert_array_equal(read_matrix(saved(tmp_path, text), True), [[np.nan, 1.5, 2], [3, np.nan, 4]])
    with pytest.raises(InputError, match=r"line 1.*header of years or data"):
        read_matrix(saved(tmp_path, "2019,2020,2021\n1950,2100,7\n"), True)


@pytest.mark.parametrize(("separator", "mark"), [",.", ";,", "\t.", " ,"])
def test_a_long_table_is_read_like_a_short_one(tmp_path, separator, mark):
    matrix = np.random.default_rng(0).normal(size=(500, 3)).round(4)
    matrix[:250], matrix[300, 1], matrix[301] = matrix[:250].round(), np.nan, np.nan
    lines = [separator.join(f"{value:g}".replace(".", mark) for value in row) for row in matrix]
    lines[400] = separator.join(f'"{cell}"' for cell in lines[400].replace("-", "−").split(separator))
    lines[350] += f"\n\n# 1{separator}2{separator}3"
    text = "\r\n".join([separator.join(["x", "y", "sigma"]), *lines])
    np.testing.assert_array_equal(read_matrix(saved(tmp_path, text)), matrix)
    with pytest.raises(InputError, match="line 302: the y"):
        read_columns(saved(tmp_path, text), NAMES, ["x", "y"])
    for fault, cause in (("1e31", "at most"), ("x", "plain decimal"), ('"1,5"' if mark == "." else "1.5", "mark")):
        with pytest.raises(InputError, match=cause):
            read_matrix(saved(tmp_path, f"{text}\n1{separator}2{separator}{fault}"))
