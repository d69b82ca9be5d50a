"""What a look at a target shows, whatever its format."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from drift.errors import DriftError
from drift.schema.columns import Field


@dataclass(frozen=True)
class SchemaVersion:
    version: int  # Delta's table version, Iceberg's schema id, or our count of commits
    time: datetime | None  # None where the table no longer says
    changes: tuple[str, ...]


@dataclass(frozen=True)
class Inspection:
    name: str
    format: str
    fields: tuple[Field, ...]
    properties: Mapping[str, str]
    history: tuple[SchemaVersion, ...]  # oldest first
    rows: tuple[dict[str, Any], ...]
    notes: tuple[str, ...] = ()


def missing(name: str) -> DriftError:
    return DriftError(f"There is no table {name}. Run the sync to create it.")
