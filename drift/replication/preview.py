"""All that `plan` does differently from `sync`."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from pyspark.sql import DataFrame

from drift.codes import Code
from drift.errors import TableError
from drift.planning.facts import ReloadNeeded
from drift.planning.narration import describe_step
from drift.replication.executor import Executor, Write
from drift.replication.preparation import Preparer
from drift.replication.prepared import Prepared
from drift.schema.changes import Change
from drift.state.model import Outcome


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

    def foresee(self, preparer: Preparer, prepared: Prepared) -> None:
        if (stop := prepared.plan.stop) and stop.is_recorded:
            state = replace(preparer.state, approved=(*preparer.state.approved, *stop.drifts))
            steps = self._steps_of(replace(preparer, state=state))
            self._result.steps += [f"once the drift is let through, {step}" for step in steps]

    def _steps_of(self, preparer: Preparer) -> list[str]:
        try:
            prepared = preparer.prepare()
        except TableError as error:
            return [f"{'reload' if isinstance(error, ReloadNeeded) else 'fail'}: {error}"]
        if prepared.plan.stop:
            return [f"fail: {prepared.plan.stop.reason}"]
        steps = prepared.steps(preparer.state, preparer.target, Outcome(), {})
        return [words for step in steps for words in describe_step(step)]
