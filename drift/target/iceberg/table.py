"""An Apache Iceberg table, by path or by catalog name."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from uuid import uuid4

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.config.locations import is_path, local_folder
from drift.rows.replacement import IS_NEW
from drift.schema.changes import AddColumn, Change, DropColumn, RenameColumn, RetypeColumn, trace
from drift.schema.columns import Field, named
from drift.schema.positions import DISPLACED, Gap, Revision
from drift.schema.types import decimal_parts
from drift.spark.failures import full_text
from drift.spark.file_systems import shared_folder
from drift.spark.namespaces import create_table
from drift.spark.platforms import is_in_s3_tables
from drift.spark.small_session import refresh_in_original
from drift.spark.sql import literal, qualified, quote
from drift.target import statements, writes
from drift.target.iceberg import displaced, limits, snapshots, upkeep
from drift.target.iceberg import folder as iceberg_folder
from drift.target.iceberg.layout import Layout
from drift.target.iceberg.metadata import (
    PENDING_ORDER,
    TABLE_ID,
    Metadata,
    State,
    revision_in,
    select_as_of,
)
from drift.target.iceberg.snapshots import (
    FOLLOWS,
    LAYOUT,
    NO_SNAPSHOT,
    RESTORE,
    REWRITE,
    SCHEMA_ONLY,
    TAG,
)
from drift.target.iceberg.upkeep import EXPIRED_TAG, PIN_PREFIX
from drift.target.partitions import Partition, renamed_by, with_fields
from drift.target.protocol import SOURCE_PROPERTY, Assessment, Proposal, Traits
from drift.target.spark_table import (
    SparkTable,
    as_stored,
    comments_of,
    fields_of,
    spark_release,
    successors,
)

_DISTRIBUTION, _FILE_SIZE = "write.distribution-mode", "target-file-size-bytes"
# Iceberg cuts files by their bytes, which only a guess can tell from their rows.
_BYTES_PER_VALUE, _DEFAULT_FILE_BYTES = 2, 512 << 20


class IcebergTarget(SparkTable[State]):
    _format, _tells_counts = "iceberg", False
    _listed: Sequence[snapshots.Snapshot] = ()  # the newest, just after a merge

    @property
    def traits(self) -> Traits:
        return Traits(
            "Readers that cache this table must refresh it "
            "(Snowflake: ALTER ICEBERG TABLE ... REFRESH), and streaming readers must restart.",
            counts_merges=spark_release(self._spark) >= (4, 1),  # in a snapshot's summary
        )

    def location(self) -> str | None:
        now = self._seen or self._existing()
        return super().location() or self._metadata.location(now)

    @cached_property
    def _table(self) -> str:
        if not is_path(self.name):
            return qualified(self.name)
        path = f"file:{local_folder(self.name)}" if self.name.startswith("file:") else self.name
        return ".".join(iceberg_folder.add_catalog(self._spark, path))

    @cached_property
    def _metadata(self) -> Metadata:
        return Metadata(self._spark, self.name, self._table, self._folder)

    def _describe(self) -> State | None:
        return self._metadata.state()

    def _is_at(self, revision: Revision, writer_id: str | None) -> bool:
        return self._metadata.is_at(revision)

    def _tracking(self, names: Sequence[str], properties: Mapping[str, str]) -> dict[str, str]:
        return {} if self._folder else displaced.tracking(names, properties)

    def _track(self, now: State) -> None:
        """Only after the write, so that a kill cannot hide a column whose values are wrong."""
        names = [field.name for field in now.fields]
        self._set_properties(writes.SetProperties(self._tracking(names, now.properties)))

    def _revision(self) -> Revision | None:
        if self._folder is None:
            return super()._revision()
        return revision_in(iceberg_folder.newest_metadata(self._folder))

    def count_created(self) -> int:
        return self._read().count()

    def _gap(self, since: Revision, now: Revision, own_merges: int) -> Gap | None:
        known = self._metadata.snapshots()
        current, synced = now.version, since.version
        if gap := snapshots.gap_in(known, current=current, since=synced, spare=own_merges):
            return gap
        altered, moved = snapshots.last_altered(known, current=current, since=synced), now.displaced
        if altered != current:  # Later snapshots have the columns of their own time.
            table = self._existing(afresh=False)
            moved = self._metadata.displaced(altered, table.fields, table.properties)
        return None if moved in ("", since.displaced * (altered == synced)) else DISPLACED

    def _if_only_ours(self, since: Revision, commits: int) -> Revision | None:
        """The snapshots that gave a merge's counts also show whether it followed `since`."""
        if commits != 1 or not (only := snapshots.only_one_after(self._listed, since.version)):
            return None
        return Revision(since.table_id, only.id)

    def _write(self, write: writes.Write) -> dict[str, int] | None:
        self._listed = ()
        counts = super()._write(write)
        if isinstance(write, writes.Merge | writes.Append) and self._seen:
            self._track(self._seen)
        return counts

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with super()._writing():
                yield
        finally:
            if not is_path(self.name):
                refresh_in_original(self._spark, self._table)

    def _last_merge(self) -> dict[str, int]:
        self._listed = self._metadata.snapshots(newest=5)  # A busy table has thousands.
        return self._listed[-1].merge_counts

    def stored_type(self, type_: str) -> str:
        return re.sub(r"(?<![^<,:])(tinyint|smallint)(?![^>,])", "int", type_)

    def _read(self, version: str | None = None) -> DataFrame:
        if version is None:
            return self._spark.table(self._table)
        if version == NO_SNAPSHOT:
            return self._read().limit(0)
        pinned = self._spark.sql(select_as_of(self._table, version))
        now = self._existing(afresh=False)
        # A snapshot has the columns of its time, and someone may have altered them since.
        is_altered = now.revision.displaced or fields_of(pinned) != now.fields
        if version == now.revision.version and is_altered:
            return self._read()
        return pinned

    def _supports(self, now: State | None, change: Change) -> bool:
        match change:
            case AddColumn() | RenameColumn():
                return True
            case DropColumn():
                needed = self._metadata.layout(now).columns if now else []
                return change.column.lower() not in map(str.lower, needed)
            case RetypeColumn():
                old, new = decimal_parts(change.stored), decimal_parts(change.type)
                if old and new:
                    return new[0] > old[0] and new[1] == old[1]
                return (change.stored, change.type) in (("int", "bigint"), ("float", "double"))

    def _assess(self, now: State | None, proposal: Proposal) -> Assessment:
        changes, before = proposal.changes, now.fields if now else ()
        partitions = (
            self._metadata.partitions(now) if now else list(map(Partition, proposal.partition_by))
        )
        partitions_after = renamed_by(partitions, before, changes)
        properties = now.properties if now else {}
        is_untracked = now and displaced.ORDER not in properties
        location = self.name if is_path(self.name) else None
        if now and partitions and not location:
            location = self._metadata.location(now)
        return Assessment(
            is_in_place=all(self._supports(now, change) for change in changes),
            reserved=self._reserved(now, proposal, partitions),
            partitions=partitions_after,
            limits=tuple(
                limit
                for each, field in with_fields(partitions_after, tuple(trace(before, changes)))
                for limit in limits.value_limits(each, field, properties, location)
            ),
            properties=self._tracking([f.name for f in before], properties) if is_untracked else {},
        )

    def _reserved(
        self, now: State | None, proposal: Proposal, partitions: Sequence[Partition]
    ) -> dict[str, str]:
        properties, merges = now.properties if now else {}, proposal.merges
        origins = trace(now.fields if now else (), proposal.changes)
        uses = {f.name: limits.reserved_for(f.name, properties, merges=merges) for f in origins}
        news = {f.name: old for f, old in origins.items() if not old or old.name != f.name}
        for name in now.partition_fields & set(news) if now else ():
            # A partition column may take back the name that its field has kept.
            if not (old := news[name]) or Partition(old.name) not in partitions:
                uses[name] = "one of the table's partition fields"
        return {name: use for name, use in uses.items() if use}

    def _defaults(self, write: writes.Create) -> dict[str, str]:
        capitals = [name for name in write.rows.columns if name != name.lower()]
        is_target = SOURCE_PROPERTY in write.properties  # Nobody else reads a scratch table.
        if capitals and is_target and is_in_s3_tables(self._spark, self.name):
            raise self._refusal(
                f"S3 Tables hides a table from Glue and Athena if a column's name has capitals, "
                f"as {capitals[0]} has",
                "Set output.naming: snake_case.",
            )
        tidy = {"write.metadata.delete-after-commit.enabled": "true"}
        tracking = self._tracking(write.rows.columns, {})
        return {"format-version": "2", **tidy, **tracking, TABLE_ID: str(uuid4())}

    def _create_table(self, write: writes.Create) -> None:
        rows, properties, partition_by = write.rows, write.properties, write.partition_by
        tag = write.tag
        try:
            self._creator(write).options(**_options({TAG: tag})).create()
        except Exception as error:
            # The REST endpoints of Glue and S3 Tables refuse a staged create, before any row.
            if "iceberg.exceptions.BadRequestException" not in full_text(error):
                raise
            fields, comments = fields_of(rows), comments_of(rows)
            statement = statements.create(
                self._table, "iceberg", fields, comments, partition_by, properties
            )
            create_table(self._spark, self.name, statement)
            self._append_rows(rows, tag)

    def _file_size(self, write: writes.Create) -> dict[str, str]:
        if not write.rows_per_file or f"write.{_FILE_SIZE}" in write.properties:
            return {}
        size = write.rows_per_file * len(write.rows.columns) * _BYTES_PER_VALUE
        return {_FILE_SIZE: str(size)} if size < _DEFAULT_FILE_BYTES else {}

    def _drop_table(self) -> None:
        try:
            self._spark.sql(f"DROP TABLE {self._table} PURGE")
        except Exception:
            # A catalog that removes files itself, or shares them between branches, refuses that.
            self._spark.sql(f"DROP TABLE IF EXISTS {self._table}")

    def _allow_nulls(self, write: writes.AllowNulls) -> None:
        """An identifier field must stay required."""
        fields = self._existing().properties.get("identifier-fields", "").strip("[]").split(",")
        super()._allow_nulls(writes.AllowNulls([n for n in write.columns if n not in fields]))

    def _alter(self, write: writes.Alter) -> None:
        if not write.changes:
            return
        self._require_support(self._existing(afresh=False), write.changes)
        for statement in statements.alterations(self._table, write.changes):
            self._spark.sql(statement)
        self._track_new_columns()
        # Altering makes no snapshot, so the revisions before and after would be the same.
        self._commit_nothing({TAG: SCHEMA_ONLY})

    def _track_new_columns(self) -> None:
        if not self._folder:
            self._track(self._existing())

    def _rewrite(self, write: writes.Rewrite) -> None:
        rows, changes, basis = write.rows.drop(IS_NEW), write.changes, write.basis
        file_number = self._metadata.file_number()
        now = self._existing()
        current, since = now.revision.version, basis.version
        if now.revision.table_id != basis.table_id or (
            current != since
            and snapshots.rows_written(self._metadata.snapshots(), current=current, since=since)
        ):
            raise self._written_meanwhile()
        becomes = successors(now.fields, changes, rows)
        if self._has_required(write, becomes):
            rows.writeTo(self._table).options(**_options({TAG: REWRITE})).overwrite(F.lit(True))
            return
        layout = self._metadata.layout(now)
        if lost := [name for name in layout.columns if name not in becomes]:
            raise self._refusal(
                f"it is partitioned or sorted by {', '.join(lost)}, which would be dropped",
                "Change its partitioning or order with ALTER TABLE, and run again.",
            )
        self._require_partition_types(layout, now.fields, fields_of(rows))
        comments = self._inherited_comments(becomes)
        layout = layout.renamed({name: field.name for name, field in becomes.items()})
        summary = {TAG: REWRITE, FOLLOWS: now.revision.version}
        self._replace(as_stored(rows, comments), layout, summary, now, file_number)

    def _require_partition_types(
        self, layout: Layout, before: Sequence[Field], after: Sequence[Field]
    ) -> None:
        """Iceberg would read the old partition values as the new type, and never expire them."""
        for name in (term.column for term in layout.partitions if not term.transform):
            old, new = named(before, name), named(after, name)
            if not old or not new or old.type == new.type:
                continue
            if not self._supports(None, RetypeColumn(name, old.type, new.type)):
                raise self._refusal(
                    f"it is partitioned by {name}, which cannot go from {old.type} to {new.type}",
                    "Use coerce_to_target for this table, or drop it and load it again.",
                )

    def _replace(
        self,
        rows: DataFrame,
        layout: Layout,
        summary: Mapping[str, str],
        now: State,
        file_number: int | None,
    ) -> None:
        if odd := [term.sql for term in layout.partitions if not term.can_partition]:
            raise self._refusal(
                f"a rewrite cannot keep its partitioning by {', '.join(odd)}",
                "Remove that with ALTER TABLE ... DROP PARTITION FIELD, and run again.",
            )
        if "identifier-fields" in now.properties:
            raise self._refusal(
                "a rewrite cannot keep its identifier fields",
                "Remove them with ALTER TABLE ... DROP IDENTIFIER FIELDS, and run again.",
            )
        writer = rows.writeTo(self._table).using("iceberg").options(**_options(summary))
        if layout.partitions:
            writer = writer.partitionedBy(*(term.as_partition() for term in layout.partitions))
        if layout.order:
            writer = writer.tableProperty(PENDING_ORDER, layout.to_json())
        with self._writing():
            writer.replace()
            # A replace checks for no conflict, and erases a rival's snapshot. Only the number of
            # the metadata file shows that there was one.
            was_alone = file_number is None or self._metadata.file_number() == file_number + 1
            self._restate_order(layout, now.properties)
            self._track_new_columns()
            if not was_alone:
                self._commit_nothing({})  # unlabelled, so that the next run compares the table
                raise self._overwritten()

    def _restate_order(self, layout: Layout, properties: Mapping[str, str]) -> None:
        if not layout.order:
            return
        # The statement also sets the distribution mode, unless the order is a local one.
        manner = {"range": "", "hash": "DISTRIBUTED BY PARTITION LOCALLY"}.get(
            properties.get(_DISTRIBUTION, ""), "LOCALLY"
        )
        terms = ", ".join(term.sql for term in layout.order)
        self._spark.sql(f"ALTER TABLE {self._table} WRITE {manner} ORDERED BY {terms}")
        self._unset_property(PENDING_ORDER)

    def _cluster(self, now: State, columns: Sequence[str]) -> None:
        order = f"ORDERED BY {', '.join(map(quote, columns))}" if columns else "UNORDERED"
        self._spark.sql(f"ALTER TABLE {self._table} WRITE {order}")

    def _append_rows(self, rows: DataFrame, tag: str) -> None:
        rows.writeTo(self._table).options(**_options({TAG: tag})).append()

    def _commit_nothing(self, summary: Mapping[str, str]) -> None:
        self._read().limit(0).writeTo(self._table).options(**_options(summary)).append()

    def revision_of(self, tag: str) -> Revision | None:
        if (now := self._look()) is None:
            return None
        if now.properties.get(EXPIRED_TAG) == tag:
            return now.revision
        tagged = (each.id for each in self._metadata.snapshots() if each.summary.get(TAG) == tag)
        return next((Revision(now.revision.table_id, id_) for id_ in tagged), None)

    def pin(self) -> str:
        layout = self._metadata.layout(self._existing())
        with self._writing():
            # The newest snapshot may be older than the columns, and has no note of the layout.
            self._commit_nothing({TAG: SCHEMA_ONLY, LAYOUT: layout.to_json()})
        if is_in_s3_tables(self._spark, self.name):  # Any tag would stop its expiry of snapshots.
            return self._existing().revision.version
        pin = f"{PIN_PREFIX}{time.time_ns() // 1_000_000}"
        with self._writing():
            self._spark.sql(f"ALTER TABLE {self._table} CREATE TAG {quote(pin)}")
        return pin

    def restore(self, version: str) -> None:
        # Iceberg's own rollback moves the rows back and leaves the schema.
        self.check_restorable(version)
        file_number = self._metadata.file_number()
        now = self._existing()
        noted = self._spark.sql(
            f"SELECT summary[{literal(LAYOUT)}] FROM {self._table}.snapshots "
            f"LEFT JOIN {self._table}.refs USING (snapshot_id) "
            f"WHERE {literal(version)} IN (name, CAST(snapshot_id AS string))"
        ).collect()
        layout = (
            Layout.from_json(noted[0][0]) if noted and noted[0][0] else self._metadata.layout(now)
        )
        rows = self._read(version)
        rows = as_stored(rows, comments_of(rows))
        self._replace(rows, layout, {TAG: RESTORE}, now, file_number)

    def maintain(self, *, keep_hours: int) -> str:
        now = self._existing()
        with self._writing():
            if PENDING_ORDER in now.properties:
                self._restate_order(self._metadata.layout(now), now.properties)
            return upkeep.maintain(
                self._spark, self._table, self._procedures, now.properties, keep_hours
            )

    def expire(self) -> str | None:
        location = self._metadata.location(self._existing())
        folder = shared_folder(self._spark, location or self.name)
        with self._writing():
            return upkeep.expire(self._spark, self._table, self._procedures, folder)

    def _purge(self) -> None:
        if not self._spark.sql(f"SELECT 1 FROM {self._table}.delete_files").isEmpty():
            upkeep.purge(self._spark, self._table, self._procedures)
        properties = self._existing().properties
        upkeep.rewrite_manifests(self._spark, self._table, self._procedures, properties)

    @property
    def _procedures(self) -> str:
        in_catalog = is_path(self.name) or self.name.count(".") > 1
        return (self._table.partition("`.`")[0] + "`." if in_catalog else "") + "system"


def _options(summary: Mapping[str, str]) -> dict[str, str]:
    return {f"snapshot-property.{key}": value for key, value in summary.items()}
