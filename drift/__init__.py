"""lakedrift keeps SQL Server tables in Delta Lake or Apache Iceberg while their schemas change."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from drift.errors import DataValidationError, DriftError, SettingsError, StartError, TableError

if TYPE_CHECKING:
    from drift.alerts.alert import Alert
    from drift.commands.approve import approve
    from drift.commands.doctor import doctor
    from drift.commands.history import history
    from drift.commands.init import init
    from drift.commands.inspect import inspect
    from drift.commands.maintain import maintain
    from drift.commands.report import report
    from drift.commands.rollback import rollback
    from drift.commands.status import status
    from drift.commands.sync import plan, sync
    from drift.commands.verify import verify
    from drift.commands.write import write
    from drift.config import Settings, load_settings
    from drift.reporting.results import RunResult, TablesFailed
    from drift.reporting.table_result import TableResult
    from drift.schema.events import SchemaEvent

# Imported on first use, so that a command which needs no Spark does not wait for pyspark.
_HOMES = {
    "Alert": "drift.alerts.alert",
    "RunResult": "drift.reporting.results",
    "SchemaEvent": "drift.schema.events",
    "Settings": "drift.config",
    "TableResult": "drift.reporting.table_result",
    "TablesFailed": "drift.reporting.results",
    "load_settings": "drift.config",
    "sync": "drift.commands.sync",
    "approve": "drift.commands.approve",
    "inspect": "drift.commands.inspect",
    "maintain": "drift.commands.maintain",
    "plan": "drift.commands.sync",
    "rollback": "drift.commands.rollback",
    "verify": "drift.commands.verify",
    "write": "drift.commands.write",
    "doctor": "drift.commands.doctor",
    "history": "drift.commands.history",
    "init": "drift.commands.init",
    "report": "drift.commands.report",
    "status": "drift.commands.status",
}

__all__ = [
    "Alert",
    "DataValidationError",
    "DriftError",
    "RunResult",
    "SchemaEvent",
    "Settings",
    "SettingsError",
    "StartError",
    "TableError",
    "TableResult",
    "TablesFailed",
    "approve",
    "doctor",
    "history",
    "init",
    "inspect",
    "load_settings",
    "maintain",
    "plan",
    "report",
    "rollback",
    "status",
    "sync",
    "verify",
    "write",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'drift' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
