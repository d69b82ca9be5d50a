"""A look at one target, with no JVM."""

from drift.api.context import GivenSettings
from drift.codes import Code
from drift.config import load_settings
from drift.errors import TableError
from drift.state.access import open_ledger
from drift.state.lookup import find_table
from drift.target.findings import Inspection
from drift.target.inspection import inspect_target


def inspect(settings: GivenSettings, table: str, *, rows: int = 5) -> Inspection:
    """The target's columns, their history and a few rows."""
    settings = load_settings(settings)
    with open_ledger(settings.state) as ledger:
        name, state = find_table(ledger, table)
    if not state.target:
        raise TableError(f"{name} has no target yet. Run sync.", Code.SYNC_FIRST)
    return inspect_target(settings.output, state.target, rows=rows)
