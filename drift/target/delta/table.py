"""A Delta Lake table, by path or by catalog name."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, DataFrameWriter, SparkSession

from drift.config.locations import is_path
from drift.rows.replacement import IS_NEW
from drift.schema.changes import AddColumn, Change, DropColumn, RenameColumn, trace
from drift.schema.columns import Field
from drift.schema.positions import Gap, Revision
from drift.spark.catalogs import delta_name
from drift.spark.file_systems import shared_folder
from drift.spark.platforms import keeps_dropped_tables
from drift.spark.sql import quote
from drift.target import statements, writes
from drift.target.delta import limits
from drift.target.delta.features import Feature, lacking, switches, widens
from drift.target.delta.history import OURS, SparkLog, gap_in, writes_rows
from drift.target.delta.log import FileLog, State
from drift.target.delta.upkeep import ERASED_VERSION, empty_for_good, expire, maintain
from drift.target.partitions import Partition, renamed_by, with_fields
from drift.target.protocol import WRITER_PROPERTY, Assessment, Proposal, Traits
from drift.target.spark_table import SparkTable, as_stored, fields_of, spark_release, successors

_FIRST_COMMIT = "drift.first_commit"  # a creation takes no userMetadata
_FILLED = "drift.created_empty"  # so that its first commit with rows is version 1
_PENDING_CLUSTERING = "drift.owed_clustering"  # an overwrite clears it, until a further commit
_PLACEHOLDER = "placeholder"  # the tag of an empty first commit, which only takes the folder
_DEFAULTS = "spark.databricks.delta.properties.defaults."  # a session's, for new tables
_OCCUPIED = ("DELTA_CREATE_TABLE_WITH_NON_EMPTY_LOCATION", "TABLE_OR_VIEW_ALREADY_EXISTS")


class DeltaTarget(SparkTable[State]):
    _format, _tells_counts = "delta", True
    traits = Traits("Streaming readers of this table must be restarted, with a new checkpoint.")

    def __init__(
        self,
        spark: SparkSession,
        name: str,
        location: str | None,
        *,
        allowed: Collection[str],
        asked: Mapping[str, str] | None = None,
        is_snake_case: bool = False,
    ) -> None:
        """`asked` are the properties that the settings give every target."""
        super().__init__(spark, name, location, is_snake_case=is_snake_case)
        self._allowed, self._asked = allowed, dict(asked or {})
        self._log = FileLog(str(self._folder)) if self._folder else SparkLog(spark, self._table)
        self._freed: set[str] = set()  # names that we have dropped or renamed, since `after_writes`

    @property
    def _table(self) -> str:
        return delta_name(self.name)

    def _describe(self) -> State | None:
        state = self._log.state()
        is_bare = state and state.version == 0 and _FIRST_COMMIT not in state.properties
        return None if is_bare and self._has_placeholder() else state

    def _has_placeholder(self) -> bool:
        return is_path(self.name) and self._version_of(_PLACEHOLDER) == 0

    def _first_version(self, state: State) -> int:
        return int(_FILLED in state.properties or self._has_placeholder())

    def _version_of(self, tag: str) -> int | None:
        return next((each.version for each in self._log.commits() if each.note == OURS + tag), None)

    def _is_at(self, revision: Revision, writer_id: str | None) -> bool:
        if isinstance(self._log, FileLog):
            return super()._is_at(revision, writer_id)
        is_newest = self._log.version() == int(revision.version)
        return is_newest and self._log.property(WRITER_PROPERTY) == writer_id

    def _if_only_ours(self, since: Revision, commits: int) -> Revision | None:
        version = int(since.version) + commits
        is_known = isinstance(self._log, SparkLog) and self._log.version() == version
        return Revision(since.table_id, str(version)) if is_known else None

    def count_created(self) -> int:
        # Even a count from the statistics takes Spark several jobs.
        newest = next(self._log.commits(), None)
        written = newest.metrics.get("numOutputRows") if newest else None
        return self._read().count() if written is None else int(written)

    def _gap(self, since: Revision, now: Revision, own_merges: int) -> Gap | None:
        if (expected := int(now.version) - int(since.version)) < 0:
            return Gap("the target was put back to an older copy")
        names = {field.name.lower() for field in self._existing(afresh=False).fields} - self._freed
        return gap_in(
            self._log, after=int(since.version), expected=expected, merges=own_merges, names=names
        )

    def after_writes(self, since: Revision | None) -> tuple[Revision | None, Gap | None]:
        found = super().after_writes(since)
        self._freed.clear()
        return found

    def location(self) -> str | None:
        return super().location() or (self._seen or self._existing()).location

    def stored_type(self, type_: str) -> str:
        return type_

    def _read(self, version: str | None = None) -> DataFrame:
        if version is None:
            return self._spark.table(self._table)
        return self._spark.sql(f"SELECT * FROM {self._table} VERSION AS OF {int(version)}")

    def _supports(self, state: State | None, change: Change) -> bool:
        if isinstance(change, AddColumn):
            return True
        can_map = "column_mapping" in self._allowed or Feature.COLUMN_MAPPING.is_on(state)
        can_widen = "type_widening" in self._allowed or Feature.TYPE_WIDENING.is_on(state)
        if isinstance(change, RenameColumn):
            return can_map
        if state and change.column.lower() in map(str.lower, state.partition_by):
            return False
        if isinstance(change, DropColumn):
            return can_map
        major = spark_release(self._spark)[0]
        return can_widen and widens(stored=change.stored, to=change.type, spark_major=major)

    def _assess(self, state: State | None, proposal: Proposal) -> Assessment:
        changes, before = proposal.changes, state.fields if state else ()
        fields = tuple(trace(before, changes))
        is_in_place = all(self._supports(state, change) for change in changes)

        def upgrades(in_place: Sequence[Change]) -> tuple[str, ...]:
            features = lacking(state, fields=fields, in_place=in_place, allowed=self._allowed)
            return tuple(feature.words for feature in features)

        properties = self._properties_with(state, fields)
        uses = {
            f.name: limits.reserved_for(f.name, properties, merges=proposal.merges) for f in fields
        }
        names = state.partition_by if state else proposal.partition_by
        partitions = renamed_by(list(map(Partition, names)), before, changes)
        location = self.name if is_path(self.name) else state.location if state else None
        return Assessment(
            is_in_place,
            # One change that needs a rewrite takes the others along, and they need no feature then.
            upgrades_to_alter=upgrades(changes if state and is_in_place else ()),
            upgrades_to_write=upgrades(()),
            reserved={name: use for name, use in uses.items() if use},
            partitions=partitions,
            limits=tuple(
                limit
                for _, field in with_fields(partitions, fields)
                for limit in limits.value_limits(field, properties, location)
            ),
        )

    def _properties_with(self, state: State | None, fields: Sequence[Field]) -> dict[str, str]:
        """The table's properties once it can hold `fields`."""
        gained = switches(lacking(state, fields=fields, in_place=(), allowed=self._allowed))
        gained |= self._asked
        if state:
            return {**state.properties, **gained}
        defaults = {}
        for key in (limits.CHANGE_FEED, Feature.COLUMN_MAPPING.key):
            with suppress(Exception):  # A platform may hide its confs.
                defaults[key] = self._spark.conf.get(key.replace("delta.", _DEFAULTS), None) or ""
        return defaults | gained

    def _upgrade(self, state: State, fields: Sequence[Field], in_place: Sequence[Change]) -> None:
        features = lacking(state, fields=fields, in_place=in_place, allowed=self._allowed)
        self._set_properties(writes.SetProperties(switches(features)))

    def _defaults(self, write: writes.Create) -> dict[str, str]:
        rows = write.rows
        if odd := [name for name in write.partition_by if "." in name or "`" in name]:
            raise self._refusal(
                f"Delta cannot merge into a table that is partitioned by {', '.join(odd)}",
                "In partition_by, name columns with no dot or backtick.",
            )
        features = lacking(None, fields=fields_of(rows), in_place=(), allowed=self._allowed)
        # Some platforms switch deletion vectors on unasked. A catalog may insist on its defaults.
        is_off = is_path(self.name) or any(map(limits.rules_out_vectors, rows.columns))
        off = {Feature.DELETION_VECTORS.key: "false"} if is_off else {}
        return {**off, **switches(features), _FIRST_COMMIT: write.tag}

    def _create_table(self, write: writes.Create) -> None:
        rows, properties = write.rows, write.properties
        if write.is_long and not is_path(self.name):
            return self._create_then_fill(write)
        try:
            self._creator(write).create()
        except AnalysisException as error:
            if not is_path(self.name) or not any(code in str(error) for code in _OCCUPIED):
                raise
            # A killed first attempt leaves files and no commit. This write minds no files, and
            # still fails if there is a table, but it takes only Delta's own properties.
            state = self._log.state()
            if not (state and state.version == 0 and self._has_placeholder()):
                own = {key: value for key, value in properties.items() if key.startswith("delta.")}
                self._save(rows.limit(0).write.mode("errorifexists").options(**own), _PLACEHOLDER)
            self._creator(write).replace()

    def _file_size(self, write: writes.Create) -> dict[str, str]:
        is_free = write.rows_per_file and "delta.targetFileSize" not in write.properties
        return {"maxRecordsPerFile": str(write.rows_per_file)} if is_free else {}

    def _create_then_fill(self, write: writes.Create) -> None:
        """In a metastore's folder, the files of a broken-off creation would block the next."""
        untagged = {key: value for key, value in write.properties.items() if key != _FIRST_COMMIT}
        self._creator(replace(write, rows=write.rows.limit(0), properties=untagged)).create()
        try:
            # An append would not conflict with a rival's, such as a lost client's that runs on.
            self._creator(
                replace(write, properties={**write.properties, _FILLED: "true"})
            ).replace()
        except Exception:
            with suppress(Exception):  # If it stays, the next attempt loads into it.
                if self._existing().version == 0:
                    self._drop_table()
            raise
        if self._existing().version != 1 and self._row_commits(after=0) > 1:
            raise self._overwritten()

    def _drop_table(self) -> None:
        if is_path(self.name):
            self._spark.sql(f"DELETE FROM {self._table}")
            self.expire()  # Nobody would ever vacuum it.
            return
        if keeps_dropped_tables(self._spark, self.name):
            empty_for_good(self._spark, self._table, self._existing())
        self._spark.sql(f"DROP TABLE {self._table}")

    def _alter(self, write: writes.Alter) -> None:
        if not (changes := write.changes):
            return
        state = self._existing()
        self._require_support(state, changes)
        self._upgrade(state, tuple(trace(state.fields, changes)), changes)
        self._freed |= {
            c.column.lower() for c in changes if isinstance(c, DropColumn | RenameColumn)
        }
        for statement in statements.alterations(self._table, changes):
            self._spark.sql(statement)

    def _rewrite(self, write: writes.Rewrite) -> None:
        rows, changes, basis = write.rows.drop(IS_NEW), write.changes, write.basis
        state = self._existing()
        if state.revision.table_id != basis.table_id or state.version < int(basis.version):
            raise self._written_meanwhile()
        if state.revision != basis and self._row_commits(after=int(basis.version)):
            raise self._written_meanwhile()
        becomes = successors(state.fields, changes, rows)
        clustering = self._clustering(state)
        self._require_layout(state, clustering, becomes)
        keeps_schema = self._has_required(write, becomes)
        comments = self._inherited_comments(becomes)
        self._upgrade(state, fields_of(rows), ())
        if clustering:
            self._set_properties(
                writes.SetProperties({_PENDING_CLUSTERING: json.dumps(clustering)})
            )
        writer = as_stored(rows, comments).write.mode("overwrite")
        writer = writer.options(overwriteSchema=not keeps_schema, partitionOverwriteMode="static")
        if state.partition_by:
            writer = writer.partitionBy(*(becomes[name].name for name in state.partition_by))
        self._save(writer, "rewrite")
        self._restate_clustering(clustering)
        # Delta sees a conflict only from the start of the write, a moment after the check above.
        if self._row_commits(after=state.version) > 1:
            raise self._overwritten()

    def _row_commits(self, *, after: int) -> int:
        return sum(writes_rows(commit, self._log) for commit in self._log.commits(after=after))

    def _require_layout(
        self, state: State, clustering: Sequence[str], becomes: Mapping[str, Field]
    ) -> None:
        if computed := [name for name in state.computed if name in becomes]:
            raise self._refusal(
                f"a rewrite would lose the expression or default of {', '.join(computed)}",
                "Drop that column or its default, and run again.",
            )
        if lost := [name for name in state.partition_by if name not in becomes]:
            raise self._refusal(
                f"it is partitioned by {', '.join(lost)}, which would be dropped",
                "Keep the column, or drop the table and load it again.",
            )
        kept = [name for name, field in becomes.items() if field.name == name]
        if lost := [name for name in clustering if name not in kept]:
            raise self._refusal(
                f"it is clustered by {', '.join(lost)}, which a rewrite cannot keep",
                "Change its clustering with ALTER TABLE ... CLUSTER BY, and run again.",
            )

    def _clustering(self, state: State) -> list[str]:
        if "clustering" not in state.features:
            return []
        detail = self._spark.sql(f"DESCRIBE DETAIL {self._table}").collect()[0]
        plain = {quote(field.name): field.name for field in state.fields}
        names = [plain.get(name, name) for name in detail["clusteringColumns"]]
        return names or json.loads(state.properties.get(_PENDING_CLUSTERING, "[]"))

    def _cluster(self, now: State, columns: Sequence[str]) -> None:
        if columns and now.partition_by:
            raise self._refusal(
                "Delta cannot cluster a table that has partitions",
                "Remove cluster_by, or load into another destination with no partition_by.",
            )
        names = f"({', '.join(map(quote, columns))})" if columns else "NONE"
        self._spark.sql(f"ALTER TABLE {self._table} CLUSTER BY {names}")

    def _restate_clustering(self, columns: Sequence[str]) -> None:
        if columns:
            self._cluster(self._existing(), columns)
            self._unset_property(_PENDING_CLUSTERING)

    def _append_rows(self, rows: DataFrame, tag: str) -> None:
        self._save(rows.write.mode("append"), tag)

    def _save(self, writer: DataFrameWriter, tag: str) -> None:
        writer = writer.format("delta").option("userMetadata", OURS + tag)
        if is_path(self.name):
            writer.save(self.name)
        else:
            writer.saveAsTable(self._table)

    def revision_of(self, tag: str) -> Revision | None:
        if (state := self._last_seen()) is None:
            return None
        is_first = state.properties.get(_FIRST_COMMIT) == tag
        version = self._first_version(state) if is_first else self._version_of(tag)
        return None if version is None else Revision(state.revision.table_id, str(version))

    def pin(self) -> str:
        return self._existing().revision.version

    def restore(self, version: str) -> None:
        self.check_restorable(version)
        with self._writing():
            self._spark.sql(f"RESTORE TABLE {self._table} TO VERSION AS OF {int(version)}")

    def _purge(self) -> None:
        if "deletionVectors" in self._existing().features:
            self._spark.sql(f"REORG TABLE {self._table} APPLY (PURGE)")
        self._set_properties(writes.SetProperties({ERASED_VERSION: str(self._existing().version)}))

    def expire(self) -> str | None:
        state = self._existing()
        folder = shared_folder(self._spark, state.location or self.name)
        with self._writing():
            return expire(self._spark, self._table, self._log, state, folder)

    def maintain(self, *, keep_hours: int) -> str:
        state = self._existing()
        for field in state.fields:
            if field.type == "timestamp" and field.name in state.partition_by:
                limit = limits.ambiguous_time(field.name)
                if not self._read().where(limit.condition).isEmpty():
                    raise self._refusal(f"{field.name} holds {limit.what}", limit.remedy)
        with self._writing():
            if _PENDING_CLUSTERING in state.properties:
                self._restate_clustering(self._clustering(state))
            return maintain(self._spark, self._table, self._log, state, keep_hours)
