import pytest

from drift.rows.disputed import disputed
from drift.rows.keys import Key

KEY = Key(("id",), (None,))
SAME = "(1, 5, 5), (2, 6, NULL)"


def rows(spark, values, names="id, a, b"):
    return spark.sql(f"SELECT * FROM VALUES {values} AS v({names})")


def kept(incoming, stored, key=KEY):
    sides = disputed(incoming, stored, key=key, columns=incoming.columns)
    return [sorted(row[0] for row in side.collect()) for side in sides]


def test_only_keys_that_differ_are_left(spark):
    incoming = f"{SAME}, (3, 1, NULL), (4, 1, 2), (5, 0, NULL), (6, 1, 1), (7, 1, 1)"
    stored = f"{SAME}, (3, NULL, 1), (4, 2, 1), (5, 0, 0), (6, 1, 1), (6, 1, 1), (8, 1, 1)"

    assert kept(rows(spark, incoming), rows(spark, stored)) == [
        [3, 4, 5, 6, 7],
        [3, 4, 5, 6, 6, 8],
    ]
    assert kept(rows(spark, SAME), rows(spark, SAME)) == [[], []]


def test_rows_without_a_key_count_as_often_as_they_occur(spark):
    twice = rows(spark, f"{SAME}, (1, 5, 5)")
    assert kept(twice, rows(spark, SAME), Key((), ())) == [[1, 1], [1]]


def test_a_marked_row_differs_from_a_live_one(spark):
    stored = rows(spark, "(1, NULL), (2, current_timestamp())", "id, _drift_deleted_at")
    assert kept(rows(spark, "(1), (2)", "id"), stored) == [[2], [2]]


def test_both_spellings_of_a_key_stay_together(spark):
    key = Key(("id",), ("Latin1_General_CI_AS",))
    incoming, stored = rows(spark, "('a'), ('B')", "id"), rows(spark, "('a'), ('b ')", "id")
    assert kept(incoming, stored, key) == [["B"], ["b "]]


@pytest.mark.parametrize(("one", "other"), [("1.0", "0.10"), ("array(1, NULL)", "array(NULL, 1)")])
def test_values_whose_hashes_would_meet_are_not_screened(spark, one, other):
    sides = (rows(spark, f"(1, {value})", "id, a") for value in (one, other))
    assert kept(*sides) == [[1], [1]]
