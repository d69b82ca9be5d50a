"""The twelve cells: three parts of a contract, each in four modes."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from unittest.mock import patch

import pytest
from pydantic import Field, create_model

import drift
from tests.support.story import fine
from tests.write.conftest import Sink

APPLY = "drift.replication.executor.Executor._apply"
MODES = ("evolve", "freeze", "discard_row", "discard_value")
FIRST = ("id int, amount int", "(1, 10)")
SECOND = {
    "columns": ("id int, amount int, note string", "(1, 11, 'new')", "(2, 20, NULL)"),
    "data_type": ("id int, amount string", "(1, '12.50')", "(2, '20')"),
    "tables": ("id int, amount int, tags array<string>", "(1, 11, array('a'))", "(2, 20, NULL)"),
}
# The target's rows, and the quarantine's (key, child table, column, value).
EXPECTED = {
    ("columns", "evolve"): ([(1, 11, "new"), (2, 20, None)], []),
    ("columns", "freeze"): ([(1, 10)], []),
    ("columns", "discard_row"): ([(1, 10), (2, 20)], [('{"id":"1"}', "", "note", "new")]),
    ("columns", "discard_value"): ([(1, 11), (2, 20)], [('{"id":"1"}', "", "note", "new")]),
    ("data_type", "evolve"): ([(1, "12.50"), (2, "20")], []),
    ("data_type", "freeze"): ([(1, 10)], []),
    ("data_type", "discard_row"): ([(1, 10), (2, 20)], [('{"id":"1"}', "", "amount", "12.50")]),
    ("data_type", "discard_value"): (
        [(1, None), (2, 20)],
        [('{"id":"1"}', "", "amount", "12.50")],
    ),
    ("tables", "evolve"): ([(1, 11), (2, 20)], []),
    ("tables", "freeze"): ([(1, 10)], []),
    ("tables", "discard_row"): ([(1, 11), (2, 20)], [('{"id":"1"}', "tags", "", None)]),
    ("tables", "discard_value"): ([(1, 11), (2, 20)], [('{"id":"1"}', "tags", "", None)]),
}
MIGRATING = {
    "on_schema_drift_action": "migrate_target",
    "on_schema_drift_action_handling": "do_schema_drift_action",
}


@pytest.fixture(scope="module", params=[pytest.param("delta", marks=pytest.mark.slow), "iceberg"])
def cells(request, spark, tmp_path_factory):
    def play(cell, folder):
        part, mode = cell
        s = Sink(spark, request.param, folder, primary_key="id", schema_contract={part: mode})
        fine(s.write(*FIRST))
        s.write(*SECOND[part], **MIGRATING)
        return s

    folders = [tmp_path_factory.mktemp("cell") for _ in EXPECTED]
    with ThreadPoolExecutor(4) as pool:
        return dict(zip(EXPECTED, pool.map(play, EXPECTED, folders), strict=True))


@pytest.mark.parametrize(("part", "mode"), EXPECTED)
def test_each_mode_of_a_contract_writes_quarantines_or_refuses(cells, part, mode):
    s, (rows, discarded) = cells[part, mode], EXPECTED[part, mode]
    result = s.run.tables[0]

    assert result.ok == (mode != "freeze"), result.error
    assert s.rows() == rows
    assert result.rows_quarantined == len(discarded)
    if discarded:
        assert s.quarantine("key", "child_table", "column_name", "value") == discarded
        assert s.quarantine("run_id") == [(s.run.run_id,)]
        assert any("quarantine" in caveat for caveat in result.caveats)
    assert [child.table_created for child in result.children if child.status == "ok"] == (
        [True] if (part, mode) == ("tables", "evolve") else []
    )
    if mode == "freeze":
        with pytest.raises(drift.DataValidationError, match=f"{part}=freeze") as raised:
            s.run.raise_for_failures()
        assert "payments" in raised.value.table
        assert result.error_code == raised.value.code == "contract_frozen"
        assert raised.value.column == {"columns": "note", "data_type": "amount"}.get(part)


def test_frozen_columns_may_not_disappear(cells):
    result = cells["columns", "freeze"].write("id int", "(3)")

    assert "[amount: no longer in the source]" in result.error


def test_replay_brings_back_exact_rows_and_spares_newer_ones(sink):
    s = sink("iceberg", primary_key="id", schema_contract={"columns": "discard_row"})
    wide = "id int, amount int, at timestamp_ntz"
    fine(s.write("id int, amount int", "(1, 10)"))
    fine(s.write(wide, "(1, 11, '2024-01-01')", "(2, 20, '0001-01-01 00:00:00.000001')"))
    fine(s.write("id int, amount int", "(1, 12)"))

    result = fine(s.write("id int, amount int", replay=True, schema_contract="evolve"))

    assert s.rows() == [(1, 12, None), (2, 20, datetime(1, 1, 1, 0, 0, 0, 1))]
    assert s.quarantine("key", "status") == [
        ('{"id":"1"}', "superseded"),
        ('{"id":"2"}', "replayed"),
    ]
    assert result.caveats == []


@pytest.mark.slow
def test_replay_appends_each_discarded_row_once(sink):
    s = sink("delta", schema_contract={"data_type": "discard_row"})
    fine(s.write("n int", "(1)"))
    assert fine(s.write("n string", "('x')", "('x')", "('2')")).rows_quarantined == 2
    assert fine(s.write("n string", replay=True)).rows_quarantined == 0

    for _ in range(2):
        fine(s.write("n string", replay=True, schema_contract="evolve", **MIGRATING))

    assert s.rows() == [("1",), ("2",), ("x",), ("x",)]


@pytest.mark.ci
def test_a_replay_drops_no_column_that_has_come_since(sink):
    contract = {"data_type": "discard_row"}
    s = sink("iceberg", primary_key="id", drop_extra_columns=True, schema_contract=contract)
    fine(s.write("id int, n int", "(1, 1)"))
    fine(s.write("id int, n string", "(2, 'x')"))
    fine(s.write("id int, n int, memo string", "(3, 3, 'keep')"))
    frozen = contract | {"columns": "freeze"}
    fine(s.write("id int, n int, memo string", replay=True, schema_contract=frozen))
    assert s.rows() == [(1, 1, None), (3, 3, "keep")]


@pytest.mark.ci
@pytest.mark.parametrize("broken", ["drift.api.write.settle_replay", APPLY])
def test_a_replay_that_was_cut_off_appends_its_rows_once(sink, broken):
    s = sink("iceberg", schema_contract={"columns": "discard_row"})
    fine(s.write("id int", "(1)"))
    fine(s.write("id int, memo string", "(2, 'x')"))
    with patch(broken, side_effect=[None] * (broken != APPLY) + [OSError("lost")]):
        assert not s.write("id int", replay=True, schema_contract={}).ok
    fine(s.write("id int", "(3)"))
    fine(s.write("id int", replay=True, schema_contract={}))
    assert s.rows() == [(1, None), (2, "x"), (3, None)]
    assert s.quarantine("status") == [("replayed",)]


def test_a_replay_does_not_make_a_retried_batch_new_and_a_lost_quarantine_is_told(sink):
    to = sink("iceberg", schema_contract={"columns": "discard_row"})
    to.write("id int", "(1)")
    batch = ("id int, memo string", "(2, NULL)", "(3, 'x')")
    to.write(*batch, batch_id=1)

    assert to.write(*batch, batch_id=1, replay=True, schema_contract={}).ok
    assert to.rows("id") == [(1,), (2,), (3,)]

    to.write("id int, more string", "(4, 'y')")
    shutil.rmtree(f"{to.path}__quarantine")
    lost = to.write("id int", replay=True)
    assert lost.error_code == "quarantine_gone"
    assert "1 row that waited in it cannot be replayed" in lost.error
    assert to.write("id int, more string", "(4, 'y')", replay=True, schema_contract={}).ok
    assert to.rows("id", "more") == [(1, None), (2, None), (3, None), (4, "y")]


@pytest.mark.ci
def test_the_same_entry_twice_is_one(sink):
    model = create_model("Small", id=(int, Field(lt=3)))
    s = sink("iceberg", primary_key="id", write="append", schema_contract="discard_row")
    result = s.write("id int", "(1)", "(3)", "(3)", "(4)", model=model, complete=True)
    assert fine(result).rows_quarantined == 2
    assert s.quarantine("key") == [('{"id":"3"}',), ('{"id":"4"}',)]
