import pytest

import drift
from tests.support.story import fine

ROW = "id int, n int, tags array<string>"


def settings_of(fmt, folder):
    return {
        "source": {"host": "unused"},
        "output": {"format": fmt, "path": str(folder)},
        "data_retrieval": {"databases": [{"name": "unused", "tables": "t"}]},
    }


@pytest.mark.parametrize(
    "fmt",
    [pytest.param("delta", marks=pytest.mark.slow), pytest.param("iceberg", marks=pytest.mark.ci)],
)
def test_a_dataframe_gives_versions_and_a_key_can_be_erased(sink, spark, tmp_path, fmt):
    s = sink(fmt, primary_key="id", write="history")
    fine(s.write(ROW, "(1, 1, array('a'))", "(2, 2, array('b'))"))
    assert fine(s.write(ROW, "(1, 1, array('a'))")).status == "unchanged"
    fine(s.write(ROW, "(1, 10, array('a'))", complete=True))
    rows = s.rows("id", "n", "_drift_valid_to")
    assert [(*row, end is None) for *row, end in rows] == [
        *((1, 1, False), (1, 10, True), (2, 2, False))
    ]
    settings = settings_of(fmt, tmp_path)
    assert drift.erase(settings, "payments", {"id": 1}, spark=spark).done
    assert s.rows("id") == [(2,)]


@pytest.mark.slow
def test_some_rows_cannot_begin_versions_by_a_key_that_the_stored_ones_lack(sink, spark, tmp_path):
    s, wider = sink("iceberg", primary_key="id", write="history"), "id int, code int"
    fine(s.write("id int", "(1)"))
    assert s.write(wider, "(1, 7)", primary_key="code").status == "held"
    settings = settings_of("iceberg", tmp_path)
    drift.approve(settings, "payments", spark=spark)
    assert "complete=True" in s.write(wider, "(1, 7)", primary_key="code").error
    fine(s.write(wider, "(1, 7)", primary_key="code", complete=True))
    ended = {code: bool(end) for code, end in s.rows("code", "_drift_valid_to")}
    assert ended == {None: True, 7: False}
