"""The kinds of work that a kill can interrupt, and how each must end."""

from dataclasses import dataclass, field
from pathlib import Path

from drift.state.ledger import Ledger
from drift.state.records import events
from drift.state.stores import LocalStore
from tests.support.story import Table

MIGRATE = {
    "on_schema_drift_action": "migrate_target",
    "on_schema_drift_action_handling": "do_schema_drift_action",
}
DML = (
    "UPDATE {t} SET a = 11 WHERE id = 1",
    "DELETE FROM {t} WHERE id = 2",
    "INSERT INTO {t} (id, a) VALUES (4, 40)",
)


def rename(old, new):
    return f"EXEC sp_rename 'dbo.{{name}}.{old}', '{new}', 'COLUMN'"


@dataclass(frozen=True)
class Kind:
    change: tuple[str, ...]
    columns: str
    rows: list[tuple]
    events: list[tuple] = field(default_factory=list)
    settings: dict = field(default_factory=dict)
    tracking: str | None = "change_tracking"
    key: str = "PRIMARY KEY"
    is_loaded_before: bool = True
    rereads: str = ""  # columns that the next run may read again, and then says so
    parts: dict = field(default_factory=dict)  # of related tables: columns and rows

    def table(self, place, database, name):
        t = Table(place, database, name, self.settings)
        values = "(1, 10, 100), (2, 20, 200), (3, 30, 300)"
        t.create(f"id int {self.key}, a int, b int", values, tracking=self.tracking)
        return t

    def check(self, t, recorded):
        for part, (columns, rows) in {None: (self.columns, self.rows), **self.parts}.items():
            assert t.rows(*columns.split(), part=part) == rows
        needs_mapping = t.format == "delta" and self.settings.get("on_rename") == "follow"
        found = recorded.get(t.full_name)
        expected = [("created", None), *[("protocol", None)] * needs_mapping, *self.events]
        reread = [("backfilled", column) for column in self.rereads]
        assert found in (expected, expected + reread), found
        folders = list(Path(t.path).parent.glob(f"{t.full_name}*/metadata"))
        assert (Path(t.path, "metadata") in folders) == (t.format == "iceberg")
        for folder in folders:
            newest = max(int(f.name[1:].split(".")[0]) for f in folder.glob("v*.metadata.json"))
            assert (folder / "version-hint.text").read_text() == str(newest)


def recorded_events(place):
    found = {}
    for each in Ledger(LocalStore(Path(place.path, "_drift")), run_id="").read(events):
        found.setdefault(each.source_table, []).append((each.kind, each.column_name))
    return found


MERGED = [(1, 11, 100), (3, 30, 300), (4, 40, None)]
KINDS = {
    "first_load": Kind(DML, "id a b", MERGED, is_loaded_before=False),
    "staged_load": Kind(
        DML, "id a b", MERGED, settings={"stage_above_rows": 1}, is_loaded_before=False
    ),
    "merge": Kind(DML, "id a b", MERGED),
    "append": Kind(
        DML,
        "id a _drift_op",
        [
            *((1, 10, "insert"), (1, 11, "update"), (2, 20, "delete"), (2, 20, "insert")),
            *((3, 30, "insert"), (4, 40, "insert")),
        ],
        settings={"write": "append"},
        tracking="cdc",
    ),
    "history": Kind(
        (*DML, "UPDATE {t} SET a = 10 WHERE id = 1"),
        "id a",
        [(1, 10), (1, 10), (1, 11), (2, 20), (3, 30), (4, 40)],
        settings={"write": "history"},
        tracking="cdc",
    ),
    "history_with_backfill": Kind(
        ("ALTER TABLE {t} ADD c int NOT NULL DEFAULT 7", *DML),
        "id a c",
        [(1, 10, None), (1, 11, 7), (2, 20, None), (3, 30, 7), (4, 40, 7)],
        [("added", "c"), ("backfilled", "c")],
        {"write": "history"},
    ),
    "added_column": Kind(
        ("ALTER TABLE {t} ADD c int", *DML, "UPDATE {t} SET c = 7 WHERE id = 1"),
        "id a c",
        [(1, 11, 7), (3, 30, None), (4, 40, None)],
        [("added", "c")],
        rereads="c",
    ),
    "migration": Kind(
        ("ALTER TABLE {t} ALTER COLUMN b varchar(11)", *DML, "UPDATE {t} SET b = 'x' WHERE id = 1"),
        "id a b",
        [(1, 11, "x"), (3, 30, "300"), (4, 40, None)],
        [("incompatible", "b")],
        MIGRATE,
    ),
    "backfill": Kind(
        ("ALTER TABLE {t} ADD c int NOT NULL DEFAULT 7", *DML),
        "id a c",
        [(1, 11, 7), (3, 30, 7), (4, 40, 7)],
        [("added", "c"), ("backfilled", "c")],
    ),
    "rename": Kind(
        (*DML, rename("b", "c")), "id a c", MERGED, [("renamed", "c")], {"on_rename": "follow"}
    ),
    "name_swap": Kind(
        (*DML, rename("a", "x"), rename("b", "a"), rename("x", "b")),
        "id b a",
        MERGED,
        [("renamed", "b"), ("renamed", "a")],
        {"on_rename": "follow"},
        rereads="ba",
    ),
    "reload": Kind(
        ("TRUNCATE TABLE {t}", "INSERT INTO {t} VALUES (1, 11, 100), (4, 40, NULL)"),
        "id a b",
        [(1, 11, 100), (4, 40, None)],
        [("reloaded", None)],
    ),
    "replacement": Kind(DML, "id a b", MERGED, tracking=None, key=""),
    "quarantine": Kind(
        ("ALTER TABLE {t} ALTER COLUMN b varchar(11)", *DML, "UPDATE {t} SET b = 'x' WHERE id = 1"),
        "id a b",
        [(1, 11, None), (3, 30, 300), (4, 40, None)],
        [("incompatible", "b")],
        {"schema_contract": {"data_type": "discard_value"}},
        parts={"quarantine": ("column_name value status", [("b", "x", "waiting")])},
    ),
}
