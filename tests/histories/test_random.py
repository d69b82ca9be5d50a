"""Random histories: after each run a table equals the source, or has failed and kept its position.

A long run: DRIFT_HISTORIES=300 DRIFT_SEED=7 ./run pytest tests/histories/test_random.py
DRIFT_SYNCS sets the length of each, and DRIFT_FORMAT=delta the format.
"""

import os
from collections import Counter
from pathlib import Path

import pytest

import drift
from drift.state.ledger import Ledger
from drift.state.stores import LocalStore
from tests.histories.machine import Hook, generate
from tests.histories.model import is_same
from tests.support import lake
from tests.support.kills import Fate, killing
from tests.support.story import Lake, Table, new_database

HISTORIES = int(os.environ.get("DRIFT_HISTORIES", 6))
SEED = int(os.environ.get("DRIFT_SEED", 1))
SYNCS = int(os.environ.get("DRIFT_SYNCS", 3))
FORMAT = os.environ.get("DRIFT_FORMAT", "iceberg")
TABLES_IN_A_SYNC = 50


@pytest.mark.parametrize("first", range(0, HISTORIES, TABLES_IN_A_SYNC))
def test_after_each_run_a_table_equals_its_source_or_has_failed_in_place(
    spark, sqlserver, tmp_path, first
):
    box = sqlserver.sandbox
    place, shared = Lake(spark, sqlserver, FORMAT, str(tmp_path)), new_database(sqlserver)
    histories = generate(
        min(TABLES_IN_A_SYNC, HISTORIES - first), syncs=SYNCS, number=SEED * 10**6 + first
    )
    playing, faults, seen = {}, [], Counter()
    for number, history in enumerate(histories, first):
        is_alone = any(Hook("cleanup_cdc") in sync.steps for sync in history.syncs)
        database = new_database(sqlserver) if is_alone else shared
        t = Table(place, database, f"H{number}_", history.settings)
        playing[t] = history, _play(t, history, seen), None

    while playing:
        fates = {}
        for t, (history, steps, outcome) in list(playing.items()):
            try:
                fates[t.full_name] = Fate(steps.send(outcome))
            except StopIteration:
                del playing[t]
            except Exception as error:
                faults.append(f"{t.name}: {error!r}\n{history}")
                del playing[t]
        if playing:
            before = _positions(place)
            with killing(fates):
                run = drift.sync(place.settings(playing), spark=spark)
            box.clear_hooks()
            results, after = {each.table: each for each in run.tables}, _positions(place)
            for t, (history, steps, _) in playing.items():
                has_moved = before.get(t.full_name) != after.get(t.full_name)
                playing[t] = history, steps, (results[t.full_name], has_moved)

    print(dict(seen))
    if faults:
        pytest.fail("\n\n".join(faults), pytrace=False)
    assert seen["ok"], "no sync went well, so no table was compared with its source"


def _positions(place):
    states = Ledger(LocalStore(Path(place.path, "_drift")), run_id="").states()
    return {name: state.position for name, state in states.items()}


def _play(t, history, seen):
    """Yields the point at which to kill each sync, and is sent what came of it."""
    was_killed = False
    for number, sync in enumerate(history.syncs, 1):
        for step in sync.steps:
            if step == Hook("cleanup_cdc"):
                t.box.cleanup_cdc(t.database)
            elif isinstance(step, Hook):
                t.box.cleanup_change_tracking(t.database, f"dbo.{t.name}")
            else:
                t.sql(step)
        _require_true_model(t, sync)
        if sync.cuts:
            t.box.cut_connection(rf"(?s)\bAS c0\b.*\b{t.name}", times=sync.cuts)
        result, has_moved = yield sync.kill
        if number == len(history.syncs) and "the next run applies" in (result.error or ""):
            result, has_moved = yield None
        seen["killed" if result.error == "killed" else result.status] += 1
        seen.update(event.kind for event in result.schema_update)
        if result.ok:
            assert not (found := _differences(t, sync)), f"sync {number}: {found}"
        elif result.error != "killed":
            # Finishing a killed run's work may move the position to where that run had come.
            assert was_killed or not has_moved, f"sync {number} failed and moved its position"
            assert _may_stop(t.settings, sync, result), f"sync {number}: {result.error}"
        was_killed = result.error == "killed"
    if result.ok and t.settings["read"] != "full":
        again, _ = yield None
        assert (again.error, again.status, again.schema_update) == (None, "unchanged", [])


def _require_true_model(t, sync):
    names = ", ".join([sync.key, *(column.name for column in sync.columns)])
    rows = t.server.rows(t.database, f"SELECT {names} FROM {t.sql_name}")
    expected = {key: [row[c.id] for c in sync.columns] for key, row in sync.rows.items()}
    assert {key: values for key, *values in rows} == expected, "the model is wrong"


def _may_stop(policy, sync, result):
    """A table stops only for a reason that its history gives and its policy names."""
    error, handling = result.error, policy["on_schema_drift_action_handling"]
    if "Changes were lost" in error:
        return "loss" in sync.happened and policy["on_changes_lost"] == "fail"
    if "on_rename=fail" in error:
        return "rename" in sync.happened and policy["on_rename"] == "fail"
    if "Schema drift detected" in error:
        acts_at_once = handling == "do_schema_drift_action"
        takes_any_value = policy["on_schema_drift_action"] in (
            "migrate_target",
            "add_variant_column",
        )
        return "retype" in sync.happened and not (acts_at_once and takes_any_value)
    if "Cannot migrate" in error:  # The lake has rows that the source no longer has.
        return policy.get("on_delete") != "delete"
    return sync.cuts > 1 and result.exception is not None


def _differences(t, sync):
    policy, key = t.settings, sync.key.lower()
    stored = [{k.lower(): v for k, v in row.items()} for row in lake.read_rows(t.format, t.path)]
    columns = sync.columns
    if policy["write"] == "append":
        # A log keeps what each value was, and DDL adds no entry to it.
        columns = [column for column in columns if column.id not in sync.disturbed]
        entries = [(row[key], row["_drift_position"]) for row in stored]
        assert len(set(entries)) == len(entries), "an entry of the log is repeated"
        last = {row[key]: row for row in sorted(stored, key=lambda row: row["_drift_position"])}
        stored = [row for row in last.values() if row["_drift_op"] != "delete"]
    assert len({row[key] for row in stored}) == len(stored), "a key is repeated"
    live = {row[key]: row for row in stored if not row.get("_drift_deleted_at")}
    sees_deletes = policy.get("on_delete") != "ignore" and policy["read"] != "watermark"
    found = [f"row {k} is left over" for k in live.keys() - sync.rows.keys() if sees_deletes]
    found += [f"row {k} is missing" for k in sync.rows.keys() - live.keys()]
    may_respell = policy["on_schema_drift_action"] == "coerce_to_target"
    for k in sync.rows.keys() & live.keys():
        for column in columns:
            name, wanted = column.name.lower(), sync.rows[k][column.id]
            held = [live[k][name], *(v for n, v in live[k].items() if n.startswith(f"{name}__v_"))]
            held = [value for value in held if value is not None] or [None]
            if len(held) > 1 or not is_same(wanted, held[0], may_respell=may_respell):
                found.append(f"{name} of row {k} is {held}, not {wanted!r}")
    return found
