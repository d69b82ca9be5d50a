"""A Delta table's log as Spark shows it, and what its commits mean for a position."""

from collections.abc import Iterator, Sequence

from pyspark.errors import AnalysisException
from pyspark.sql import Row, SparkSession

from drift.engine.catalogs import is_missing_table
from drift.schema.positions import Gap, Revision
from drift.target.delta.log import Commit, State, is_computed
from drift.target.spark_table import fields_of

OURS = "lakedrift:"

_KEEPS_ROWS = (
    *("ADD COLUMN", "ADD COLUMNS", "CHANGE COLUMN", "CHANGE COLUMNS", "DROP COLUMNS"),
    *("RENAME COLUMN", "REPLACE COLUMNS", "ADD CONSTRAINT", "DROP CONSTRAINT", "CLUSTER BY"),
    *("ADD FEATURE", "DROP FEATURE", "REMOVE COLUMN MAPPING", "UPGRADE PROTOCOL"),
    *("SET TBLPROPERTIES", "UNSET TBLPROPERTIES", "UPDATE FIELD METADATA", "UPDATE TABLE METADATA"),
    *("COMPUTE STATS", "OPTIMIZE", "REORG", "VACUUM START", "VACUUM END"),
)


class SparkLog:
    """For catalogs and object stores, to which only Spark may have access."""

    def __init__(self, spark: SparkSession, table: str) -> None:
        self._spark, self._table = spark, table
        self._last: tuple[Row, State] | None = None

    def state(self) -> State | None:
        try:
            rows = self._spark.table(self._table)
            if not rows.columns:
                return None
            newest = self._history(limit=1)[0]
        except AnalysisException as error:
            if is_missing_table(error):
                return None
            raise
        # The commit's time tells a table that was made again and has reached the same version.
        if self._last is None or self._last[0] != newest:
            detail = self._spark.sql(f"DESCRIBE DETAIL {self._table}").collect()[0]
            state = State(
                revision=Revision(detail["id"], str(newest["version"])),
                fields=fields_of(rows),
                properties=detail["properties"],
                partition_by=tuple(detail["partitionColumns"]),
                features=frozenset(detail["tableFeatures"] or ()),
                computed=tuple(f.name for f in rows.schema if is_computed(f.metadata)),
            )
            self._last = newest, state
        return self._last[1]

    def commits(self, *, after: int = -1) -> Iterator[Commit]:
        # The answer nearly always lies in the last few commits, and a log may have thousands.
        few = 20
        recent = self._commits(limit=few)
        yield from (commit for commit in recent if commit.version > after)
        if len(recent) == few and (reached := recent[-1].version) > after + 1:
            yield from (c for c in self._commits(limit=None) if after < c.version < reached)

    def _commits(self, *, limit: int | None) -> list[Commit]:
        return [Commit.of(row["version"], row.asDict()) for row in self._history(limit=limit)]

    def _history(self, *, limit: int | None) -> list[Row]:
        clause = f" LIMIT {limit}" if limit else ""
        return self._spark.sql(f"DESCRIBE HISTORY {self._table}{clause}").collect()


def writes_rows(commit: Commit) -> bool:
    return commit.operation not in _KEEPS_ROWS


def _replaces_rows(commit: Commit) -> bool:
    if commit.operation in ("RESTORE", "CLONE") or "REPLACE TABLE" in commit.operation:
        return True
    is_partial = commit.parameters.get("predicate") not in (None, "", "[]")
    return commit.parameters.get("mode") == "Overwrite" and not is_partial


def gap_in(commits: Sequence[Commit], *, expected: int) -> Gap | None:
    """What others did in the commits since a revision, of which there should be `expected`."""
    # A MERGE can be labelled only through a conf that all threads share, so it passes for ours.
    foreign = [
        commit
        for commit in commits
        if writes_rows(commit) and commit.operation != "MERGE" and not commit.note.startswith(OURS)
    ]
    for commit in foreign:
        if _replaces_rows(commit):
            verb = "restored" if commit.operation == "RESTORE" else "replaced"
            return Gap(f"the target was {verb} at version {commit.version}")
    if foreign:
        what = f"{foreign[0].operation} at version {foreign[0].version}"
        return Gap(f"someone else wrote to the target ({what})", certain=False)
    if len(commits) < expected:
        return Gap("the target's log no longer reaches back to the last sync", certain=False)
    return None
