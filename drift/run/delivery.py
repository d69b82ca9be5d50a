"""One batch into all of its tables: the table itself, its children and its quarantine.

Every table is planned before any is written, and the one that holds the position goes last.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

from drift.batch.conforming import conform
from drift.batch.discards import Offence, enforce, with_originals, without_columns, without_spared
from drift.batch.expectations import failed_expectations
from drift.batch.keys import Key, latest_per_key
from drift.batch.nesting import Flattener, Part
from drift.config.contract import Contract
from drift.engine.extract import Extract
from drift.engine.sql import quote
from drift.errors import DataValidationError, TableError, TableHeld
from drift.run.children import child_pipeline, drifts_of, in_child
from drift.run.order import Order
from drift.run.pipeline import Pipeline
from drift.run.preparing import NeedsAllRows, Prepared, require_unique
from drift.run.quarantine import record_discards
from drift.schema.columns import OP, ORIGINAL, POSITION, Shape
from drift.schema.events import Drift
from drift.schema.stops import Stop, frozen
from drift.state.model import TableState
from drift.target.protocol import SOURCE_PROPERTY, Description


@dataclass(frozen=True)
class Share:
    """One table's part of a batch, and what is planned for it."""

    name: str
    pipeline: Pipeline
    order: Order
    found: Description | None
    extract: Extract
    prepared: Prepared | None = None
    stop: Stop | None = None
    is_discarded: bool = False


class Delivery:
    def __init__(self, root: Pipeline, found: Description | None, order: Order) -> None:
        self._root, self._found, self._order, self._settings = root, found, order, root.settings
        self._arrived: Extract | None = None

    def deliver(self, extract: Extract) -> None:
        root, shares = self._root, self.prepare(extract)
        if any(share.stop for share in shares):
            self._halt(shares)
        self.check_expectations(shares[0].extract)
        differences = [
            s.pipeline.compare(s.prepared, s.order) if s.prepared else None for s in shares
        ]
        discarded = {share.name: list(share.extract.discarded) for share in shares}
        arrived = self._arrived or extract
        is_history = arrived.coverage == "history" and not self._order.is_replay
        has_ids = ORIGINAL in arrived.rows.columns and not is_history

        settled = arrived.rows.selectExpr(f"{ORIGINAL}.id AS row_id") if has_ids else None
        settle = partial(
            record_discards, root, discarded, settled=settled, settles_all=arrived.is_complete
        )
        # What is discarded is kept before the position moves; what is replayed, until it has.
        if self._order.is_replay:
            record_discards(root, discarded)
        else:
            settle(outcome="superseded")
        for share, found in reversed(list(zip(shares, differences, strict=True))):
            order = share.order
            if not share.name and any(discarded.values()):
                order = _counting_batch(order)
            if share.prepared and share.found:
                share.pipeline.apply(share.prepared, found, share.found, order)
            elif not share.is_discarded:
                share.pipeline.create(share.extract, order)
        if self._order.is_replay:
            settle(outcome="replayed")
        root.result.children = [share.pipeline.result for share in shares[1:]]
        if any(child.status == "ok" for child in root.result.children):
            root.result.status = "ok"

    def prepare(self, extract: Extract) -> list[Share]:
        """The table's share first. Nothing is written but the end of a dead run's work."""
        root, settings = self._root, self._settings
        is_logged = (self._order.write, extract.coverage) == ("log", "history")
        if POSITION in extract.rows.columns and not is_logged:
            latest = latest_per_key(extract.rows, Key.of(extract.shape.key_columns))
            extract = replace(extract, rows=latest.drop(POSITION))
        contracts = (settings.contract_of(name) for name in ("", *settings.children))
        if root.state.quarantined or any(contract.discards for contract in contracts):
            is_history = extract.coverage == "history" and self._order.write != "merge"
            extract = with_originals(extract, batch=root.state.batches if is_history else None)
        self._arrived = extract
        states = {"": root.state, **root.state.children}
        known = {name: state.shape for name, state in states.items() if state.shape}
        parts = Flattener(self._order.json_columns, settings.max_depth, known).flatten(extract)
        shares: list[Share] = []
        for part in (*parts, *self._absent(parts, known)):
            if not part.name or part.extract.count or part.name.lower() in known:
                shares.append(self._share(part, parts[0].extract, shares))
        return shares

    def _absent(self, parts: Sequence[Part], known: dict[str, Shape]) -> Iterator[Part]:
        """Children that this batch has no list for: its parents have none any more."""
        whole, present = parts[0].extract, {part.name.lower() for part in parts}
        columns = [name.lower() + "__" for name in (self._arrived or whole).shape.names]
        for name, shape in sorted(known.items()):
            # A column that has left the source is retired, and its children with it.
            if name not in present and any(f"{name}__".startswith(each) for each in columns):
                key = whole.shape.key_columns
                shape = replace(
                    shape,
                    columns=(*key, *(c for c in shape.columns if c.name not in whole.shape.key)),
                )
                nulls = (f"CAST(NULL AS {c.type}) AS {quote(c.name)}" for c in shape.columns)
                rows = whole.rows.sparkSession.range(0).selectExpr(*nulls)
                yield Part(name, replace(whole, rows=rows, shape=shape, count=0))

    def _share(self, part: Part, whole: Extract, earlier: Sequence[Share]) -> Share:
        name, extract, settings = part.name, part.extract, self._settings
        pipeline, found, order = self._root, self._found, self._order
        if name:
            pipeline = child_pipeline(self._root, name)
            found = self._open_child(pipeline, whole)
            is_barred = bool(self._found) and not found and name.lower() not in settings.children
            order = Order(
                order.write, may_remove_most=True, is_barred=is_barred, is_large=order.is_large
            )
            extract = self._under_parents(extract, whole, name, earlier)
        table, contract = pipeline.result.table, settings.contract_of(name)
        offences = [replace(each, mode=contract.data_type) for each in part.offences]
        extract = enforce(extract, offences if contract.data_type != "evolve" else (), table=table)
        extract = without_columns(extract, [each.condition for each in part.offences])
        if model := settings.model_of(name):
            extract = conform(extract, model, contract, table=table)
            # The model has spoken for the columns, and the target follows it.
            contract = Contract(tables=contract.tables)
            order = replace(order, fetch=order.fetch and _needs_all_rows)
        if found:
            prepared = pipeline.prepare(extract, found, order, contract)
            return Share(
                name, pipeline, order, found, prepared.extract, prepared, prepared.plan.stop
            )
        new = Drift(name or table, "", "", contract="tables")
        mode = (
            contract.tables
            if order.is_barred and new not in self._root.state.approved
            else "evolve"
        )
        if mode.startswith("discard"):
            offence = Offence("", "true", "tables", "discard_row", "a new table")
            extract = enforce(extract, [offence], table=table)
        extract = without_columns(extract, [ORIGINAL])
        if not name:
            require_unique(extract.rows, Key.of(extract.shape.key_columns))
        stop = frozen("tables", (new,)) if mode == "freeze" else None
        return Share(name, pipeline, order, None, extract, None, stop, mode.startswith("discard"))

    def _open_child(self, child: Pipeline, whole: Extract) -> Description | None:
        found, revision, name = child.open(), child.state.revision, child.target.name
        if found and not revision and found.properties.get(SOURCE_PROPERTY) != child.result.table:
            raise TableError(f"{name}, a child table's place, is taken. Set another destination.")
        if revision and self._order.fetch and not whole.is_complete:
            gap = found and found.revision != revision and child.target.interference(revision)
            if gap or not found:
                raise NeedsAllRows(f"the child table {name} was changed by someone else")
        return found

    def _under_parents(
        self, extract: Extract, whole: Extract, name: str, earlier: Sequence[Share]
    ) -> Extract:
        """A parent's children are replaced together, and stay if the parent's row does."""
        above = (s for s in earlier if not s.name or name.lower().startswith(f"{s.name.lower()}__"))
        spared = tuple(keys for share in above for keys in share.extract.spared)
        if spared:
            rows = without_spared(extract.rows, spared, Key.of(extract.shape.key_columns))
            extract = replace(extract, rows=rows, count=rows.count(), spared=spared)
        deletes = self._settings.on_delete == "delete"
        if self._order.write != "merge" or not whole.count or (whole.is_complete and deletes):
            return (
                extract
                if deletes or not whole.is_complete
                else replace(extract, coverage="changes")
            )
        parents = whole.rows
        if OP in parents.columns and not deletes:
            parents = parents.where(f"{OP} <> 'delete'")
        return replace(
            extract, coverage="changes", parents=parents.select(*map(quote, whole.shape.key))
        )

    def _halt(self, shares: Sequence[Share]) -> NoReturn:
        root = self._root
        stops = [(share, share.stop) for share in shares if share.stop]
        pending = tuple(
            drift if drift.contract == "tables" else in_child(drift, share.name)
            for share in shares
            # Drift that was waiting for this run waits on, or two tables would fail in turns.
            for drift in (
                share.stop.pending
                if share.stop
                else drifts_of(root.state.pending, share.name, root.state)
            )
        )
        events = [
            event if stop.contract == "tables" else in_child(event, share.name)
            for share, stop in stops
            for event in stop.events
        ]
        is_news = set(pending) != set(root.state.pending)
        root.record(replace(root.state, pending=pending), events if is_news else ())
        root.result.schema_update += () if is_news else events
        message = "\n".join(stop.message(share.pipeline.target.name) for share, stop in stops)
        for share, stop in stops:
            if stop.contract:
                raise DataValidationError(
                    message,
                    table=share.pipeline.result.table,
                    column=None if stop.contract == "tables" else stop.drifts[0].column,
                    contract=f"{stop.contract}=freeze",
                )
        raise (TableHeld if all(stop.is_held for _, stop in stops) else TableError)(message)

    def check_expectations(self, extract: Extract) -> None:
        settings, result, rows = self._settings, self._root.result, extract.rows
        if not settings.expectations:
            return
        rows = rows.where(f"{OP} <> 'delete'") if OP in rows.columns else rows
        if not extract.is_complete and rows.isEmpty():
            return
        if not (
            failed := ", ".join(failed_expectations(rows.drop(OP, POSITION), settings.expectations))
        ):
            return
        if settings.on_expectation_failure == "warn":
            result.caveats.append(f"expectations failed: {failed}")
            return
        raise DataValidationError(
            f"{result.table} fails its expectations: {failed}. Nothing was written. Correct the "
            "data or the expectation, or set on_expectation_failure: warn.",
            table=result.table,
            column=None,
            contract="expectations",
        )


def lasting_caveats(state: TableState) -> list[str]:
    """What the lake lacks because of earlier batches."""
    caveats = []
    for name, each in {"": state, **state.children}.items():
        own = list(each.caveats)
        if each.withheld:
            own.append(f"{', '.join(each.withheld)}: kept out by the contract")
        caveats += [f"{name}.{caveat}" if name else caveat for caveat in own]
    if state.quarantined:
        caveats.append(
            f"{state.quarantined:,} row(s) wait, whole or in part, in the quarantine table; "
            "replay brings them in once the contract allows"
        )
    return caveats


def _counting_batch(order: Order) -> Order:
    return replace(
        order, advance=lambda state: order.advance(replace(state, batches=state.batches + 1))
    )


def _needs_all_rows(names: Collection[str], *, if_filled: bool) -> NoReturn:
    raise NeedsAllRows(f"{', '.join(names)} must be read again, and the model checks whole rows")
