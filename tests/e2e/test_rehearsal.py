"""`doctor --rehearse`, where all is well and where the platform changes a value."""

import pytest

import drift
from drift.target.spark_table import SparkTable
from tests.support.story import BOTH

STEPS = ["create, with extreme values", "merge", "add a column", "migrate a column", "roll back"]


def rehearse(t):
    t.create("id int PRIMARY KEY")
    diagnosis = drift.doctor(t.all_settings(), spark=t.spark, rehearse=True)
    versions, *steps = (each for each in diagnosis.findings if each.check == "rehearsal")
    assert f"Spark {t.spark.version}, {t.format}" in versions.message
    return diagnosis, [(each.status, each.message.partition(" (")[0]) for each in steps]


@pytest.mark.parametrize("fmt", [pytest.param(f, marks=pytest.mark.slow) for f in BOTH])
def test_a_rehearsal_takes_every_step_and_leaves_nothing(fmt, table, tmp_path):
    diagnosis, steps = rehearse(table(fmt))

    assert diagnosis.ok
    assert steps == [("ok", step) for step in (*STEPS, "maintain", "clean up")]
    assert list((tmp_path / "lake").iterdir()) == []


def test_a_rehearsal_names_a_column_whose_values_change_and_still_cleans_up(
    table, tmp_path, monkeypatch
):
    create = SparkTable._create

    def shifting(self, write):
        create(self, write)
        self._spark.sql(f"UPDATE {self._table} SET day = DATE '1582-10-15' WHERE id = 3")

    monkeypatch.setattr(SparkTable, "_create", shifting)

    diagnosis, steps = rehearse(table("iceberg"))

    assert not diagnosis.ok
    assert steps[0] == ("problem", f"{STEPS[0]}: These columns do not read back as written: day.")
    assert [status for status, _ in steps[1:]] == [*["skipped"] * 5, "ok"]
    assert list((tmp_path / "lake").iterdir()) == []
