"""What Delta and Iceberg tables do alike through Spark."""

import json
import re
import shutil
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import ClassVar
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, DataFrameWriterV2, Row, SparkSession
from pyspark.sql import functions as F

from drift.codes import Code
from drift.config.locations import glob_escaped, is_path
from drift.errors import TableError
from drift.rows.reshape import with_comments
from drift.schema.changes import Change, trace
from drift.schema.columns import OP, Field, named
from drift.schema.positions import Gap, Revision
from drift.spark.file_systems import shared_folder
from drift.spark.namespaces import check_namespace, create_namespace, tables_like
from drift.spark.sql import as_view, literal, quote
from drift.target import statements, writes
from drift.target.base import BaseTarget, Described
from drift.target.comments import comments_to_write
from drift.target.protocol import CLUSTER_PROPERTY, COMMENTS_PROPERTY

_VERSION_GONE = (
    *("NotFoundException", "NoSuchKeyException", "FILE_NOT_EXIST", "DELTA_FILE_NOT_FOUND"),
    *("Cannot time travel Delta table", "DELTA_VERSION_NOT_FOUND"),
    *("DELTA_TRUNCATED_TRANSACTION_LOG", "DELTA_UNSUPPORTED_TIME_TRAVEL_BEYOND"),
    *("Cannot find matching snapshot", "Cannot find snapshot"),
)
_SIGNS = {"delta": "_delta_log/*.json", "iceberg": "metadata/*.metadata.json"}
_OF_A_CATALOG = "metadata/[0-9]*.metadata.json"  # A folder alone has v1.metadata.json, and so on.
_MERGE_COUNTS = {
    "insert": "num_inserted_rows",
    "update": "num_updated_rows",
    "delete": "num_deleted_rows",
}


class SparkTable(BaseTarget[Described]):
    _format: ClassVar[str]  # as output.format has it
    _tells_counts: ClassVar[bool]  # in the result of a MERGE

    def __init__(
        self,
        spark: SparkSession,
        name: str,
        schema_location: str | None,
        *,
        is_snake_case: bool = False,
    ) -> None:
        super().__init__(name, is_snake_case=is_snake_case)
        self._spark, self._folder = spark, shared_folder(spark, name)
        self._schema_location = schema_location
        self._merges = self._appends = 0  # that are known to have committed, since `after_writes`

    @property
    @abstractmethod
    def _table(self) -> str:
        """The table's name in SQL."""

    @abstractmethod
    def _supports(self, now: Described | None, change: Change) -> bool:
        """Whether it can make the change without rewriting a file."""

    @abstractmethod
    def _gap(self, since: Revision, now: Revision, own_merges: int) -> Gap | None:
        """What others did between two revisions of the same table."""

    @abstractmethod
    def _append_rows(self, rows: DataFrame, tag: str) -> None:
        """The rows have all the table's columns, in its order."""

    @abstractmethod
    def _create_table(self, write: writes.Create) -> None: ...

    @abstractmethod
    def _file_size(self, write: writes.Create) -> dict[str, str]:
        """The writer's options for `rows_per_file`."""

    @abstractmethod
    def _cluster(self, now: Described, columns: Sequence[str]) -> None:
        """Keep rows together by these columns, or with none, no longer by any."""

    @abstractmethod
    def _drop_table(self) -> None:
        """With its files, as far as SQL can remove them."""

    @abstractmethod
    def _defaults(self, write: writes.Create) -> dict[str, str]:
        """A new table's own properties. Raises if the format cannot have such a table."""

    def _look(self) -> Described | None:
        now = super()._look()
        if not now and self._folder:  # At a URI the look costs more, and waits for the creation.
            self._require_no_other_format()
        return now

    def _require_no_other_format(self) -> None:
        """Two tables in one folder would each clean up the other's files."""
        for format_, files in _SIGNS.items():
            if format_ != self._format and self._has_files(files):
                raise self._refusal(
                    f"it holds a table in the format {format_}, and output.format is "
                    f"{self._format}",
                    "Put output.format back, or set another output.path.",
                )
        if self._has_files(_OF_A_CATALOG):
            raise self._refusal(
                "it holds an Iceberg table that another tool wrote through a catalog",
                "Name that catalog as output.catalog, or register the table in one, as "
                "docs/moving-in.md shows. Or set another destination.",
            )

    def _has_files(self, pattern: str) -> bool:
        if self._folder:
            return any(self._folder.glob(pattern))
        files = self._spark.read.format("binaryFile")
        try:
            # Spark Connect looks for the files only once it is asked for the schema.
            _ = files.load(f"{glob_escaped(self.name)}/{pattern}").schema
        except AnalysisException:
            return False
        return True

    def neighbours(self, starting: str = "") -> list[str]:
        if not is_path(self.name):
            schema = f"{self.name.rpartition('.')[0]}.".lstrip(".")
            return tables_like(self._spark, schema + starting)
        folder, signs = self.name.rpartition("/")[0], _SIGNS[self._format]
        pattern = f"{glob_escaped(f'{folder}/{starting}')}*/{signs}"
        files = self._spark.read.format("binaryFile").load(pattern)
        names = files.selectExpr("element_at(split(path, '/'), -3)").distinct().collect()
        return sorted(f"{folder}/{unquote(name)}" for (name,) in names)

    def _details(self) -> list[Row]:
        return self._spark.sql(f"DESCRIBE TABLE EXTENDED {self._table}").collect()

    def interference(self, since: Revision) -> Gap | None:
        if self._folder and self._revision() == since:
            return None
        now = self._look()
        return self._between(since, now.revision if now else None, own_merges=0)

    def after_writes(self, since: Revision | None) -> tuple[Revision | None, Gap | None]:
        merges, commits = self._merges, self._merges + self._appends
        self._merges = self._appends = 0
        if since and (now := self._if_only_ours(since, commits)):
            return now, None
        now = self._revision()
        return now, self._between(since, now, own_merges=merges) if since else None

    def _if_only_ours(self, since: Revision, commits: int) -> Revision | None:
        """The revision now, if it is cheap to tell that just so many commits have followed."""
        return None

    def _between(self, since: Revision, now: Revision | None, *, own_merges: int) -> Gap | None:
        if now is None:
            return Gap("the target was dropped")
        if now.table_id != since.table_id:
            return Gap("the target was replaced by another table")
        return None if now == since else self._gap(since, now, own_merges)

    def _set_properties(self, write: writes.SetProperties) -> None:
        if not (properties := write.properties):
            return
        if properties.keys() & {CLUSTER_PROPERTY, COMMENTS_PROPERTY}:
            self._arrange(self._existing(), properties)
        self._spark.sql(statements.set_properties(self._table, properties))

    def _arrange(self, now: Described, wanted: Mapping[str, str]) -> None:
        before = now.properties.get(CLUSTER_PROPERTY, "[]")
        if (columns := wanted.get(CLUSTER_PROPERTY, before)) != before:
            self._cluster(now, json.loads(columns))
        if COMMENTS_PROPERTY not in wanted:
            return
        present = {"": detail_named(self._details(), now.fields, "Comment") or ""}
        present |= {f.name: "" for f in now.fields}
        present |= comments_of(self._read())
        for name, text in comments_to_write(present, now.properties, wanted).items():
            self._spark.sql(
                f"ALTER TABLE {self._table} ALTER COLUMN {quote(name)} COMMENT {literal(text)}"
                if name
                else statements.set_properties(self._table, {"comment": text})
            )

    def _allow_nulls(self, write: writes.AllowNulls) -> None:
        for field in self._read().schema:
            if field.name in write.columns and not field.nullable:
                column = quote(field.name)
                self._spark.sql(f"ALTER TABLE {self._table} ALTER COLUMN {column} DROP NOT NULL")

    def _unset_property(self, key: str) -> None:
        self._spark.sql(statements.unset_properties(self._table, [key]))

    def _append(self, write: writes.Append) -> None:
        rows = write.rows
        names, given = self._names_with(rows.columns), {name.lower() for name in rows.columns}
        if lacking := [name for name in names if name.lower() not in given]:
            schema = self._read().schema
            rows = rows.withColumns({n: F.lit(None).cast(schema[n].dataType) for n in lacking})
        self._append_rows(rows.selectExpr(*(f"{n} AS {n}" for n in map(quote, names))), write.tag)
        self._appends += 1

    def _merge(self, write: writes.Merge) -> dict[str, int] | None:
        if set(write.operations) == {"insert"}:
            self._append(writes.Append(write.rows.where(f"{OP} = 'insert'").drop(OP), "insert"))
            return None
        stored = self._names_with(write.columns)
        with as_view(write.rows) as view:
            result = self._spark.sql(statements.merge(self._table, view, stored, write))
            told = (
                next((row.asDict() for row in result.collect()), {}) if self._tells_counts else {}
            )
        counts = {op: told[name] for op, name in _MERGE_COUNTS.items() if name in told}
        # Delta may commit nothing if no row changes. Iceberg tells nothing, and always commits.
        self._merges += any(counts.values()) or not counts
        if "upsert" not in write.operations or not (counts := counts or self._last_merge()):
            return None
        return {op: number for op, number in counts.items() if number}

    def _last_merge(self) -> dict[str, int]:
        """Its counts by operation, where the statement's result has none."""
        return {}

    def _drop(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder)
        else:
            self._drop_table()

    def _names_with(self, columns: Sequence[str]) -> list[str]:
        """The names of all the table's columns, among which these must be."""
        fields = self._existing(afresh=False).fields
        if unknown := [name for name in columns if named(fields, name) is None]:
            raise self._refusal(f"it has no column {', '.join(unknown)}", "Run the sync again.")
        return [field.name for field in fields]

    def check_restorable(self, version: str) -> None:
        self._existing()
        try:
            # This opens every file and decodes no column. A count would come from the metadata.
            numbered = self._read(version).selectExpr("monotonically_increasing_id() AS row")
            numbered.selectExpr("max(row)").collect()
        except Exception as error:
            if not any(sign in str(error) for sign in _VERSION_GONE):
                raise
            raise self._refusal(
                f"version {version} has expired, or its files are gone", "Reload the table instead."
            ) from error

    def check_creatable(self) -> None:
        check_namespace(self._spark, self.name, self._schema_location)

    def _create(self, write: writes.Create) -> None:
        if self._look():
            raise self._refusal("the table exists already", "Run the sync again.")
        if is_path(self.name) and not self._folder:
            self._require_no_other_format()
        properties = {**self._defaults(write), **write.properties}
        create_namespace(self._spark, self.name, self._schema_location)
        rows = as_stored(write.rows, comments_of(write.rows))
        self._create_table(replace(write, rows=rows, properties=properties))

    def _creator(self, write: writes.Create) -> DataFrameWriterV2:
        writer = write.rows.writeTo(self._table).using(self._format)
        for key, value in write.properties.items():
            writer = writer.tableProperty(key, value)
        if write.partition_by:
            writer = writer.partitionedBy(*map(partition_column, write.partition_by))
        return writer.options(**self._file_size(write))

    def _inherited_comments(self, becomes: Mapping[str, Field]) -> dict[str, str]:
        comments = comments_of(self._read())
        return {field.name: comments[name] for name, field in becomes.items() if name in comments}

    def _has_required(self, write: writes.Rewrite, becomes: Mapping[str, Field]) -> bool:
        """Whether a rewrite must leave the schema in place. Spark makes a new one nullable."""
        required = (f.name for f in self._read().schema if not f.nullable and f.name in becomes)
        names = [name for name in required if becomes[name].name not in write.nullable]
        if names and write.changes:
            raise self._refusal(
                f"a rewrite that changes columns would lose the NOT NULL of {', '.join(names)}",
                f"Run ALTER TABLE ... ALTER COLUMN {quote(names[0])} DROP NOT NULL"
                f"{', likewise for the others,' * bool(names[1:])} and run again.",
            )
        return bool(names)

    def _require_support(self, now: Described, changes: Sequence[Change]) -> None:
        refused = [f"{c.kind} {c.column}" for c in changes if not self._supports(now, c)]
        if refused:
            raise self._refusal(
                f"it cannot {', '.join(refused)} in place", "The table needs a rewrite."
            )

    def _refusal(self, reason: str, remedy: str) -> TableError:
        return refusal(self.name, reason, remedy)

    def _written_meanwhile(self) -> TableError:
        return TableError(
            f"Nothing was written to {self.name}: someone else wrote to it while its rewrite was "
            "prepared. Stop the other writer and run again.",
            Code.OTHER_WRITER,
        )

    def _overwritten(self) -> TableError:
        return TableError(
            f"{self.name} was rewritten, but someone else committed to it meanwhile, and their "
            "change may be lost. Stop the other writer and run again.",
            Code.OTHER_WRITER,
        )


def refusal(name: str, reason: str, remedy: str) -> TableError:
    return TableError(f"Nothing was written to {name}: {reason}. {remedy}", Code.TARGET_REFUSED)


def detail_named(details: Sequence[Row], fields: Sequence[Field], label: str) -> str | None:
    """From the rows of DESCRIBE TABLE EXTENDED, which begin with the columns."""
    return next((text for name, text, *_ in details[len(fields) :][::-1] if name == label), None)


@lru_cache(maxsize=4)
def spark_release(spark: SparkSession) -> tuple[int, ...]:
    """Such as (4, 1). On Spark Connect, each question is a call to the server."""
    return tuple(map(int, re.findall(r"\d+", spark.version)[:2]))


def fields_of(rows: DataFrame) -> tuple[Field, ...]:
    return tuple(Field(field.name, field.dataType.simpleString()) for field in rows.schema)


def comments_of(rows: DataFrame) -> dict[str, str]:
    return {f.name: f.metadata["comment"] for f in rows.schema if f.metadata.get("comment")}


def successors(
    fields: Sequence[Field], changes: Sequence[Change], rows: DataFrame
) -> dict[str, Field]:
    """What each stored column that survives a rewrite becomes in `rows`."""
    after = fields_of(rows)
    return {
        origin.name: found
        for field, origin in trace(fields, changes).items()
        if origin and (found := named(after, field.name))
    }


def partition_column(name: str) -> Column:
    """The writer parses a partition column's name twice, and quotes it again only for a dot."""
    return F.col(quote(quote(name)[1:-1] if "." in name else quote(name)))


def as_stored(rows: DataFrame, comments: Mapping[str, str]) -> DataFrame:
    """The rows with nullable columns, and comments as their only metadata.

    A JDBC frame's metadata would become length limits, and a Delta frame's would carry the
    physical names of other columns. An expression inherits none of it.
    """
    rows = rows.selectExpr(
        *(f"CASE WHEN true THEN {n} END AS {n}" for n in map(quote, rows.columns))
    )
    return with_comments(rows, comments)
