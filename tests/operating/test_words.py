"""Sentences, advice, the summary and the metrics."""

import pickle
import re
from pathlib import Path

import pytest

import drift
from drift.reporting.advice import CAUSES, OTHER, advise
from drift.reporting.metrics import metrics
from drift.reporting.results import RunResult
from drift.reporting.sentences import sentence
from drift.reporting.summary import summary
from drift.reporting.table_result import TableResult
from drift.schema.events import Detail, SchemaEvent
from tests.support.operations import Job, failed, held, ok

MIGRATED = SchemaEvent(
    *("incompatible", "ShipVia", "string", "int", "migrate_target"),
    detail=Detail(
        old_declared="int",
        declared="varchar(10)",
        misfits=1,
        method="rewrite",
        remarks=("Streaming readers of this table must be restarted, with a new checkpoint.",),
    ),
)
HEALS = (
    "Schema drift detected for t: [a]\n- on_schema_drift_action_handling=fail_once: this run fails "
    "and the drift is recorded; the next run applies on_schema_drift_action=migrate_target to this"
)


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (
            MIGRATED,
            "The column ShipVia changed from int to varchar(10). It was migrated from int by a "
            "rewrite of the target, and no value is lost. Streaming readers of this table must be "
            "restarted, with a new checkpoint.",
        ),
        (
            SchemaEvent(
                "added", "{x}", "string", "string", "add_column", detail=Detail(declared="char(2)")
            ),
            "The column {x} (char(2)) is new. It was added to the target as string.",
        ),
        (
            SchemaEvent("renamed", "b", "int", None, "follow", detail=Detail(old_name="{a}")),
            "The column {a} is now b. It was renamed in the target too.",
        ),
        (
            SchemaEvent("reloaded", action="reload", note="the table was rebuilt"),
            "All rows were read again, as the table was rebuilt.",
        ),
        (
            SchemaEvent(
                *("incompatible", "n", "string", "int", "fail_once"),
                detail=Detail(
                    has_stopped=True, misfits=2, old_declared="int", declared="varchar(9)"
                ),
            ),
            "The column n changed from int to varchar(9). The table stops for one run, so that "
            "the change is noticed. The new rows have 2 values that int cannot hold.",
        ),
        (
            SchemaEvent(
                "approved",
                "n",
                "string",
                "int",
                "approve",
                detail=Detail(by="ann", reason="CHG-1; was urgent"),
            ),
            "The change of n was approved by ann: CHG-1; was urgent.",
        ),
    ],
)
def test_an_event_is_a_sentence(event, expected):
    assert sentence(event) == expected


def test_a_plan_speaks_of_nothing_as_done():
    table = TableResult("T", status="ok", rows_read=290, rows_written=290, schema_update=[MIGRATED])
    text = summary(RunResult("r", [table], dry_run=True))
    assert "T would read 290 rows and write 290 rows." in text
    assert "It would be migrated" in text and "was rewritten" not in text


def test_the_summary_puts_attention_first_and_folds_what_is_unchanged():
    quiet = [TableResult(f"Q{number}") for number in range(300)]
    tables = [*quiet, ok("A", rows_written=1), failed("B", HEALS), failed("C")]
    lines = summary(RunResult("r", tables)).splitlines()
    assert [line for line in lines[1:-1] if not line.startswith(" ")] == [
        "FAILED    Sales.C needs a person.",
        "FAILED    Sales.B stopped, but will go on by itself.",
        "OK        Sales.A wrote 1 row.",
        "UNCHANGED 300 tables need no change.",
    ]


def test_advice_says_who_must_act_by_when_and_with_what():
    assert advise("T", HEALS, "s.yaml", deadline="noon").startswith("Nobody needs to act: the next")
    assert advise("Db.dbo.a b'", HEALS.replace("migrate_target", "fail"), "s", deadline="noon") == (
        "A person needs to act before noon, or the table will need a reload.\n"
        "Run: drift approve 'Db.dbo.a b'\"'\"'' -c s\n"
        "See docs/runbook.md#a-column-changed-its-type"
    )


def test_advice_does_not_hurry_anyone_into_copying_personal_data():
    error = "The column tax_id may be the excluded ssn, since it is new."
    assert advise("T", error, "s", deadline=None).splitlines()[1] == (
        "Look at the column first. If it is personal, add it to exclude_columns or hash_columns. "
        "Only if it may be copied to the lake, run: drift approve T -c s"
    )


def test_every_cause_has_its_entry_in_the_runbook():
    text = (Path(drift.__file__).parents[1] / "docs/runbook.md").read_text()
    entries = {each.lower().replace(" ", "-") for each in re.findall("^## (.*)", text, re.M)}
    assert {each.entry for each in (*CAUSES, OTHER)} <= entries


def test_max_age_makes_a_table_overdue(tmp_path):
    job = Job(tmp_path)
    job.run(ok("dbo.A"), ok("pay.B"), hours_ago=1)
    job.settings["data_retrieval"] |= {"max_age": "2h"}
    job.settings["data_retrieval"]["databases"][0]["tables"][1]["max_age"] = "30min"
    found = drift.status(job.settings)
    assert [(t.table, t.status) for t in found.tables] == [
        *(("Sales.pay.B", "overdue"), ("Sales.dbo.A", "ok"))
    ]


def test_metrics_are_in_the_text_format_of_prometheus(tmp_path):
    job = Job(tmp_path)
    job.run(ok('dbo.A"\\'), ok("pay.B"), hours_ago=1)
    job.run(held("pay.B"))
    lines = metrics(drift.status(job.settings)).splitlines()
    assert {
        "# TYPE lakedrift_ok gauge",
        "lakedrift_ok 0",
        'lakedrift_tables{status="held"} 1',
        r'lakedrift_table_ok{table="Sales.dbo.A\"\\"} 1',
        'lakedrift_table_pending_drift{table="Sales.pay.B"} 1',
    } <= set(lines)


def test_approve_takes_a_pattern_and_shows_a_release_once(tmp_path):
    job = Job(tmp_path)
    job.run(*(held(f"dbo.T{number}") for number in range(30)), ok("dbo.Fine"), held("pay.B"))
    decision = drift.approve(job.settings, "dbo.*")
    assert decision.message.count("Valid") == 1 and decision.table.count("dbo.T") == 30
    assert sum(each.is_approved for each in drift.status(job.settings).tables) == 30


def test_a_failure_can_cross_to_another_process():
    with pytest.raises(drift.TablesFailed) as raised:
        RunResult("r", [failed("A")]).raise_for_failures()
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (str(copy), copy.errors) == (str(raised.value), {"Sales.A": "The disk is full."})
