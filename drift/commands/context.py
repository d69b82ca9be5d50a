"""What every command that touches tables needs: a session and the ledger."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from drift.commands.choosing import choose
from drift.config import Output, Settings, Source, State
from drift.config.column_names import NamePattern
from drift.config.names import Origin, bracketed
from drift.config.section import nearest
from drift.engine.jars import packages_for
from drift.engine.session import any_session, open_session
from drift.errors import SettingsError, TableError
from drift.state.ledger import Ledger
from drift.state.model import TableState
from drift.state.opening import new_run_id, open_ledger
from drift.target.access import check_server

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from drift.replication.table import Run

GivenSettings = str | os.PathLike[str] | Mapping[str, Any] | Settings
GivenSpark: TypeAlias = "SparkSession | None"  # for the commands that can do without pyspark
Patterns = str | Sequence[str] | None


@contextmanager
def open_run(
    output: Output,
    state: State,
    *,
    spark: GivenSpark,
    source: Source | None = None,
    dry_run: bool = False,
) -> Iterator[Run]:
    # They import pyspark, which the commands that only read the control table do without.
    from drift.replication.executor import Executor
    from drift.replication.preview import Preview
    from drift.replication.table import Run

    run_id, executor, started = new_run_id(), Preview if dry_run else Executor, time.monotonic()
    iceberg, packages = output.format == "iceberg", packages_for(source, output)
    with suppress(TableError):  # What stops only a new table is that table's failure.
        check_server(output)
    start = partial(any_session, packages=packages)
    with (
        open_ledger(
            state, spark=spark, run_id=run_id, writes=not dry_run, start_spark=start
        ) as ledger,
        open_session(spark, iceberg=iceberg, packages=packages) as session,
    ):
        yield Run(run_id, session, ledger, output, executor, started)


def as_list(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def selected(patterns: Patterns, tables: Mapping[str, Origin]) -> set[str]:
    """The names of the tables that any of the patterns means, or with no pattern, of all."""
    if not patterns:
        return set(tables)
    return {name for pattern in as_list(patterns) for name in choose(pattern, tables)}


def known(ledger: Ledger, patterns: Patterns) -> dict[str, TableState]:
    """The tables on record that the patterns select."""
    states = ledger.states()
    names = selected(patterns, {name: state.origin for name, state in states.items()})
    return {name: state for name, state in states.items() if name in names}


def find_tables(ledger: Ledger, pattern: str) -> dict[str, TableState]:
    """Several only for a pattern. A name that fits several tables is more likely a slip."""
    found = known(ledger, [pattern])
    if found and NamePattern.parse(pattern).is_pattern:
        return found
    return dict([find_table(ledger, pattern)])


def find_table(ledger: Ledger, pattern: str) -> tuple[str, TableState]:
    """The one table on record that a person means."""
    if len(found := known(ledger, [pattern])) == 1:
        return found.popitem()
    if found:
        names = ", ".join(bracketed(s.origin) if s.origin[1:] else n for n, s in found.items())
        raise SettingsError([f"{pattern} names several tables: {names}. Name one."])
    near = "".join(f" Did you mean {name}?" for name in nearest(pattern, ledger.states()))
    raise SettingsError([f"The control table knows no table {pattern}.{near}"])
