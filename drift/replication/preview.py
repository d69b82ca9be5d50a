"""All that `plan` does differently from `sync`."""

from collections.abc import Collection, Sequence

from pyspark.sql import DataFrame

from drift.codes import Code
from drift.errors import TableError
from drift.replication.executor import Executor, Write
from drift.replication.prepared import Prepared
from drift.schema.changes import Change


class Preview(Executor):
    """Counts and describes each step, and makes none. Its run has a read-only ledger."""

    can_load = False

    def compared(self, prepared: Prepared, *, is_steady: bool) -> Prepared:
        return prepared.compared()

    def _write(self, step: Write, prepared: Prepared) -> Prepared:
        return prepared

    def quarantine(self, changes: DataFrame, *, operations: Collection[str] | None) -> None:
        pass

    def discard_staging(self) -> None:
        pass

    def _stored(self, prepared: Prepared) -> DataFrame:
        return prepared.stored

    def _finish_change(self, remaining: Sequence[Change]) -> None:
        raise TableError(
            "A schema change was interrupted. The next sync finishes it.", Code.SYNC_FIRST
        )
