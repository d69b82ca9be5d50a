"""Erasing from the lake: the keys of people who have asked to be forgotten, or a whole tenant."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from pyspark.sql import SparkSession

from drift.api.context import GivenSettings, open_run
from drift.api.erase_search import search_all
from drift.api.erase_tenant import open_tenant, search_tenant
from drift.codes import Code
from drift.config import Settings, load_settings
from drift.config.key_file import KeyLines, read_keys
from drift.errors import SettingsError, TableError
from drift.replication.erasure import Remains
from drift.replication.given_keys import Secrets, key_of, typed_keys
from drift.replication.kept_parts import staging_beside_state
from drift.replication.table import Table
from drift.reporting.results import Decision
from drift.rows.hashes import fingerprint
from drift.run.all_targets import Holder, open_all_targets
from drift.run.lost_targets import doubts_about_lost_targets
from drift.run.record import SHORTEST_KEEP_DAYS, compact_ledger
from drift.schema.columns import Column, Shape, named
from drift.schema.events import Detail, SchemaEvent
from drift.schema.lake_types import lake_type
from drift.spark.stage import stage
from drift.state.claim import user_name
from drift.state.proofs import starting_only_at
from drift.words import counted

_MOST_LINES_SHOWN = 20
_PURGE_WARNING = (
    "\n--purge removes all earlier versions of these tables. Queries that are reading them may "
    "fail, and streams that are behind must start anew."
)


@dataclass(frozen=True)
class _Found:
    remains: dict[Table, list[Remains]]
    doubts: list[str]  # about rows that may be left
    whose: str  # the rows are, for the record
    unmatched: Sequence[int] = ()  # the lines of a file whose keys no row has

    @property
    def every(self) -> list[Remains]:
        return [each for own in self.remains.values() for each in own]

    def summary(self) -> Iterator[str]:
        yield from (f"  {each.name}: {counted(each.count, 'row')}" for each in self.every)
        if unmatched := self.unmatched:
            shown = ", ".join(map(str, unmatched[:_MOST_LINES_SHOWN]))
            more = ", ..." * (len(unmatched) > _MOST_LINES_SHOWN)
            yield f"No row has {counted(len(unmatched), 'key')} of the file: line {shown}{more}"


def erase(
    settings: GivenSettings,
    table: str | None = None,
    key: Mapping[str, object] | None = None,
    *,
    spark: SparkSession | None = None,
    confirm: Callable[[str], bool] | None = None,
    keys_from: str | os.PathLike[str] | None = None,
    old_versions: bool = False,
    reason: str | None = None,
    purge: bool = False,
    tenant: str | None = None,
) -> Decision:
    """Remove all rows of a key, or of those in a CSV file, from every target that the table had.

    With `tenant` in place of a table, remove all rows of a database that has left.
    `old_versions` keeps the current rows, and `purge` removes the old files at once.
    `confirm` is shown what will be removed, and may decline. A refusal raises a TableError.
    """
    settings = load_settings(settings)
    if tenant and (table or key or keys_from or old_versions):
        raise SettingsError(["--tenant takes no table, --key, --keys-from or --old-versions."])
    if not (tenant or table):
        raise SettingsError(["Name a table, or give --tenant."])
    if table and (key is None) == (keys_from is None):
        raise SettingsError(["Give either --key or --keys-from."])
    with open_run(settings.output, settings.state, spark=spark, sources=settings.sources) as run:
        open_targets = open_tenant if tenant else open_all_targets
        name, holders = open_targets(run, settings, tenant or table or "")
        with holders[0].table.staging():
            if tenant:
                found = _Found(*search_tenant(holders), whose="a whole tenant")
                heading = f"Erase all that the lake has of {name}, for good:"
            else:
                lines = _lines(holders, key, keys_from)
                found = _search_keys(
                    settings,
                    holders,
                    lines,
                    from_file=bool(keys_from),
                    old_versions=old_versions,
                    purge=purge,
                )
                what = "this key" if len(lines) == 1 else f"these {len(lines):,} keys"
                what = "all but the current rows of " * old_versions + what
                heading = f"Erase {what} from {name}, for good:"
            text = "\n".join([heading, *found.summary()])
            if confirm and not confirm(text + _PURGE_WARNING * purge):
                return Decision(name, done=False, message=text)

            doubts = [*found.doubts, *doubts_about_lost_targets(holders)]
            _forget_cursors(holders)
            # First, since a rollback would bring the rows back.
            _record(holders, found, reason=reason, is_whole=bool(tenant))
            # The named table goes last, since its rows lead to those of other targets.
            for own in reversed(found.remains.values()):
                for each in own:
                    each.erase()
            outlook = _purge(holders, found.every) if purge else _outlook(holders)
        _clear_scratch(holders)
        compact_ledger(run.ledger, keep_days=0 if purge else SHORTEST_KEEP_DAYS)
    if doubts:
        raise TableError(
            "\n".join(["The rows that were found are erased, but some may be left.", *doubts]),
            Code.REQUEST_REFUSED,
        )
    return Decision(name, done=True, message=f"{text}\n{outlook}", outlook=outlook)


def _search_keys(
    settings: Settings,
    holders: Sequence[Holder],
    lines: KeyLines,
    *,
    from_file: bool,
    old_versions: bool,
    purge: bool,
) -> _Found:
    shape, spark = _named_key(holders, list(next(iter(lines.values())))), holders[0].table.run.spark
    keys = typed_keys(spark, _in_clear(shape), lines, origin="line" if from_file else "")
    secrets = _secrets(settings, holders)
    searches, doubts = search_all(holders, keys, secrets, old_versions=old_versions)
    remains = {each.root: list(each.remains()) for each in searches}
    unmatched = sorted(lines.keys() - {n for each in searches for n in each.lines()})
    found = _Found(remains, doubts, counted(len(lines), "key"), unmatched if from_file else ())
    is_found = len(unmatched) < len(lines) or any(each.count for each in found.every)
    if any(column.hashed for column in shape.columns) and not (is_found or purge):
        raise TableError(
            "No row has this key's hash. Spell it as the source did, case included.",
            Code.REQUEST_REFUSED,
        )
    return found


def _lines(
    holders: Sequence[Holder], key: Mapping[str, object] | None, file: str | os.PathLike[str] | None
) -> KeyLines:
    if key is None:
        assert file is not None
        keys, own = [shape.key for shape in _keys(holders)], holders[0].table.state.shape
        return read_keys(Path(file), keys, or_any_of=own.names if own and not own.key else ())
    return {1: {n: f"0x{v.hex()}" if isinstance(v, bytes) else str(v) for n, v in key.items()}}


def _keys(holders: Sequence[Holder]) -> list[Shape]:
    """Those that the targets have or had, the named table's own first."""
    states = [each.table.state for each in holders]
    earlier = (each.shape for state in states for each in reversed(state.earlier_keys))
    shapes = (*(state.shape for state in states), *earlier)
    return [key_of(shape) for shape in shapes if shape and shape.key]


def _named_key(holders: Sequence[Holder], names: Sequence[str]) -> Shape:
    keys, given = _keys(holders), {name.lower() for name in names}
    for shape in keys:
        if {name.lower() for name in shape.key} == given:
            return shape
    # A key that was changed under another control table is on no record.
    for holder in holders:
        state = holder.table.state
        known = (*state.shape.columns, *state.retired) if state.shape else ()
        columns = [column for name in given if (column := named(known, name))]
        if not (state.shape and columns and len(columns) == len(given)):
            continue
        if (holder.is_in_use and not state.shape.key) or holder.has_keyless_rows():
            return key_of(state.shape, columns)
    if (own := holders[0].table.state.shape) and not own.key:
        raise TableError(
            "The table has no key, so give --key for the columns that tell whose a row is. It has "
            f"{', '.join(own.names)}.",
            Code.REQUEST_REFUSED,
        )
    wanted = " ".join(f"--key {name}=..." for name in keys[0].key)
    raise TableError(f"Give each column of the key, and no other: {wanted}", Code.REQUEST_REFUSED)


def _in_clear(shape: Shape) -> Shape:
    def clear(column: Column) -> Column:
        if not column.hashed:
            return column
        type_ = lake_type(column.declared) if column.declared else column.type
        return replace(column, type=type_, hashed=None)

    return replace(shape, columns=tuple(map(clear, shape.columns)))


def _secrets(settings: Settings, holders: Sequence[Holder]) -> Secrets:
    keys = (settings.data_retrieval.hash_key, *(each.table.settings.hash_key for each in holders))
    return {fingerprint(key): key for key in keys if key}


def _record(
    holders: Sequence[Holder], found: _Found, *, reason: str | None, is_whole: bool
) -> None:
    for record in dict.fromkeys(each.record for each in holders):
        tables = (each.table for each in holders if each.record is record)
        rows = sum(each.count for table in tables for each in found.remains.get(table, ()))
        remark = f"they were {counted(rows, 'row')} of {found.whose}"
        detail = Detail(by=user_name(), reason=reason, remarks=(remark,))
        if is_whole:
            record.erase_whole()
        record.erase([SchemaEvent("erased", action="erase", detail=detail)])


def _forget_cursors(holders: Sequence[Holder]) -> None:
    """A proof goes on from the key of some row, which may be an erased one."""
    for each in (each for each in holders if each.table.store is each.record):
        found, state = each.table.found, each.table.state
        prover = each.source and found and each.source.at(state).prover(found.fields)
        may_keep = prover.may_keep if prover else lambda _: False
        each.record.note_proofs(starting_only_at(state.proofs, may_keep))


def _purge(holders: Sequence[Holder], remains: Sequence[Remains]) -> str:
    left = [f"{each.name}: {note}" for each in remains if (note := each.expire())]
    if not holders[0].table.run.ledger.can_purge:
        left.append(
            "If the table is large, the control table's old files may have a key at which it was "
            f"cut into ranges. A daily drift maintain removes them by {_last_day()}."
        )
    return " ".join(["The old files were removed.", *left])


def _outlook(holders: Sequence[Holder]) -> str:
    return holders[0].table.target.traits.after_erasing.format(day=_last_day())


def _last_day() -> date:
    return datetime.now(UTC).date() + timedelta(days=SHORTEST_KEEP_DAYS + 2)


def _clear_scratch(holders: Sequence[Holder]) -> None:
    """What a killed run has staged goes with the next use of its place."""
    for table in (each.table for each in holders):
        table.executor.discard_staging()
        for staging in (table.staging(), staging_beside_state(table)):
            with staging:
                stage(table.run.spark.range(0), are_many=True)
