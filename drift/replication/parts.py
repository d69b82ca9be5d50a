"""A batch cut into parts, for the table and for each child, each prepared for its target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from drift.codes import Code
from drift.config.contract import Contract
from drift.errors import TableError
from drift.modes.base import WriteMode
from drift.planning.facts import Reload
from drift.replication.after_approval import steps_after_approval
from drift.replication.guarded_fields import (
    require_none_discarded,
    with_guarded_originals,
    with_matches,
)
from drift.replication.places import require_role
from drift.replication.preparation import Preparation, prepare_new, require_unique
from drift.replication.prepared import Prepared
from drift.replication.renamed_documents import RenamedDocuments
from drift.replication.side_tables import record_children, unrecorded_children
from drift.replication.table import Table
from drift.replication.tenants.checks import require_alike, require_one_name
from drift.rows.discards import Offence, enforce, without_columns, without_spared
from drift.rows.keys import Key, latest_per_key
from drift.rows.model import conform
from drift.rows.nested import Flat, Flattener
from drift.rows.nul import without_nul
from drift.schema.columns import INDEX, ORIGINAL, POSITION, Column, Shape, named
from drift.schema.events import Drift
from drift.schema.stops import frozen
from drift.source.protocol import Batch, Size
from drift.spark.confs import require_plain_names
from drift.spark.extract import Extract, without_deletes
from drift.spark.sql import quote
from drift.target.protocol import SOURCE_PROPERTY


@dataclass(frozen=True)
class Part:
    name: str  # the child's; empty for the table itself
    table: Table
    prepared: Prepared
    is_discarded: bool = False  # a new table that the contract keeps out


@dataclass(frozen=True)
class PreparedBatch:
    arrived: Extract  # the rows before they were cut up
    parts: list[Part]  # the table's own first


def prepare_final(root: Table, mode: WriteMode, batch: Batch) -> list[Part]:
    """For a batch that no reload could add to: it has all rows, or no way to read more."""
    prepared = prepare_parts(root, mode, batch)
    assert not isinstance(prepared, Reload), prepared
    return prepared.parts


def prepare_parts(root: Table, mode: WriteMode, batch: Batch) -> PreparedBatch | Reload:
    """A Reload says that only a read of all rows can make the target right."""
    settings, arrived = root.settings, batch.extract
    require_plain_names(root.run.spark, arrived.shape.names)
    keeps_all = arrived.coverage == "history" and not mode.overwrites
    if POSITION in arrived.rows.columns and not keeps_all:
        latest = latest_per_key(arrived.rows, Key.of(arrived.shape.key_columns))
        arrived = replace(arrived, rows=latest.drop(POSITION))
    contracts = (settings.contract_of(name) for name in ("", *settings.children))
    if root.state.quarantined or any(contract.discards for contract in contracts):
        number = root.state.batches if keeps_all else None
        arrived = with_guarded_originals(arrived, batch, number=number)
    names = batch.progress.names if batch.progress and root.found else {}
    renamed = RenamedDocuments.of(root.state, names, settings)
    known = renamed.shapes(root.state)

    def defaulted(part: str) -> list[str]:
        return model.defaulted if (model := settings.model_of(part)) else []

    @cache
    def open_child(name: str) -> Table:
        return _open_child(root, name, renamed.former_name(name))

    def is_text(part: str, column: str) -> bool:
        """A model or a hash decides on a column's type itself."""
        before = (shape := known.get(part.lower())) and named(shape.columns, column)
        if not shape or settings.model_of(part) or (before and before.hashed):
            return False
        found = (open_child(part) if part else root).found
        name = column if part else renamed.former_name(column)
        field = found and (named(found.fields, name) or named(found.fields, column))
        return bool(field and field.type == "string")

    flattener = Flattener(
        batch.json_columns, settings.max_depth, known, batch.guard, defaulted, is_text
    )
    flats = flattener.flatten(arrived)
    (own, *children), batch = flats, with_matches(batch, flats, root.state)
    own = replace(
        own, extract=replace(own.extract, shape=renamed.with_former_names(own.extract.shape))
    )
    is_newcomer = batch.is_newcomer and not root.state.revision
    part = _prepare(root, root, mode, own, replace(batch, is_newcomer=is_newcomer))
    if isinstance(part, Reload):
        return part
    plan = renamed.with_events(part.prepared.plan, settings)
    parts = [replace(part, prepared=replace(part.prepared, plan=plan))]
    size: Size = "large" if batch.size == "large" else "unknown"
    unrecorded = unrecorded_children(root, batch.guard)
    stored = known | unrecorded
    for flat in (*children, *_absent(own.extract, children, arrived.shape, stored)):
        if flat.extract.count or flat.name.lower() in map(str.lower, stored):
            child = open_child(flat.name)
            if reload := _why_reload_child(child, replace(batch, extract=own.extract)):
                return reload
            extract = _under_parents(flat, own.extract, parts, mode)
            is_newcomer = bool(root.found) and flat.name.lower() not in settings.children
            its_batch = Batch(extract, size=size, is_newcomer=is_newcomer, read_at=batch.read_at)
            its_mode = replace(mode, settings=child.settings)
            part = _prepare(root, child, its_mode, replace(flat, extract=extract), its_batch)
            if isinstance(part, Reload):
                return part
            parts.append(part)
    written = {part.name.lower() for part in parts}
    record_children(root, {n: each for n, each in unrecorded.items() if n.lower() not in written})
    require_none_discarded(batch, flats, [part.prepared.batch.extract for part in parts])
    return PreparedBatch(arrived, parts)


def _prepare(root: Table, table: Table, mode: WriteMode, flat: Flat, batch: Batch) -> Part | Reload:
    name, settings, full_name = flat.name, root.settings, table.result.table
    require_plain_names(root.run.spark, flat.extract.shape.names)  # Nested data brings more.
    contract, batch = settings.contract_of(name), replace(batch, json_fields=flat.json_fields)
    offences = [replace(each, mode=contract.data_type) for each in flat.offences]
    extract = without_nul(flat.extract, settings.on_nul)
    extract = enforce(extract, offences if contract.data_type != "evolve" else (), table=full_name)
    extract = without_columns(extract, [each.condition for each in flat.offences])
    if model := settings.model_of(name):
        extract = conform(extract, model, contract, table=full_name, absences=flat.absences)
        # The model has spoken for the columns, and the target follows it.
        contract = Contract(tables=contract.tables)
    table.expect(extract.shape.names)
    if table.found:
        batch, others = replace(batch, extract=extract), table.other_databases(extract.shape.names)
        require_one_name(table.state, batch.progress, others or ())
        require_alike(mode, extract.shape, others or ())
        preparation = Preparation(
            table, table.found, table.state, contract, mode, batch, others, bool(model)
        )
        if isinstance(prepared := preparation.prepare(), Reload):
            return prepared
        if (stop := prepared.plan.stop) and stop.is_recorded and table.run.is_plan:
            table.result.steps += steps_after_approval(preparation, stop)
        return Part(name, table, prepared)

    new = Drift(name or full_name, "", "", contract="tables")
    ruling = contract.tables if batch.is_newcomer and new not in root.state.approved else "evolve"
    if is_discarded := ruling.startswith("discard"):
        offence = Offence("", "true", "tables", "discard_row", "a new table")
        extract = enforce(extract, [offence], table=full_name)
    extract = without_columns(extract, [ORIGINAL])
    if not name:
        require_unique(extract.rows, Key.of(extract.shape.key_columns))
    stop = frozen("tables", (new,)) if ruling == "freeze" else None
    prepared = prepare_new(table.target, mode, replace(batch, extract=extract), stop)
    return Part(name, table, prepared, is_discarded)


def _absent(
    whole: Extract, present: Sequence[Flat], arrived: Shape, known: dict[str, Shape]
) -> Iterator[Flat]:
    """Children that this batch has no list for: its parents have none any more."""
    names = {"", *(each.name.lower() for each in present)}
    columns = tuple(f"{name.lower()}__" for name in arrived.names)
    for name, shape in sorted(known.items()):
        # A column that has left the source is retired, and its children with it.
        if name.lower() not in names and f"{name.lower()}__".startswith(columns):
            # The parent's key may have another name, type or column than when the child last had.
            key = (*whole.shape.key_columns, *_indexes(shape))
            others = (
                c for c in shape.columns if c.name not in shape.key and not named(key, c.name)
            )
            shape = Shape((*key, *others), tuple(c.name for c in key), whole.shape.identity)
            nulls = (f"CAST(NULL AS {c.type}) AS {quote(c.name)}" for c in shape.columns)
            rows = whole.rows.sparkSession.range(0).selectExpr(*nulls)
            yield Flat(name, replace(whole, rows=rows, shape=shape, count=0))


def _indexes(child: Shape) -> list[Column]:
    return [column for column in child.key_columns if column.name.startswith(INDEX)]


def _open_child(root: Table, name: str, former_name: str) -> Table:
    child = root.child(name, former_name)
    found, revision, place = child.open(), child.state.revision, child.target.name
    require_role(found, place, "child table")
    # The child of a JSON column that was renamed keeps its place, under another name.
    others = (state for own, state in root.state.children.items() if own != child.store.name)
    is_anothers = found and found.properties.get(SOURCE_PROPERTY) != child.result.table
    if not revision and (is_anothers or any(state.target == place for state in others)):
        raise TableError(
            f"{place}, a child table's place, is taken. Set another destination.", Code.TARGET_TAKEN
        )
    return child


def _why_reload_child(child: Table, parent: Batch) -> Reload | None:
    revision, shape = child.state.revision, child.state.shape
    if not (revision and parent.read_columns) or parent.extract.is_complete:
        return None
    if child.may_have_lost_rows():
        return Reload(f"the child table {child.target.name} was changed by someone else", "changed")
    if moved := shape and _moved_field(shape, parent.extract.shape.key):
        return Reload(f"the key's new name moves the field {moved} of a child table", "changed")
    return None


def _moved_field(child: Shape, key: Sequence[str]) -> str | None:
    """An item's field takes a prefix while it has the key's name, so a renamed key can move it."""
    before = {c.name.lower() for c in child.key_columns if c not in _indexes(child)}
    now = {name.lower() for name in key}
    for name in (c.name.lower() for c in child.columns if c.name not in child.key):
        if name in now - before or any(name.endswith(f"__{old}") for old in before - now):
            return name
    return None


def _under_parents(flat: Flat, whole: Extract, earlier: Sequence[Part], mode: WriteMode) -> Extract:
    """A parent's children are replaced together, and stay if the parent's row does."""
    extract, name, key = flat.extract, flat.name.lower(), whole.shape.key
    above = (each for each in earlier if not each.name or name.startswith(f"{each.name.lower()}__"))
    if spared := tuple(keys for each in above for keys in each.prepared.batch.extract.spared):
        rows = without_spared(extract.rows, spared, Key.of(extract.shape.key_columns))
        extract = replace(extract, rows=rows, count=rows.count(), spared=spared)
    deletes = mode.settings.on_delete == "delete"
    if mode.settings.appends or not whole.count or (whole.is_complete and deletes):
        return extract if deletes or not whole.is_complete else replace(extract, coverage="changes")
    parents = (whole.rows if deletes else without_deletes(whole.rows)).select(*map(quote, key))
    return replace(extract, coverage="changes", parents=parents)
