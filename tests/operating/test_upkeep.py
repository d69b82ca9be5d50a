import pytest
from deltalake import DeltaTable

from drift.reporting.results import RunResult
from drift.run.record import compact_when_due
from drift.schema.events import SchemaEvent
from drift.state import records
from drift.state.ledger import Ledger
from drift.state.model import TableState
from drift.state.stores import LocalStore


@pytest.mark.ci
def test_the_control_table_compacts_itself_every_fifty_runs(tmp_path):
    files = []
    for number in range(52):
        ledger, result = Ledger(LocalStore(tmp_path), run_id=str(number)), RunResult(str(number))
        events = [SchemaEvent("added", "n")] if number == 0 else []
        ledger.save("T", TableState("lake/T", position={"version": number}), events)
        ledger.note("run", status="ok")
        compact_when_due(ledger, result)
        ledger.flush()
        assert result.warnings == []
        files.append(len(DeltaTable(tmp_path).file_uris()))

    assert files[48:] == [49, 1, 2, 3]
    reopened = Ledger(LocalStore(tmp_path), run_id="")
    assert reopened.state("T").position == {"version": 51}
    (kept,) = reopened.read(records.events)
    assert (kept.source_table, kept.event) == ("T", SchemaEvent("added", "n"))


@pytest.mark.ci
def test_a_run_that_leaves_many_files_compacts_them_at_once(tmp_path):
    files = []
    for run in range(2):
        ledger, result = Ledger(LocalStore(tmp_path), run_id=str(run)), RunResult(str(run))
        for number in range(60):
            ledger.save(f"T{run}_{number}", TableState("lake/T"))
            ledger.flush()
        compact_when_due(ledger, result)
        assert result.warnings == []
        files.append(len(DeltaTable(tmp_path).file_uris()))

    assert files == [60, 1]
    assert len(Ledger(LocalStore(tmp_path), run_id="").states()) == 120
