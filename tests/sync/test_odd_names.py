"""A name is text: in T-SQL, Spark SQL, paths, the terminal, alerts and the report."""

import json
from pathlib import Path

import pytest

import drift
from drift.cli.main import main
from tests.support.story import fine

TABLE = "../../a]'\"`\\${env:HOME} <img src=x> [bold]\x1b[2J"
COLUMN = "../c]'\"`\\${env:HOME} <img src=y>\x1b[2J"


@pytest.mark.parametrize("fmt", ["iceberg", pytest.param("delta", marks=pytest.mark.slow)])
def test_an_odd_name_stays_text_from_the_sync_to_all_that_shows_it(table, fmt, tmp_path, capsys):
    t = table(fmt, TABLE, on_schema_drift_action="migrate_target")
    column, alerts, file = f"[{COLUMN.replace(']', ']]')}]", [], tmp_path / "s.yaml"
    file.write_text(json.dumps(t.all_settings()))
    t.create(f"id int PRIMARY KEY, {column} int", "(1, 5)")
    fine(t.run(drift.sync))
    t.sql(
        f"ALTER TABLE {{t}} ALTER COLUMN {column} varchar(11)", f"UPDATE {{t}} SET {column} = 'x'"
    )

    assert COLUMN in t.run(drift.sync, on_event=alerts.append).error
    assert main(["status", "-c", str(file)]) == 1
    assert main(["sync", "-c", str(file)]) == 0
    assert main(["history", "-c", str(file), t.full_name]) == 0

    assert t.rows("id", COLUMN) == [(1, "x")]
    assert Path(t.path).resolve().parent == tmp_path / "lake"
    assert sorted(each.name for each in tmp_path.iterdir()) == ["lake", "s.yaml"]
    assert [alert.table for alert in alerts] == [t.full_name]
    shown = "".join(capsys.readouterr())
    assert "\x1b" not in shown
    for name in (TABLE, COLUMN):
        assert name.replace("\x1b", r"\x1b") in shown
    html = drift.report(file).html
    assert "<img" not in html
    assert "${env:HOME} &lt;img src=x&gt;" in html
    assert "${env:HOME} &lt;img src=y&gt;" in html
