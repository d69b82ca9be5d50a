"""lakedrift keeps SQL Server tables in Delta, Iceberg or PostgreSQL while their schemas change."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from drift.errors import DataValidationError, DriftError, SettingsError, StartError, TableError

if TYPE_CHECKING:
    from drift.alerts.alert import Alert
    from drift.commands.approve import approve
    from drift.commands.doctor import doctor
    from drift.commands.erase import erase
    from drift.commands.history import history
    from drift.commands.init import init
    from drift.commands.inspect import inspect
    from drift.commands.maintain import maintain
    from drift.commands.pause import pause, resume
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
# A name that is not listed here is a command, in the module of that name.
_HOMES = {
    "Alert": "alerts.alert",
    "RunResult": "reporting.results",
    "SchemaEvent": "schema.events",
    "Settings": "config",
    "TableResult": "reporting.table_result",
    "TablesFailed": "reporting.results",
    "load_settings": "config",
    "plan": "commands.sync",
    "resume": "commands.pause",
}

__all__ = ["DataValidationError", "DriftError", "SettingsError", "StartError", "TableError"]
__all__ += ["Alert", "RunResult", "SchemaEvent", "Settings", "TableResult", "TablesFailed"]
__all__ += ["doctor", "init", "load_settings", "maintain", "plan", "sync", "verify", "write"]
__all__ += ["approve", "erase", "history", "inspect", "report", "rollback", "status"]
__all__ += ["pause", "resume"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'drift' has no attribute {name!r}")
    home = _HOMES.get(name, f"commands.{name}")
    return getattr(import_module(f"drift.{home}"), name)
