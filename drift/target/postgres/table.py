"""A table in PostgreSQL. A write fills a scratch table, and applies that in one transaction."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from psycopg import errors
from psycopg.sql import SQL, Composed, Identifier
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from drift.codes import Code
from drift.config import Output
from drift.config.postgres import LONGEST_NAME
from drift.errors import TableError
from drift.planning.narration import describe_change
from drift.rows.replacement import IS_NEW
from drift.schema.changes import Change, DropColumn, RetypeColumn, trace
from drift.schema.columns import OP, Field
from drift.schema.positions import Gap, Revision
from drift.spark.sql import quote
from drift.target import writes
from drift.target.base import BaseTarget
from drift.target.postgres import columns, keys, records, transfer
from drift.target.postgres.dependents import referenced_columns, write_rows
from drift.target.postgres.names import TableName
from drift.target.postgres.records import LAYOUT_PROPERTY, Layout, Record, StoredTable
from drift.target.postgres.scratch_table import ScratchTable
from drift.target.postgres.server import Connection, check_schema, connect
from drift.target.postgres.types import TEXT, UUID, converts_alike
from drift.target.postgres.views import Views
from drift.target.protocol import COMMENTS_PROPERTY, Assessment, Description, Proposal, Traits
from drift.target.spark_table import comments_of, fields_of

_SYSTEM_COLUMNS = ("ctid", "xmin", "xmax", "cmin", "cmax", "tableoid")
_MOST_COLUMNS = 1590  # of 1,600, as a scratch table has a few more


@dataclass
class _Transaction:
    """A transaction on the table."""

    db: Connection
    table_name: TableName
    table_id: str
    table: StoredTable  # as the transaction has left it so far
    views: Views

    def save(self, record: Record, *changes: str) -> None:
        entries = [(record.commits, time.time(), changes)] if changes else []
        record = replace(record, history=(*record.history, *entries))
        self.table = records.store(self.db, self.table_name, self.table_id, record)

    def enforce_key(self, *, may_be_null: bool = True) -> None:
        key = self.table.record.layout.key
        keys.enforce(self.db, self.table_name, self.table, key, may_be_null=may_be_null)


class PostgresTarget(BaseTarget[StoredTable]):
    traits = Traits(
        "Prepared statements that select the column must be prepared again.",
        finds_keys=True,
        keeps_not_null=True,
        after_erasing=(
            "PostgreSQL reuses the rows' space after its next vacuum, which drift maintain makes. "
            "VACUUM FULL overwrites it at once. Its write-ahead log and backups keep them as long "
            "as you keep those."
        ),
    )

    def __init__(
        self, spark: SparkSession, name: str, output: Output, *, is_snake_case: bool = False
    ) -> None:
        super().__init__(name, is_snake_case=is_snake_case, longest_name=LONGEST_NAME)
        self._spark, self._output, self._table_name = spark, output, TableName.of(name)
        # The revisions before and after each of our commits since `after_writes`.
        self._commits: list[tuple[Revision, Revision]] = []

    # Reading

    def _describe(self) -> StoredTable | None:
        with connect(self._output, self.name) as db:
            return records.describe(db, self._table_name)

    def interference(self, since: Revision) -> Gap | None:
        return _gap_between(since, self._revision())

    def after_writes(self, since: Revision | None) -> tuple[Revision | None, Gap | None]:
        since, self._commits, now = since and self._past_our_commits(since), [], self._revision()
        return now, _gap_between(since, now) if since else None

    def _past_our_commits(self, since: Revision) -> Revision:
        """Our first commit to another tool's table gives it a new id."""
        for before, after in self._commits:
            since = since if _gap_between(since, before) else after
        return since

    def describe_stored(self) -> Description | None:
        if not (now := self._seen or self._look()):
            return None
        return replace(now, fields=tuple(Field(c.name, c.declared) for c in now.columns))

    def revision_of(self, tag: str) -> Revision | None:
        now = self._look()
        version = now and dict(now.record.tags).get(tag)
        return Revision(now.revision.table_id, version) if now and version else None

    def _read(self, version: str | None = None) -> DataFrame:
        if version is not None:
            raise TableError(
                "PostgreSQL keeps no earlier versions of a table.", Code.REQUEST_REFUSED
            )
        stored = self._existing().columns
        return transfer.read(self._spark, self._output, self._table_name, stored)

    def neighbours(self, starting: str = "") -> list[str]:
        schema = self._table_name.schema
        query = SQL("SELECT tablename FROM pg_tables WHERE schemaname = {} ORDER BY 1")
        with connect(self._output, self.name) as db:
            names = [name for (name,) in db.execute(query.format(schema))]
        return [f"{schema}.{name}" for name in names if name.startswith(starting)]

    def count_created(self) -> int:
        with connect(self._output, self.name) as db:
            ((count,),) = db.execute(SQL("SELECT count(*) FROM {}").format(self._table_name))
        return int(count)

    # What it can hold

    def check_creatable(self) -> None:
        if len(self._table_name.table.encode()) > LONGEST_NAME:
            raise TableError(
                f"PostgreSQL cuts a name at {LONGEST_NAME} bytes. Shorten {self.name}.",
                Code.SETTINGS_DO_NOT_FIT,
            )
        check_schema(self._output, self._table_name.schema)

    def stored_type(self, type_: str) -> str:
        return {"tinyint": "smallint", "void": "string"}.get(type_, type_)

    def _assess(self, now: StoredTable | None, proposal: Proposal) -> Assessment:
        changes = proposal.changes
        # Unless they change, it has these columns already.
        fields = tuple(trace(now.fields if now else (), changes)) if changes else ()
        _check_columns(fields)
        retypes = (change for change in changes if isinstance(change, RetypeColumn))
        reserved = (field.name for field in fields if field.name in _SYSTEM_COLUMNS)
        layout = _layout(proposal)
        return Assessment(
            is_in_place=all(converts_alike(each.stored, each.type) for each in retypes),
            reserved=dict.fromkeys(reserved, "PostgreSQL's system columns"),
            properties={LAYOUT_PROPERTY: str(layout)},
            first_properties=_back_to_text(now, layout, changes) if now else {},
        )

    # Writing

    @contextmanager
    def _transaction(
        self,
        tag: str | None = None,
        scratch: TableName | None = None,
        *,
        creation: Composed | None = None,
    ) -> Iterator[_Transaction]:
        """`creation` is the SQL that makes the table, if it is new."""
        table_name = self._table_name
        with connect(self._output, self.name) as db:
            if scratch:
                transfer.take_over(db, scratch)
            db.execute(creation or SQL("LOCK TABLE {} IN ROW EXCLUSIVE MODE").format(table_name))
            before = self._required(records.describe(db, table_name, lock=True))
            if not (before.has_record or creation):
                self._set_up()
            table_id, views = records.begin(db, table_name, before), self._views(db)
            transaction = _Transaction(db, table_name, table_id, before, views)
            try:
                yield transaction
            except errors.ProgramLimitExceeded as error:
                # Far above its limit, an index refuses an entry without giving its own name.
                index = error.diag.constraint_name or ""
                if index.startswith(keys.PREFIX) or error.diag.source_file == "indextuple.c":
                    raise keys.too_long(transaction.table.record.layout.key) from None
                raise
            views.restore()
            after = records.finish(
                db, table_name, transaction.table_id, transaction.table.record, tag
            )
            transfer.drop_scratch(db, self.name)
            db.commit()
        self._commits.append((before.revision, after))

    @contextmanager
    def _transaction_with(
        self, rows: DataFrame, tag: str | None = None
    ) -> Iterator[tuple[_Transaction, ScratchTable]]:
        with (
            transfer.in_scratch(rows, self._output, self.name, {}) as name,
            self._transaction(tag, name) as transaction,
        ):
            yield (
                transaction,
                ScratchTable(
                    transaction.db, name, fields_of(rows), self._table_name, transaction.table
                ),
            )

    def _views(self, db: Connection) -> Views:
        return Views(db, self._table_name, self._output)

    def _set_up(self) -> None:
        with connect(self._output, self.name) as db:
            records.set_up(db, self._table_name)
            db.commit()

    def _create(self, write: writes.Create) -> None:
        """The scratch table becomes the target."""
        self._set_up()
        rows, table_name = write.rows, self._table_name
        record = Record(properties=dict(write.properties))
        uuids = {name: form for name, form in record.layout.forms.items() if form == UUID}
        with transfer.in_scratch(rows, self._output, self.name, uuids) as scratch:
            clauses = [
                SQL("DROP {}").format(Identifier(transfer.TASK_COLUMN)),
                *(
                    SQL("RENAME {} TO {}").format(
                        Identifier(transfer.numbered_column(number)), Identifier(name)
                    )
                    for number, name in enumerate(rows.columns)
                ),
                SQL("SET LOGGED"),
                SQL("RENAME TO {}").format(Identifier(table_name.table)),
            ]
            creation = SQL("; ").join(SQL("ALTER TABLE {} {}").format(scratch, c) for c in clauses)
            with self._transaction(write.tag, scratch, creation=creation) as transaction:
                columns.apply_forms(transaction.views, transaction.table, record.layout.forms)
                transaction.save(record, f"created with {len(rows.columns)} columns")
                transaction.enforce_key()
                for name, comment in comments_of(rows).items():
                    columns.write_comment(transaction.db, table_name, name, comment)

    def _set_properties(self, write: writes.SetProperties) -> None:
        properties = write.properties
        with self._transaction() as transaction:
            record = transaction.table.record
            if COMMENTS_PROPERTY in properties:
                columns.write_comments(
                    transaction.db, self._table_name, record.properties, properties
                )
            record = replace(record, properties=record.properties | dict(properties))
            keys.drop_constraint(transaction.db, self._table_name, keep=record.layout.key)
            columns.apply_forms(transaction.views, transaction.table, record.layout.forms)
            transaction.save(record)
            # A new key's column is not filled in yet. Once it is, it can be the primary key.
            transaction.enforce_key(may_be_null=False)

    def _allow_nulls(self, write: writes.AllowNulls) -> None:
        with self._transaction() as transaction:
            keys.allow_nulls(transaction.db, self._table_name, transaction.table, write.columns)

    def _alter(self, write: writes.Alter) -> None:
        with self._transaction() as transaction:
            columns.make_way(transaction.views, transaction.table, write.changes)
            self._change_columns(transaction, write.changes, is_empty=False)

    def _change_columns(
        self, transaction: _Transaction, changes: Sequence[Change], *, is_empty: bool
    ) -> None:
        record = columns.alter(
            transaction.db, self._table_name, transaction.table, changes, is_empty=is_empty
        )
        transaction.save(record, *map(describe_change, changes))

    def _rewrite(self, write: writes.Rewrite) -> None:
        rows, changes = write.rows, list(write.changes)
        with self._transaction_with(rows) as (transaction, scratch):
            if _gap_between(self._past_our_commits(write.basis), transaction.table.revision):
                raise TableError(
                    f"Nothing was written to {self.name}: someone else wrote to it while its "
                    "rewrite was prepared. Stop the other writer and run again.",
                    Code.OTHER_WRITER,
                )
            # To the lake a uuid is text already, but it cannot hold a hash.
            changes += (
                RetypeColumn(column.name, "string", "string")
                for column in map(scratch.target_column, write.hashed)
                if column.type == "string" and column.declared != TEXT
            )
            columns.make_way(
                transaction.views, transaction.table, changes, hashed=write.hashed, with_key=True
            )
            # TRUNCATE leaves no old value behind, and fails on a foreign key rather than follow it.
            referenced = chain(*referenced_columns(transaction.db, self._table_name))
            is_emptied = any(isinstance(each, DropColumn | RetypeColumn) for each in changes)
            if is_emptied := is_emptied or any(name in write.hashed for name in referenced):
                transaction.db.execute(SQL("TRUNCATE {}").format(self._table_name))
            keys.drop_constraint(transaction.db, self._table_name, keep=())
            keys.allow_nulls(transaction.db, self._table_name, transaction.table, write.nullable)
            self._change_columns(transaction, changes, is_empty=is_emptied)
            scratch = replace(scratch, target=transaction.table, foreign=write.foreign)
            names = [name for name in rows.columns if name != IS_NEW]
            scratch.check(names)
            fill = scratch.append if is_emptied else scratch.replace
            write_rows(transaction.db, self._table_name, lambda: fill(names))
            transaction.enforce_key()

    def _append(self, write: writes.Append) -> None:
        with self._transaction_with(write.rows, write.tag) as (_, scratch):
            scratch.check(write.rows.columns)
            scratch.append(write.rows.columns)

    def _replace_tenants(self, write: writes.Merge) -> None:
        """With no key, a purge matches all the rows of its database."""
        with self._transaction_with(write.rows) as (transaction, scratch):
            scratch.check(write.columns)
            scratch = replace(scratch, own=write.own, foreign=write.foreign)
            replacement = partial(scratch.replace, write.columns, databases=write.match.tenants)
            write_rows(transaction.db, self._table_name, replacement)

    def _merge(self, write: writes.Merge) -> dict[str, int] | None:
        key, columns, operations = write.match.whole_key, write.columns, write.operations
        if write.match.tenants and not write.match.key.names and "purge" in operations:
            self._replace_tenants(write)
            return None
        rows, matched = self._with_stored_keys(write)
        with self._transaction_with(rows) as (transaction, scratch):
            unique = transaction.table.record.layout.key
            scratch.check(columns)
            has_nulls = scratch.writes_null([name for name in unique if name in columns])
            # Rows that are matched by another key may swap values of this one, and so collide.
            keep = unique if set(key.names) == set(unique) else ()
            keys.drop_constraint(transaction.db, self._table_name, keep=keep, has_nulls=has_nulls)
            if has_nulls or not keep:  # Columns may have lost their NOT NULL.
                transaction.save(transaction.table.record)
            scratch = replace(scratch, target=transaction.table, own=write.own)
            merge = partial(scratch.merge, columns, matched, operations)
            counts = write_rows(transaction.db, self._table_name, merge)
            transaction.enforce_key()
        return counts if "upsert" in operations else None

    def _with_stored_keys(self, write: writes.Merge) -> tuple[DataFrame, dict[str, str]]:
        """PostgreSQL compares keys exactly, so Spark finds the stored spelling of any other."""
        key, operations = write.match.whole_key, write.operations
        matched = {name: f"_drift_key_{number}" for number, name in enumerate(key.names)}
        # A deleted row's old values may be the very ones that could not be stored.
        is_kept = f"s.{OP} NOT IN ('delete', 'purge', 'mark')"
        values = [
            f"IF({n in write.own.retiring} OR {is_kept}, s.{quote(n)}, NULL) AS {quote(n)}"
            for n in write.columns
        ]
        rows, side, operation = write.rows.alias("s"), "s", f"s.{OP}"
        if key.parts() != list(map(quote, key.names)) and set(operations) != {"insert"}:
            stored = self._read().selectExpr(*map(quote, key.names), "true AS _drift_found")
            is_same = F.expr(f"{key.matches('s', 't')} AND s.{OP} <> 'insert'")
            rows, side = rows.join(stored.alias("t"), is_same, "left"), "t"
            rows = rows.where(f"t._drift_found OR s.{OP} IN ('insert', 'upsert')")
            operation = f"IF(t._drift_found, s.{OP}, 'insert')"
        values += (f"{side}.{quote(name)} AS {alias}" for name, alias in matched.items())
        return rows.selectExpr(*values, f"{operation} AS {OP}"), matched

    def _drop(self) -> None:
        with connect(self._output, self.name) as db:
            db.execute(SQL("DROP TABLE {}").format(self._table_name))
            transfer.drop_scratch(db, self.name)
            records.forget_dropped(db, self._table_name)
            db.commit()

    def _purge(self) -> None:
        with connect(self._output, self.name) as db:
            self._views(db).refresh()
            db.commit()

    def _clear_scratch(self) -> None:
        with connect(self._output, self.name) as db:
            transfer.drop_scratch(db, self.name)
            db.commit()

    def maintain(self, *, keep_hours: int) -> str:
        with connect(self._output, self.name) as db:
            transfer.drop_scratch(db, self.name)
            records.forget_dropped(db, self._table_name)
            db.commit()
            db.autocommit = True
            db.execute(SQL("VACUUM (ANALYZE) {}").format(self._table_name))
        return f"vacuumed and analysed {self.name}"

    def expire(self) -> str | None:
        with connect(self._output, self.name) as db:
            transfer.drop_scratch(db, self.name)
            # VACUUM runs outside a transaction, where nothing limits its wait for this lock.
            db.execute(SQL("LOCK TABLE {}").format(self._table_name))
            db.commit()
            db.autocommit = True
            db.execute(SQL("VACUUM (FULL, ANALYZE) {}").format(self._table_name))
        return "PostgreSQL's write-ahead log and backups still have these rows."


def _check_columns(fields: Sequence[Field]) -> None:
    if cut := [repr(f.name) for f in fields if "\0" in f.name]:
        raise TableError(
            f"PostgreSQL cuts a name at the character NUL, which is in {', '.join(cut)}. "
            "Nothing was written. Rename the column, or leave it out with exclude_columns.",
            Code.COLUMN_UNSUPPORTED,
        )
    if len(fields) > _MOST_COLUMNS:
        raise TableError(
            f"{fields[_MOST_COLUMNS].name} and all after it are more than the "
            f"{_MOST_COLUMNS:,} columns that a table in PostgreSQL can have. Nothing was "
            "written. Leave some out with exclude_columns.",
            Code.COLUMN_UNSUPPORTED,
        )
    for field in fields:
        transfer.required_type(field.name, field.type)


def _layout(proposal: Proposal) -> Layout:
    texts = {}
    for column in (each for each in proposal.shape.columns if each.type == "string"):
        declared, form = column.declared, proposal.forms.get(column.name)
        if declared and (declared.name, form) == ("time", "time"):
            form = f"time({declared.scale})"
        is_uuid = declared and declared.name == "uniqueidentifier" and not column.hashed
        texts[column.name] = form or (UUID if is_uuid else TEXT)
    return Layout(tuple(proposal.unique_key), texts)


def _back_to_text(now: StoredTable, wanted: Layout, changes: Sequence[Change]) -> dict[str, str]:
    """A column that loses its form must do so before a rewrite brings text that does not fit it."""
    layout = now.record.layout
    freed = {
        old.name: TEXT
        for new, old in trace(now.fields, changes).items()
        if old and layout.forms.get(old.name, TEXT) != TEXT == wanted.forms.get(new.name)
    }
    return {LAYOUT_PROPERTY: str(replace(layout, forms=layout.forms | freed))} if freed else {}


def _gap_between(since: Revision, now: Revision | None) -> Gap | None:
    if now is None:
        return Gap("the target was dropped")
    if now.table_id != since.table_id:
        return Gap("the target was replaced by another table")
    (before, _, others), (commits, _, others_now) = (r.version.partition(".") for r in (since, now))
    if int(commits) < int(before):
        return Gap("the target was restored to an earlier point")
    return None if others == others_now else Gap("someone else wrote to the target", certain=False)
