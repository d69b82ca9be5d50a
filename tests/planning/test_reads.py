"""Which read a table needs. Each case departs from a tracked table that is in step."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from drift.codes import Code
from drift.config import TableSettings
from drift.planning.facts import Facts, Reload, Request, SourceFacts, TargetFacts
from drift.planning.reads import AllRows, Ask, Changes, Hold, Idle, Refuse, choose_read
from drift.schema.columns import Column, Shape
from drift.schema.events import Drift, SchemaEvent
from drift.schema.positions import Gap, Revision
from drift.state.model import Intent, Load, Permit, Progress, TableState

SHAPE = Shape((Column("id", "int", None, 1), Column("n", "int", None, 2)), ("id",), "table 1")
SYNCED = {"reader": "change_tracking", "position": {"version": 1}, "scope": "all", "digest": "d"}
STATE = TableState("lake/t", revision=Revision("t", "1"), shape=SHAPE, **SYNCED)
NOW = datetime.now(UTC)
LOAD = Load("id", "lake/t__staging", NOW, None, (), 1, "form")
CLEANED = Gap("changes were cleaned up")
FULL = {"reader": "full", "position": None}


def facts(*, state=None, now=None, source=None, target=None, settings=None, ask="", **more):
    progress = Progress(**SYNCED | {"position": {"version": 2}} | (now or {}))
    return Facts(
        TableState("lake/t") if state == "new" else replace(STATE, **state or {}),
        TableSettings(**settings or {}),
        replace(SourceFacts(progress, SHAPE, "why"), **source or {}),
        TargetFacts(**{"can_load": True} | (target or {})),
        Request(**{ask: True} if ask else {}),
        **{"rows": 10} | more,
    )


def gist(read):
    match read:
        case AllRows(reload=None):
            return f"all rows, {read.way}"
        case AllRows():
            return f"{read.way} reload, {read.reload.cause}: {read.reload.reason}"
        case Ask():
            return f"ask for the {read.fact}"
        case Hold() | Refuse():
            return f"{type(read).__name__.lower()}: {read.reason.split('. ')[0]}"
    return type(read).__name__.lower()


QUIET = {"is_quiet": True}
NEW = {"state": "new", "target": {"exists": False}}
HUGE = {"estimate": 30_000_000, "is_large": True, "has_ranges": True, "needs_no_checks": True}
LARGE = HUGE | {"estimate": 1_000_000}
UNKNOWN = (
    "hold: The target lake/t has rows or another writer, and the control table has no record of it"
)
LOST = "plain reload, lost: changes were cleaned up"
LOST_HELD = "hold: A reload is needed: changes were cleaned up"
LATELY = tuple(NOW - timedelta(days=n) for n in (1, 2, 6))
APPROVED = "plain reload, asked: it was approved"


def approved(reload, **more):
    state = {"reload_due": "it was approved", "permit": Permit(reload, removal=1)}
    return {"state": state, "source": {"gap": CLEANED}, **more}


CASES = {
    "not asked whether it is quiet": ({}, "changes"),
    "quiet": ({"source": QUIET}, "idle"),
    "quiet, but the settings changed": ({"source": QUIET, "now": {"digest": "e"}}, "changes"),
    "quiet, with pending drift": (
        {"source": QUIET, "state": {"pending": (Drift("n", "string", "int"),)}},
        "changes",
    ),
    "quiet, but held": ({"source": QUIET, "state": {"held": "why"}}, "changes"),
    "quiet, with a child's intent": (
        {"source": QUIET, "state": {"children": {"c": replace(STATE, intent=Intent(STATE))}}},
        "changes",
    ),
    "quiet, with a column to backfill": (
        {"source": QUIET, "state": {"to_backfill": ("n",)}},
        "changes",
    ),
    "quiet, with a backfill that is off": (
        {"source": QUIET, "state": {"to_backfill": ("n",)}, "settings": {"backfill": False}},
        "idle",
    ),
    "quiet, with nothing to replay": ({"source": QUIET, "ask": "replay"}, "idle"),
    "quiet, with rows to replay": (
        {"source": QUIET, "ask": "replay", "state": {"quarantined": 1}},
        "plain reload, replay: --replay takes discarded rows as the source now has them",
    ),
    "quiet, but asked to reload": (
        {"source": QUIET, "ask": "reload"},
        "plain reload, asked: --reload was given",
    ),
    "quiet, but approved": (
        {"source": QUIET, "state": {"reload_due": "it was approved"}},
        "plain reload, asked: it was approved",
    ),
    "quiet, but a proof has found drift": (
        {"source": QUIET, "state": {"reload_due": "a proof has found rows with drift"}},
        "plain reload, changed: a proof has found rows with drift",
    ),
    "quiet, but the target is gone": (
        {"source": QUIET, "target": {"exists": False}},
        "plain reload, lost: the target was dropped",
    ),
    "quiet, after a gap": ({"source": QUIET | {"gap": CLEANED}}, LOST),
    "new": (NEW, "all rows, plain"),
    "new, into an empty table": ({"state": "new", "target": {"is_free": True}}, "all rows, plain"),
    "new, into someone's rows": ({"state": "new"}, UNKNOWN),
    "a replay takes over nobody's rows": ({"state": "new", "ask": "replay"}, UNKNOWN),
    "adopted": (
        {"state": "new", "ask": "adopt"},
        "plain reload, asked: the target had rows and no state",
    ),
    "a full reader": ({"state": FULL, "now": FULL | {"scope": "some"}}, "all rows, plain"),
    "a full reader's target is gone": (
        {"state": FULL, "now": FULL, "target": {"exists": False}},
        "plain reload, doubt: the target was dropped",
    ),
    "tracking was switched off": (
        {"now": FULL},
        "plain reload, lost: the reader changed from change_tracking to full",
    ),
    "another reader was named": (
        {"now": FULL, "settings": {"read": "full"}},
        "plain reload, changed: the reader changed from change_tracking to full",
    ),
    "tracking was switched on": (
        {"state": FULL},
        "plain reload, changed: the reader changed from full to change_tracking",
    ),
    "others wrote to the target": (
        {"target": {"gap": Gap("others wrote", certain=False)}},
        "plain reload, doubt: others wrote",
    ),
    "another key": (
        {"source": {"shape": replace(SHAPE, key=("n",))}},
        "plain reload, changed: the key changed",
    ),
    "a renamed key": (
        {"source": {"shape": Shape((Column("k", "int", None, 1),), ("k",), "table 1")}},
        "changes",
    ),
    "another where": (
        {"now": {"scope": "some"}},
        "plain reload, changed: where, a column that where names, on_delete, a query, a view or a "
        "JSON column changed",
    ),
    "the changes were not enough": ({"setback": Reload.of(CLEANED)}, LOST),
    "a reload from a cached definition": (
        {"source": {"gap": CLEANED, "is_stale": True}},
        "ask for the definition",
    ),
    "a reload of uncounted rows": ({"source": {"gap": CLEANED}, "rows": None}, "ask for the count"),
    "lost changes must fail": (
        {"source": {"gap": CLEANED}, "settings": {"on_changes_lost": "fail"}},
        "refuse: Changes were lost: changes were cleaned up",
    ),
    "as many rows as allowed": ({"source": {"gap": CLEANED}, "rows": 50_000_000}, LOST),
    "too many rows": ({"source": {"gap": CLEANED}, "rows": 50_000_001}, LOST_HELD),
    "too many rows, but asked for": (
        {"ask": "reload", "rows": 50_000_001},
        "plain reload, asked: --reload was given",
    ),
    "a fourth reload in a week": (
        {"source": {"gap": CLEANED}, "state": {"reloads": LATELY}},
        LOST_HELD,
    ),
    "a fourth reload in eight days": (
        {"source": {"gap": CLEANED}, "state": {"reloads": (*LATELY[:2], NOW - timedelta(days=8))}},
        LOST,
    ),
    "approved, and a little larger since": (approved(60_000_000, rows=65_000_000), APPROVED),
    "approved, and far larger since": (approved(60_000_000, rows=70_000_000), LOST_HELD),
    "only a removal was approved": (approved(None, rows=60_000_000), LOST_HELD),
    "approved, and changes were lost since": (
        approved(60_000_000, settings={"on_changes_lost": "fail"}),
        "refuse: Changes were lost: changes were cleaned up",
    ),
    "approved, interrupted, and far larger since": (
        approved(60_000_000, rows=70_000_000)
        | {"state": {"reload_due": "in other words", "permit": Permit(60_000_000)}},
        LOST_HELD,
    ),
    "quiet, after a setback": (
        {"source": QUIET, "setback": Reload("a key was coerced", "changed")},
        "plain reload, changed: a key was coerced",
    ),
    "a doubtful partition column, with no sign of damage in the target": (
        {"state": {"doubtful_columns": ("p",)}, "settings": {"partition_by": ["p"]}},
        "changes",
    ),
    "quiet, with a doubtful column that the target must be asked about": (
        {"source": QUIET, "state": {"doubtful_columns": ("p",)}},
        "changes",
    ),
    "quiet, after DDL": (
        {"source": QUIET, "state": {"modified": "May"}, "now": {"modified": "June"}},
        "changes",
    ),
    "quiet, with the state of an older release": (
        {"source": QUIET, "now": {"modified": "June"}},
        "idle",
    ),
    "a large first load": (NEW | {"source": LARGE, "rows": None}, "all rows, direct"),
    "a large first load with checks": (
        NEW | {"source": LARGE | {"needs_no_checks": False}},
        "all rows, plain",
    ),
    "a large first load of a log": (
        NEW | {"source": LARGE, "settings": {"write": "append"}},
        "all rows, plain",
    ),
    "a first load that may be huge": (NEW | {"source": HUGE, "rows": None}, "ask for the count"),
    "a huge first load": (NEW | {"source": HUGE, "rows": 20_000_001}, "all rows, staged"),
    "a huge first load into an empty table": (
        {"state": "new", "target": {"is_free": True}, "source": HUGE, "rows": 20_000_001},
        "all rows, staged",
    ),
    "a huge table with a narrow where": (NEW | {"source": HUGE, "rows": 5}, "all rows, direct"),
    "a huge first load with no index": (
        NEW | {"source": HUGE | {"has_ranges": False}, "rows": 20_000_001},
        "all rows, direct",
    ),
    "a huge first load in a plan": (
        {
            "state": "new",
            "source": HUGE,
            "rows": None,
            "target": {"exists": False, "can_load": False},
        },
        "all rows, plain",
    ),
    "a staged reload that was begun": (
        {"source": LARGE, "state": {"load": LOAD, "reload_due": "it was approved"}, "rows": None},
        "staged reload, asked: it was approved",
    ),
    "a huge table's routine full read": (
        {"state": FULL, "now": FULL, "source": HUGE, "rows": None},
        "all rows, plain",
    ),
}


@pytest.mark.parametrize(("departure", "expected"), CASES.values(), ids=CASES)
def test_the_read_of_a_table(departure, expected):
    assert gist(choose_read(facts(**departure))) == expected


ADOPTED = SchemaEvent("adopted", action="merge", note="it had rows and no state")
GIVEN = {
    "changes": ({}, "changes", Changes()),
    "all rows": ({}, "all rows", AllRows()),
    "a replay": ({}, "replay", Changes(is_replay=True)),
    "a batch that was appended before": ({"source": QUIET}, "changes", Idle()),
    "the same batch, into a dropped table": (
        {"source": QUIET, "target": {"exists": False}},
        "changes",
        Changes(),
    ),
    "after an approval": (
        {"state": {"reload_due": "yes"}},
        "all rows",
        AllRows(),
    ),
    "adopted": (
        {"state": "new", "ask": "adopt"},
        "changes",
        Changes(events=(ADOPTED,), may_remove_most=True),
    ),
    "into someone's rows": (
        {"state": "new"},
        "changes",
        Hold(
            Code.TARGET_UNKNOWN,
            "It has rows or another writer, and the control table has no record of it. "
            "Nothing was written. To take it over, pass adopt=True.",
            Permit(target="lake/t"),
        ),
    ),
}


@pytest.mark.parametrize(("departure", "given", "expected"), GIVEN.values(), ids=GIVEN)
def test_the_read_of_a_callers_rows(departure, given, expected):
    source = departure.get("source", {}) | {"given": given}

    assert choose_read(facts(**departure | {"source": source})) == expected


@pytest.mark.parametrize(
    ("departure", "kinds", "may_remove_most"),
    [
        ({"ask": "reload"}, ["reloaded"], True),
        ({"state": "new", "ask": "adopt"}, ["adopted"], True),
        ({"state": {"reload_due": "it was approved"}}, ["reloaded"], False),
        ({"state": FULL}, ["reader", "reloaded"], False),
        ({"source": {"shape": replace(SHAPE, key=("n",))}}, ["key", "reloaded"], False),
        ({"target": {"gap": Gap("others wrote", certain=False)}}, [], False),
    ],
)
def test_what_a_reload_records_and_may_remove(departure, kinds, may_remove_most):
    read = choose_read(facts(**departure))

    assert ([each.kind for each in read.events], read.may_remove_most) == (kinds, may_remove_most)


OTHER_IDS = tuple(replace(column, column_id=9 - n) for n, column in enumerate(SHAPE.columns))
RANGED = {
    "a reload": ({}, {}, True),
    "an adoption": ({"state": "new", "ask": "adopt"}, {}, True),
    "a full read": ({"state": FULL, "now": FULL, "ask": ""}, {}, True),
    "a rebuilt table": ({}, {"shape": Shape(OTHER_IDS, ("id",), "table 2")}, True),
    "a small table": ({}, {"is_large": False}, False),
    "replaced columns": ({}, {"shape": replace(SHAPE, columns=OTHER_IDS)}, False),
    "another key": ({}, {"shape": replace(SHAPE, key=("n",))}, False),
    "a dropped target": ({"target": {"exists": False}}, {}, False),
    "an open backfill": ({"state": {"to_backfill": ("n",)}}, {}, False),
    "rows in the quarantine": ({"state": {"quarantined": 1}}, {}, False),
}


@pytest.mark.parametrize(("departure", "source", "expected"), RANGED.values(), ids=RANGED)
def test_which_reads_of_all_rows_may_skip_equal_ranges(departure, source, expected):
    given = {"ask": "reload", "source": LARGE | source} | departure

    assert choose_read(facts(**given)).may_skip_equal == expected
