"""A first load is cut into files, so that a later merge rewrites only those that it touches."""

import pytest

import drift
from drift.target import writes
from tests.support import lake

ROWS = 120_000


@pytest.mark.parametrize(
    ("rows", "columns", "expected"),
    [(100, 8, 500_000), (10_000_000, 8, 500_000), (50_000, 500, 8000), (640_000_000, 8, 10**7)],
)
def test_files_are_neither_tiny_nor_many(rows, columns, expected):
    assert writes.rows_per_file(rows, columns) == expected


@pytest.fixture
def load(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(writes, "_FEWEST_VALUES_PER_FILE", 60_000)

    def write(fmt, first=0, **settings):
        rows = spark.range(first, ROWS, 1, 1).selectExpr("id", f"xxhash64(id, {first}) AS v")
        drift.write(rows, tmp_path / "t", format=fmt, primary_key="id", **settings)
        return lake.data_files(fmt, str(tmp_path / "t"))

    return write


@pytest.mark.ci
@pytest.mark.parametrize("fmt", ["delta", "iceberg"])
def test_a_change_of_the_newest_row_rewrites_one_of_the_files(load, fmt):
    before, after = load(fmt), load(fmt, first=ROWS - 1)
    assert len(before) >= 4
    assert (len(before - after), len(after - before)) == (1, 1)


def test_a_size_that_the_user_has_set_wins(load):
    assert len(load("iceberg", table_properties={"write.target-file-size-bytes": 2**30})) == 1
