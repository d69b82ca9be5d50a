"""The source of the stored lakes: a sandbox that comes out the same each time.

The archives hold positions in it. Add tables at its end, and change nothing that is there.
"""

from contextlib import contextmanager
from datetime import datetime
from unittest.mock import patch

from drift.sandbox import Sandbox
from drift.sandbox.store.instance import Instance
from drift.sandbox.values.temporal import ticks_of
from tests.support.sqlserver import SqlServer
from tests.support.story import Lake, Table, new_database

DATABASE = "Stored"
MIGRATE = {"on_schema_drift_action": "migrate_target"}
SETTINGS = {
    "Steady": {},
    "Pending": MIGRATE,
    "Migrated": MIGRATE | {"on_schema_drift_action_handling": "do_schema_drift_action"},
    "Swapped": {"on_rename": "follow"},
    "Logged": {"write": "append"},
}


@contextmanager
def repeatable_server(databases, port=0):
    with (
        patch.object(Instance, "now", lambda _: ticks_of(datetime(2025, 1, 1))),
        Sandbox(password="stored", port=port) as box,
    ):
        server = SqlServer(box.host, box.port, box.user, "stored", box)
        for number, name in enumerate(databases, 1):
            new_database(server, name)
            box._instance.database(name).fork = f"00000000-0000-4000-8000-{number:012d}"
        yield server


@contextmanager
def loaded_source():
    with repeatable_server([DATABASE]) as server:
        for name, t in tables(server).items():
            tracking = "cdc" if name == "Logged" else "change_tracking"
            t.create(
                "id int PRIMARY KEY, a int, b int", "(1, 10, 100), (2, 20, 200)", tracking=tracking
            )
        yield server


def change(server):
    each = tables(server)
    for name in ("Pending", "Migrated"):
        each[name].sql("ALTER TABLE {t} ALTER COLUMN b varchar(11)")
    for t in each.values():
        t.sql("UPDATE {t} SET a = 11 WHERE id = 1")
    for old, new in ("ax", "ba", "xb"):
        each["Swapped"].rename(old, new)


def tables(server, spark=None, fmt="delta", folder=""):
    output = {"features": ["column_mapping"]} if fmt == "delta" else {}
    place = Lake(spark, server, fmt, f"{folder}/{fmt}", output)
    return {name: Table(place, DATABASE, name, settings) for name, settings in SETTINGS.items()}


def settings_of(tables):
    return tables["Steady"].lake.settings(tables.values())
