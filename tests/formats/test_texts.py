"""What formats 1 and 2 stored as English. The texts are those of the release that wrote them."""

import json
from datetime import UTC, datetime

import pytest
from pydantic import TypeAdapter

from drift.alerts.memory import Memory, take_in
from drift.reporting.sentences import sentence
from drift.reporting.table_result import TableResult
from drift.schema.events import Drift
from drift.state.approvals import Approval, Pause
from drift.state.migration import texts
from drift.state.model import TableState
from drift.state.records import Record

NOW = datetime(2026, 1, 5, 2, 0, tzinfo=UTC)
TABLE = "Sales.dbo.partition_map"
DRIFTED = "Schema drift detected for lake/t: [n: source=string target=int (incompatible)]\n- "
FAIL_ONCE = (
    f"{DRIFTED}on_schema_drift_action_handling=fail_once: this run fails and the drift is "
    "recorded; {} applies on_schema_drift_action=migrate_target to this table only"
)
MESSAGES = {
    "drift_fails_once": FAIL_ONCE.format("the next run"),
    "drift_waits": FAIL_ONCE.format("the first run after the wait")
    + "\n- fail_once_wait ends at 2026-01-05 02:00:00 UTC, and runs before then fail too. To end "
    "it now, run drift approve for this table",
    "drift_needs_approval": f"{DRIFTED}on_schema_drift_action_handling=require_approval: the table "
    "is held until drift approve; the next run then applies migrate_target",
    "values_do_not_fit": f"{DRIFTED}on_schema_drift_action=coerce_to_target: 2 values of n would "
    "change as int. Nothing was written; the table keeps failing until the values are corrected",
    "contract_frozen": f"DataValidationError: {DRIFTED}schema_contract columns=freeze: nothing was "
    "written, and the table keeps failing until the change is undone",
    "data_invalid": "DataValidationError: T breaks schema_contract columns=freeze: the model Item "
    "lacks fax. Nothing was written. Add it to the model, or leave it out of the data.",
    "personal_data": "The column tax may be the excluded ssn, since it is new, and the excluded "
    "ssn is gone. Nothing was written. To let it in, run drift approve for this table.",
    "reload_waits": "A reload is needed: the key changed. Its 12,000 rows are more than "
    "hold_above_rows (10,000). Nothing was reloaded.",
    "skip_waits": "Before its reload, the log must take the changes that CDC still has, and that "
    "fails: Keys collide: 1 row would get the same (id) as another in the target.",
    "paused": "It was paused by ann: Run again (at 2026-01-05 02:00 UTC). Nothing is written until "
    "drift resume.",
    "grant_missing": "The SELECT permission was denied. Run in Sales: GRANT SELECT ON [dbo].[T] TO "
    "[reader]",
    "table_not_found": "There is no such table: dropped or not visible to this login, which needs "
    "SELECT on it.",
    "reader_unavailable": "CDC is off for this table. Choose another read, or run drift doctor, "
    "which prints the SQL that switches it on.",
    "passing_failure": "SQL Server says: Connection reset The next run tries again.",
    "other": "OSError: No space left on device. The position is kept.",
}


def record(**row):
    stamp = {"sequence": 1, "recorded_at": NOW, "run_id": "r", "source_table": TABLE}
    return Record.of(texts.history(stamp | row))


@pytest.mark.parametrize(("code", "text"), MESSAGES.items(), ids=list(MESSAGES))
@pytest.mark.parametrize("start", [f"Error extracting {TABLE}: ", f"{TABLE} is held: "])
def test_a_failed_run_gets_its_code(start, code, text):
    found = record(record="table_run", message=start + text, detail='{"caveats": ["no key"]}')

    assert (found.error_code, found.message) == (code, start + text)
    assert json.loads(found.detail)["caveats"] == ["no key"]


def test_a_verification_and_a_run_that_could_not_start_get_their_codes():
    differs = f"{TABLE} differs: 2 rows missing. Run drift verify --repair."
    assert record(record="verification", message=differs).error_code == "target_differs"
    assert record(record="run", source_table=None, message="No Java.").error_code == "not_started"


EVENTS = [
    (
        ("incompatible", "n", "string", "int", "migrate_target"),
        "int became varchar(11); 1,200 value(s) would change as int; changed in place; Restart.",
        "The column n changed from int to varchar(11). It was migrated from int in place, and no "
        "value is lost. Restart.",
    ),
    (
        ("incompatible", "n", "string", "int", "fail_once"),
        "the table stopped; 1 value(s) would change as int; int became xml as text",
        "The column n changed from int to xml as text. The table stops for one run, so that the "
        "change is noticed. The new rows have 1 value that int cannot hold.",
    ),
    (
        ("added", "fax", "string", "string", "add_column"),
        "declared as char(2)",
        "The column fax (char(2)) is new. It was added to the target as string.",
    ),
    (
        ("renamed", "b", None, None, "exclude"),
        "was a; it stays excluded",
        "The column a is now b. It stays excluded.",
    ),
    (
        ("renamed", None, None, None, "follow"),
        "was renamed from Db.dbo.A; it keeps its target and its position",
        "The table was renamed from Db.dbo.A. It keeps its target and its position.",
    ),
    (
        ("renamed", None, None, None, "keep"),
        "was renamed to Db.dbo.B",
        "The table was renamed to Db.dbo.B.",
    ),
    (
        ("reader", None, None, None, "full"),
        "cdc became full: read is full",
        "The way of finding changes is another: cdc became full: read is full.",
    ),
    (
        ("created", None, None, None, "create_table"),
        "3 columns",
        "The target was created with 3 columns.",
    ),
    (
        ("paused", None, None, None, "pause"),
        "by ann: CHG-1; the table stopped",
        "The table was paused by ann: CHG-1; the table stopped.",
    ),
]


@pytest.mark.parametrize(("values", "note", "expected"), EVENTS)
def test_an_event_keeps_its_note_and_its_sentence(values, note, expected):
    names = ("kind", "column_name", "source_type", "target_type", "action")
    event = record(record="event", message=note, **dict(zip(names, values, strict=True))).event

    assert (event.note, sentence(event)) == (note, expected)


def test_an_approval_still_ends_its_hold():
    held, permit = MESSAGES["reload_waits"], {"reload": 12_000}
    stored = texts.state({"target": "t", "held": held, "asked": permit})
    given = texts.approval({"id": "a", "drifts": [], "held": held, "permit": permit})

    state = TypeAdapter(TableState).validate_python(stored)
    after = TypeAdapter(Approval).validate_python(given).applied_to(state)

    assert (state.held_code, after.held, after.permit.reload) == ("reload_waits", None, 12_000)


def test_the_question_about_a_dropped_table_no_longer_names_the_command_that_shows_it():
    stored = texts.state(
        {"held": "It was dropped from the source. To retire it, run drift approve."}
    )

    assert stored == {"held": "It was dropped from the source.", "held_code": "table_dropped"}


def test_the_events_of_an_intent_get_their_details():
    event = {"kind": "renamed", "column": "b", "note": "was a"}
    stored = texts.state({"target": "t", "intent": {"after": {"target": "t"}, "events": [event]}})

    assert TypeAdapter(TableState).validate_python(stored).intent.events[0].detail.old_name == "a"


def test_a_pause_keeps_who_why_and_when():
    stored = texts.pause({"note": "by ann: CHG-1: soon (at noon) (at 2026-01-05 02:00 UTC)"})

    assert TypeAdapter(Pause).validate_python(stored) == Pause("ann", "CHG-1: soon (at noon)", NOW)
    assert texts.pause({"note": None}) is None


@pytest.mark.parametrize(
    ("causes", "code", "sent"),
    [
        (["5d0c1b7e9f2a"], "drift_needs_approval", []),
        (["5d0c1b7e9f2a"], "grant_missing", ["held"]),
        ([], "drift_needs_approval", ["held"]),
    ],
)
def test_a_standing_alert_is_not_sent_again(causes, code, sent):
    pending = [Drift("n", "string", "int"), Drift("m", "string", "int")]
    last = {
        "source_table": TABLE,
        "message": f"{TABLE} is held: {MESSAGES['drift_needs_approval']}",
    }
    stored = texts.alerts({"causes": causes}, last, {"pending": list(map(vars, pending))})
    table = TableResult(TABLE, status="held", error="It waits.", error_code=code)

    memory = TypeAdapter(Memory).validate_python(stored)
    memory = take_in(memory, table, changes=(), pending=pending, expiry=None, run_id="r", now=NOW)

    assert [each.alert.kind for each in memory.unsent] == sent


@pytest.mark.parametrize("name", [TABLE, ""])
@pytest.mark.parametrize(("then", "sent"), [("Odd: 1 file", 0), ("Something else", 1)])
def test_a_standing_alert_with_a_catch_all_code_is_known_by_its_message(name, then, sent):
    last = {"source_table": name or None, "message": f"{then}\nUnread changes expire soon."}
    memory = TypeAdapter(Memory).validate_python(texts.alerts({"causes": ["5d0c"]}, last, None))
    table = TableResult(name, status="failed", error_code="other" if name else "not_started")
    table.signature = ("OSError",)

    for table.error in ("Odd: 1 file", "Odd: 2 files"):
        memory = take_in(memory, table, changes=(), pending=(), expiry=None, run_id="r", now=NOW)

    assert len(memory.unsent) == sent


def test_an_unsent_alert_gets_its_code_and_its_events_details():
    alert = {"id": "a", "kind": "failed", "run_id": "r", "at": NOW.isoformat(), "table": TABLE}
    alert["message"] = f"Error extracting {TABLE}: {MESSAGES['drift_fails_once']}"
    alert["schema_update"] = [{"kind": "incompatible", "column": "n", "note": "the table stopped"}]

    stored = texts.alerts({"unsent": [{"alert": alert, "sent": ["one"]}]}, None, None)

    (unsent,) = TypeAdapter(Memory).validate_python(stored).unsent
    assert (unsent.alert.error_code, unsent.sent) == ("drift_fails_once", ("one",))
    assert unsent.alert.schema_update[0].detail.has_stopped
