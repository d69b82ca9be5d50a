"""Erasing one key from the lake, as for a person who has asked to be forgotten."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from pydantic import SecretStr
from pyspark.sql import DataFrame, SparkSession

from drift.api.context import GivenSettings, open_run
from drift.codes import Code
from drift.config import load_settings
from drift.errors import TableError
from drift.replication.erasure import find_remains, key_row
from drift.replication.renewal import with_renewal
from drift.replication.table import Table
from drift.reporting.results import Decision
from drift.reporting.table_names import known_databases
from drift.rows.hashes import fingerprint, with_hashes
from drift.rows.keys import Key, rows_with_keys
from drift.run.jobs import job_of
from drift.run.record import SHORTEST_KEEP_DAYS
from drift.schema.columns import Column
from drift.schema.events import SchemaEvent
from drift.schema.positions import Gap
from drift.source.sqlserver.source import SqlServerSource
from drift.source.sqlserver.types import lake_type
from drift.state.claim import user_name
from drift.state.lookup import find_table
from drift.words import counted


def erase(
    settings: GivenSettings,
    table: str,
    key: Mapping[str, object],
    *,
    spark: SparkSession | None = None,
    confirm: Callable[[str], bool] | None = None,
) -> Decision:
    """Remove every version, log row, marked row and quarantined row of a key, children included.

    `confirm` is shown what will be removed, and may decline. A refusal raises a TableError.
    """
    settings = load_settings(settings)
    values = {name: f"0x{v.hex()}" if isinstance(v, bytes) else str(v) for name, v in key.items()}
    with open_run(settings.output, settings.state, spark=spark, source=settings.source) as run:
        name, state = find_table(run.ledger, table)
        source = None
        databases = [each.name for each in known_databases(settings, run.ledger)]
        is_gone = settings.takes(state.origin[0]) and state.origin[0] not in databases
        if state.reader == "dataframe" or is_gone or state.is_retired or state.asked.retires:
            run.ledger.claim({name: state.target})
            root = run.recorded(name)
        else:
            root, source = job_of(run, settings, name)
        with root.staging():
            secret = root.settings.hash_key or settings.data_retrieval.hash_key
            return _erase(root, source, values, secret, confirm)


def _erase(
    root: Table,
    source: SqlServerSource | None,
    values: Mapping[str, str],
    secret: SecretStr | None,
    confirm: Callable[[str], bool] | None,
) -> Decision:
    name, found, shape = root.result.table, root.open(), root.state.shape
    if not (found and shape and shape.key):
        raise TableError(
            f"{name} has no target with a key, so nothing can be erased by one.",
            Code.REQUEST_REFUSED,
        )
    root.require_own()
    if root.state.load or root.state.former_key:
        raise TableError(f"{name} is in the middle of a load. Run sync first.", Code.SYNC_FIRST)
    hashes = {column.hashed for column in shape.key_columns if column.hashed}
    if hashes - {secret and fingerprint(secret)}:
        raise TableError(
            f"The key of {name} is hashed. Give its hash_key under data_retrieval.",
            Code.REQUEST_REFUSED,
        )
    clear = key_row(root, replace(shape, columns=tuple(map(_in_clear, shape.columns))), values)
    keys = with_hashes(clear, shape.key_columns, secret)
    if source:
        with_renewal(source.at(root.state), lambda each: _require_gone(each, clear, keys))
    remains = find_remains(root, shape, keys)
    if hashes and not any(each.count for each in remains):
        raise TableError(
            "No row has this key's hash. Spell it as the source did, case included.",
            Code.REQUEST_REFUSED,
        )
    lines = [f"  {each.name}: {counted(each.count, 'row')}" for each in remains]
    text = "\n".join([f"Erase this key from {name}, for good:", *lines])
    if confirm and not confirm(text):
        return Decision(name, done=False, message=text)
    note = f"{counted(sum(each.count for each in remains), 'row')}, by {user_name()}"
    # First, since a rollback would bring the rows back.
    root.store.erase([SchemaEvent("erased", action="erase", note=note)])
    for each in remains:
        each.erase()
    day = datetime.now(UTC).date() + timedelta(days=SHORTEST_KEEP_DAYS + 1)
    when = root.target.traits.after_erasing.format(day=day)
    return Decision(name, done=True, message=f"{text}\n{when}")


def _in_clear(column: Column) -> Column:
    declared = column.declared if column.hashed else None
    return replace(column, type=lake_type(declared)) if declared else column


def _require_gone(source: SqlServerSource, clear: DataFrame, keys: DataFrame) -> None:
    synced = source.state.shape
    assert synced
    if source.shape.key_columns != synced.key_columns:
        raise TableError(
            "The table's key has changed. Nothing was erased. Run sync first.", Code.SYNC_FIRST
        )
    if source.has_row(clear):
        raise TableError(
            "The source still has this row, and a sync would bring it back. Nothing was erased. "
            "Delete it there first, and run sync.",
            Code.REQUEST_REFUSED,
        )
    if not (source.last and source.facts().reports_changes):
        return
    time.sleep(source.facts().lag_seconds)
    source, unread = source.afresh(), "Nothing was erased. Run sync first."
    if isinstance(batch := source.gap() or source.read_changes(), Gap):
        raise TableError(f"A reload is due, as {batch.reason}. {unread}", Code.SYNC_FIRST)
    changes = batch.extract.rows
    if not rows_with_keys(changes, keys, Key.of(synced.key_columns), size=1).isEmpty():
        raise TableError(f"The source has unread changes of this row. {unread}", Code.SYNC_FIRST)
