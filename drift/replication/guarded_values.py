"""Taking out of the lake what is excluded or hashed now, and was not when it was written.

It comes before the table's read. It cannot be undone, so it waits for a person unless a change
of the settings has asked for it and the source still has every value.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from pyspark.sql import DataFrame

from drift.codes import Code
from drift.config.guard import Guard
from drift.errors import TableError, TableHeld
from drift.planning.facts import Request
from drift.replication.adoption import nullable_columns
from drift.replication.guarded_entries import guarded_entries
from drift.replication.leftovers import Leftover, Verdict, columns_after, leftovers, verdict_on
from drift.replication.side_tables import unrecorded_children
from drift.replication.table import Table
from drift.rows.casts import convert, in_utc
from drift.rows.hashes import fingerprint, is_hash, own_hash, with_hashes
from drift.schema.changes import Change, DropColumn, RetypeColumn
from drift.schema.columns import DELETED_AT, VALID_TO, Column, Field, Shape, named
from drift.schema.events import Drift, SchemaEvent
from drift.schema.lake_types import lake_type
from drift.schema.plan import Plan
from drift.source.exclusions import FIELD, Review, slots
from drift.source.protocol import Source, StoredSource
from drift.spark.sql import quote
from drift.state.digests import digest_of
from drift.state.model import GuardDigests, TableState

_AS_READ = "_drift_as_read"
# A variant, or a column that has made way for another. No batch has values for these.
_NEVER_SENT = re.compile(r"(?s).+__(v_[a-z]+|retired)(_\d+)?")
_OLD_FILES = "earlier versions keep the values until drift maintain expires them"


@dataclass(frozen=True)
class _Removal:
    """One write, and by their names what it removes or hashes."""

    verdicts: dict[str, Verdict]
    make: Callable[[], None]

    def drifts(self) -> Iterator[Drift]:
        for name, verdict in self.verdicts.items():
            yield Drift(name, "", "", guarded_by=f"{verdict.treatment}_columns")


def remove_guarded_values(table: Table, source: Source, request: Request) -> bool:
    """Whether there were any."""
    review, state = source.review(), table.state
    digests = _digests(review)
    is_new, removals = digests != state.guarded_by or not state.revision, []
    # A removal that waits was found by an adoption, and a plain sync must not forget it.
    is_adopted = request.adopt or request.reload or any(d.guarded_by for d in state.pending)
    is_ours = state.revision or state.reload_due or is_adopted
    if (is_ours or not table.found) and review.guard.rules:
        removals = list(_removals(table, review, looks_everywhere=is_new))
    is_preview = table.run.is_plan and not state.revision  # It goes on to count the rows.
    if removals and not is_preview:
        _require_consent(table, removals, digests, can_read_again=_can_read_again(table, source))
    for removal in removals:
        table.result.steps += (
            f"{_verb(verdict)} the stored {name}" + ", once that is approved" * is_preview
            for name, verdict in removal.verdicts.items()
        )
        table.result.status = "ok"
        if not table.run.is_plan:
            removal.make()
    if is_new or removals:
        # No backfill can unfold a document, so a field that is let in or hashed takes all rows.
        has_changed = state.guarded_by and state.guarded_by.settings != digests.settings
        is_hashed = any(v.treatment == "hash" for each in removals for v in each.verdicts.values())
        has_fields = is_hashed or (has_changed and any(slots(state.names, FIELD)))
        table.store.note_guard(
            digests, needs_all_rows=bool(has_fields and table.settings.json_columns)
        )
    if removals:
        table.open()
    return bool(removals)


def _verb(verdict: Verdict) -> str:
    return "hash" if verdict.treatment == "hash" else "remove"


def guard_digest(guard: Guard) -> str:
    rules = sorted((r.treatment, r.entry.lower(), *sorted(r.exceptions)) for r in guard.rules)
    key = fingerprint(guard.key) if guard.key and rules else None
    return digest_of(rules, sorted(guard.allowed), key)


def _digests(review: Review) -> GuardDigests:
    columns = [column.name for column in review.excluded], review.hashed
    return GuardDigests(guard_digest(review.guard), digest_of(*columns))


def _can_read_again(table: Table, source: Source) -> bool:
    """Whether the target has no row, and no version of one, that the source lacks."""
    if not (table.found and table.state.revision):  # Before an adoption, nobody knows.
        return False
    settings, fields = table.settings, table.found.fields
    is_mirror = settings.write == "merge" and table.state.write in ("merge", None)
    has_past = (
        settings.on_delete != "delete" or named(fields, DELETED_AT) or named(fields, VALID_TO)
    )
    return is_mirror and not has_past and isinstance(source, StoredSource)


def _require_consent(
    table: Table, removals: Sequence[_Removal], now: GuardDigests, *, can_read_again: bool
) -> None:
    state = table.state
    drifts = tuple(dict.fromkeys(drift for each in removals for drift in each.drifts()))
    if set(drifts) <= set(state.approved):
        return
    # Neither an upgrade nor a rename in the source may cost the lake a value.
    is_asked = (state.guarded_by or now).settings != now.settings
    is_waiting = any(drift.guarded_by for drift in state.pending)
    verdicts = (verdict for each in removals for verdict in each.verdicts.values())
    is_harmless = can_read_again and all(verdict.is_in_source for verdict in verdicts)
    if is_asked and is_harmless and not is_waiting:
        return
    table.store.stop((*(d for d in state.pending if not d.guarded_by), *drifts), ())
    names = ", ".join(dict.fromkeys(drift.column for drift in drifts))
    settings = " and ".join(sorted({drift.guarded_by or "" for drift in drifts}))
    risk = "" if is_harmless else " Some of them may not be in the source any more."
    raise TableHeld(
        f"The lake has clear values of {names}, against {settings}.{risk} Nothing was written. "
        "To remove or hash them for good, run drift approve for this table. To keep them, take "
        "the column out of that setting. If a pattern or an outer level guards it, list it in the "
        "table's allow_columns instead.",
        Code.PERSONAL_DATA_STORED,
    )


def _removals(table: Table, review: Review, *, looks_everywhere: bool) -> Iterator[_Removal]:
    """The table itself comes last, since its record tells where the other values came from."""
    state = table.state
    if looks_everywhere:
        unrecorded = unrecorded_children(table, review.guard)
        for name in (each for each in state.children if each not in map(str.lower, unrecorded)):
            yield from _in_child(table, name, review)
        for name, shape in unrecorded.items():
            yield from _in_child(table, name, review, replace(shape, columns=shape.key_columns))
    if looks_everywhere and (entries := guarded_entries(table, review)):
        verdicts = {f"{name} in the quarantine": each for name, each in entries.verdicts.items()}
        yield _Removal(verdicts, partial(table.executor.replace_quarantined, entries.rows))
    found = leftovers(state, table.found.fields if table.found else (), review)
    if own := [each for one in found if (each := _to_do(table, one, looks_everywhere))]:
        verdicts = {_shown(table, each.field.name): each.verdict for each in own}
        yield _Removal(verdicts, partial(_rewrite, table, own))


def _shown(table: Table, name: str) -> str:
    """A person must know if other databases lose their values too."""
    gone = [] if _is_shared(table, name) else _other_holders(table, name)
    databases = ", ".join(other.database or "" for other in gone)
    return f"{name} (also those of {databases})" if gone else name


def _in_child(
    table: Table, name: str, review: Review, key: Shape | None = None
) -> Iterator[_Removal]:
    """`key` is that of a child with no record."""
    child = table.child(name)
    name, found = child.state.origin[0], child.open()
    if (verdict := verdict_on(name, table.state, review)).treatment == "exclude":
        is_there = bool(found and (key or child.state.revision))
        yield _Removal({name: verdict}, partial(_drop_child, table, child, is_there=is_there))
        return
    state = replace(child.state, shape=key) if key else child.state
    own = leftovers(state, found.fields, review, parent=table.state) if found else []
    if key:  # Only their values tell whether they were hashed.
        own = [each for each in own if each.verdict.treatment != "hash" or _has_clear(child, each)]
    if own:
        verdicts = {f"{name}__{each.field.name}": each.verdict for each in own}
        yield _Removal(verdicts, partial(_rewrite, child, own))


def _has_clear(table: Table, leftover: Leftover) -> bool:
    return not table.read().where(f"NOT {is_hash(quote(leftover.field.name))}").isEmpty()


def _to_do(table: Table, leftover: Leftover, looks_at_values: bool) -> Leftover | None:
    state, name, verdict = table.state, leftover.field.name, leftover.verdict
    is_key = bool(state.shape and name in state.shape.key)
    is_live = bool(state.shape and named(state.shape.columns, name))
    if verdict.treatment == "hash":
        # The batch decides on these: it reads the column again, or stops the table.
        is_sent = verdict.is_in_source and not _NEVER_SENT.fullmatch(name)
        if is_key or (is_live and table.combined) or (is_sent and not state.shape):
            return None
        if not (leftover.column or (looks_at_values and _has_clear(table, leftover))):
            return None
    elif is_key:
        raise TableError(
            f"{name} is excluded, and the stored rows go by it as their key. Nothing was written. "
            "Sync once with another primary_key, and exclude the column after that.",
            Code.SETTINGS_DO_NOT_FIT,
        )
    if not leftover.column and _is_shared(table, name):
        return None
    # A column of a combined target has one type, so this database's values can only go.
    treatment = "exclude" if table.combined else verdict.treatment
    is_in_source = verdict.is_in_source and bool(leftover.column or not state.revision)
    if _other_holders(table, name) and not _is_shared(table, name):
        is_in_source = False  # The column goes, with the values of databases that are gone.
    return replace(leftover, verdict=Verdict(treatment, is_in_source))


def _other_holders(table: Table, name: str) -> list[TableState]:
    """The other databases of a combined target that have values in this column."""
    return [
        other
        for other in table.other_databases() or ()
        if other.shape
        if named((*other.shape.columns, *other.retired), name)
        or any(name in names for names in other.variants.values())
    ]


def _is_shared(table: Table, name: str) -> bool:
    """A database that has left the settings would never remove its own values."""
    return any(other.origin in table.run.listed for other in _other_holders(table, name))


def _drop_child(table: Table, child: Table, *, is_there: bool) -> None:
    name = child.state.origin[0]
    if is_there:
        child.executor.drop()
    note = "it was a child table of excluded values"
    event = SchemaEvent("dropped", name, action="drop_table", note=note)
    table.store.forget_child(name.lower(), event)


def _rewrite(table: Table, own: Sequence[Leftover]) -> None:
    """A column that is only dropped would stay in the table's current files."""
    assert table.found
    if table.combined:
        table.combined.flush()
    rows, hashed = table.read(), []
    changes: list[Change] = []
    events, gone = [], []
    for each in own:
        field = each.field
        gone += [beside.name for beside in each.beside]
        if each.verdict.treatment == "hash":
            rows, column = _hashed(table, rows, each)
            hashed.append(column)
            changes += [RetypeColumn(field.name, field.type, "string")] * (field.type != "string")
            events.append(SchemaEvent("hashed", field.name, action="hash", note=_OLD_FILES))
        else:
            gone.append(field.name)
            note = f"it is guarded; {_OLD_FILES}"
            events.append(SchemaEvent("dropped", field.name, None, field.type, "drop_column", note))
    dropped = [name for name in gone if not _is_shared(table, name)]
    values = (
        f"CAST(NULL AS {type_}) AS {quote(name)}" if name in gone else quote(name)
        for name, type_ in rows.dtypes
        if name not in dropped
    )
    changes += map(DropColumn, dropped)
    plan = Plan(table.found.fields, tuple(changes), events=tuple(events))
    reads_again = table.settings.backfill and table.settings.write == "merge"
    columns = columns_after(table.state, gone=gone, hashed=hashed, reads_again=reads_again)
    rows, nullable = rows.selectExpr(*values), nullable_columns(table, plan.fields)
    table.executor.replace_values(rows, plan, columns, table.found.revision, nullable)
    table.result.columns_dropped += dropped


def _as_read(field: Field, column: Column) -> str:
    """The stored value in the type from which the source's is hashed, or NULL if it fits none."""
    value, types = quote(field.name), [field.type, column.type]
    types += [lake_type(column.declared)] if column.declared and not column.hashed else []
    for source, target in pairwise(types):
        if (source, target) == ("timestamp", "timestamp_ntz"):  # An override took it for UTC.
            value = in_utc(value, source=source, target=target)
        elif source != target:
            # Text that a setting has made of a value may have the server's spelling.
            own = convert(value, source=source, target=target, lenient=source == column.type)
            value = f"IF({own.exact}, {own.value}, NULL)"
    return value


def _hashed(table: Table, rows: DataFrame, leftover: Leftover) -> tuple[DataFrame, Column]:
    """The rows with the hash of the column, or of the variant that has its value."""
    key, name = table.settings.hash_key, leftover.field.name
    assert key and table.found
    before = leftover.column or Column(name, "string")
    column = replace(before, type="string", hashed=fingerprint(key), keeps_digit=False)
    variants = [each.name for each in leftover.beside if each.name.startswith(name)]
    parts = [column, *(Column(each, "string", hashed=column.hashed) for each in variants)]
    if (as_read := _as_read(leftover.field, before)) != quote(name):
        rows = rows.selectExpr("*", f"{as_read} AS {_AS_READ}")
        parts.insert(0, replace(column, name=_AS_READ))
    # A run that was killed may have hashed them already, and left no record.
    is_as_left = leftover.column and table.found.revision == table.state.revision
    known = {} if is_as_left else {parts[0].name: own_hash(name)}
    names, rows = [n for n in rows.columns if n != _AS_READ], with_hashes(rows, parts, key, known)
    value = f"coalesce({', '.join(quote(each.name) for each in parts)}) AS {quote(name)}"
    return rows.selectExpr(*(value if each == name else quote(each) for each in names)), column
