from pathlib import Path

import pytest

import drift
from drift.run import staging
from tests.support.story import fine


@pytest.mark.parametrize("fmt", [pytest.param("delta", marks=pytest.mark.slow), "iceberg"])
def test_a_staged_load_resumes_and_is_published_in_one_commit(table, monkeypatch, fmt):
    monkeypatch.setattr(staging, "ROUNDS", 4)
    t = table(fmt, "Long", stage_above_rows=99)
    t.create("id int PRIMARY KEY, [small n] tinyint")
    t.sql("INSERT INTO {t} SELECT value, 0 FROM GENERATE_SERIES(1, 100)")
    settings = t.all_settings()
    settings["source"] |= {"max_connections": 1, "retries": 0}
    t.box.cut_connection(r"\[Long\].*_drift_range >= \d+ AND _drift_range >= ")

    assert not drift.sync(settings, spark=t.spark).ok
    assert not Path(t.path).exists()

    t.sql("UPDATE {t} SET [small n] = 1 WHERE id = 1", "DELETE FROM {t} WHERE id = 2")
    t.forget_queries()
    result = fine(drift.sync(settings, spark=t.spark).tables[0])

    assert ["_drift_range" in query for query in t.reads()] == [True, True, False]
    assert (result.rows_written, result.rows_deleted) == (101, 1)
    assert t.rows() == [(1, 1), *((n, 0) for n in range(3, 101))]
    assert sorted(path.name for path in Path(t.lake.path).iterdir()) == sorted(
        ["_drift", t.full_name]
    )
