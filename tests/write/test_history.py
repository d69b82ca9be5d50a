import pytest

import drift
from tests.support.story import fine

ROW = "id int, n int, tags array<string>"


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
    settings = {
        "source": {"host": "unused"},
        "output": {"format": fmt, "path": str(tmp_path)},
        "data_retrieval": {"databases": [{"name": "unused", "tables": "t"}]},
    }
    assert drift.erase(settings, "payments", {"id": 1}, spark=spark).done
    assert s.rows("id") == [(2,)]
