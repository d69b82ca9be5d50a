"""What every command that touches tables needs: a session, the ledger, and sole use of it."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from drift.config import Output, Settings, State, matches
from drift.config.section import nearest
from drift.engine.failures import summarise
from drift.engine.session import open_session
from drift.errors import DriftError, SettingsError, StartError
from drift.state.claim import claim
from drift.state.lease import Lease
from drift.state.ledger import Ledger, last_sequence
from drift.state.model import TableState
from drift.state.stores import LocalStore, SparkStore, Store, local_path
from drift.target.locate import open_target
from drift.target.protocol import Target

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

log = logging.getLogger("drift")
GivenSettings = str | os.PathLike[str] | Mapping[str, Any] | Settings
Patterns = str | Sequence[str] | None


@dataclass(frozen=True)
class Run:
    id: str
    spark: SparkSession
    ledger: Ledger
    dry_run: bool
    output: Output

    def target(self, name: str) -> Target:
        return open_target(self.spark, self.output, name)


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid4().hex[:8]}"


def is_verbose() -> bool:
    return log.isEnabledFor(logging.DEBUG)


@contextmanager
def open_run(
    output: Output,
    state: State,
    *,
    spark: SparkSession | None,
    dry_run: bool = False,
    wait_seconds: int = 0,
) -> Iterator[Run]:
    run_id = new_run_id()
    with (
        open_ledger(
            state, spark=spark, run_id=run_id, writes=not dry_run, wait_seconds=wait_seconds
        ) as ledger,
        open_session(spark, iceberg=output.format == "iceberg", verbose=is_verbose()) as session,
    ):
        yield Run(run_id, session, ledger, dry_run, output)


@contextmanager
def open_ledger(
    state: State,
    *,
    spark: SparkSession | None = None,
    run_id: str = "",
    writes: bool = False,
    wait_seconds: int = 0,
) -> Iterator[Ledger]:
    """Starts Spark only for a control table that is not on a local path."""
    path = local_path(state.path) if state.path else None
    place, lease = state.path or state.table or "", None
    with ExitStack() as stack:
        try:
            store: Store
            if path:
                store = LocalStore(path)
                if writes:
                    stack.enter_context(claim(path, run_id=run_id, wait_seconds=wait_seconds))
            else:
                spark = stack.enter_context(
                    open_session(spark, iceberg=False, verbose=is_verbose())
                )
                store = SparkStore(spark, path=state.path, table=state.table)
                if writes:
                    last_sequence(store)  # A newer format must not get so much as a lease.
                    store = lease = Lease(store, place=place, run_id=run_id)
                    lease.take(wait_seconds=wait_seconds)
                    stack.callback(lease.release)
            ledger = Ledger(store, run_id=run_id, read_only=not writes)
        except DriftError:
            raise
        except Exception as error:
            raise StartError(
                f"Cannot open the control table {place}: {summarise(error)}. "
                "Check the state setting, and this job's access to that place."
            ) from error
        try:
            yield ledger
        finally:
            if lease:
                lease.end_with_next_commit()
            ledger.flush()


def is_selected(patterns: Patterns, origin: Sequence[str]) -> bool:
    """`origin` is a database, a schema and a table, or the one name of a written DataFrame."""
    if not patterns:
        return True
    patterns = [patterns] if isinstance(patterns, str) else patterns
    database, schema, table = ("", "", *origin)[-3:]
    return any(each == table or matches(each, database, schema, table) for each in patterns)


def find_table(ledger: Ledger, pattern: str) -> tuple[str, TableState]:
    """The one table on record that a person means."""
    states = ledger.states()
    if pattern in states:
        return pattern, states[pattern]
    found = [name for name, state in states.items() if is_selected(pattern, state.origin)]
    if len(found) == 1:
        return found[0], states[found[0]]
    if found:
        raise SettingsError([f"{pattern} names several tables: {', '.join(found)}. Name one."])
    near = "".join(f" Did you mean {name}?" for name in nearest(pattern, states))
    raise SettingsError([f"The control table knows no table {pattern}.{near}"])
