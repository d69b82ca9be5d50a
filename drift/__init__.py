"""lakedrift keeps SQL Server tables in Delta Lake or Apache Iceberg while their schemas change."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from drift.errors import DataValidationError, DriftError, SettingsError, StartError, TableError

if TYPE_CHECKING:
    from drift.config import Settings, load_settings
    from drift.reporting.alerts import Alert
    from drift.reporting.results import RunResult, TableResult, TablesFailed
    from drift.run.approve import approve
    from drift.run.doctor import doctor
    from drift.run.history import history
    from drift.run.init import init
    from drift.run.inspect import inspect
    from drift.run.maintain import maintain
    from drift.run.report import report
    from drift.run.rollback import rollback
    from drift.run.status import status
    from drift.run.sync import plan, sync
    from drift.run.verify import verify
    from drift.run.write import write
    from drift.schema.events import SchemaEvent

# Imported on first use, so that a command which needs no Spark does not wait for pyspark.
_HOMES = {
    "Alert": "drift.reporting.alerts",
    "RunResult": "drift.reporting.results",
    "SchemaEvent": "drift.schema.events",
    "Settings": "drift.config",
    "TableResult": "drift.reporting.results",
    "TablesFailed": "drift.reporting.results",
    "load_settings": "drift.config",
    "sync": "drift.run.sync",
    "approve": "drift.run.approve",
    "inspect": "drift.run.inspect",
    "maintain": "drift.run.maintain",
    "plan": "drift.run.sync",
    "rollback": "drift.run.rollback",
    "verify": "drift.run.verify",
    "write": "drift.run.write",
    "doctor": "drift.run.doctor",
    "history": "drift.run.history",
    "init": "drift.run.init",
    "report": "drift.run.report",
    "status": "drift.run.status",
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
