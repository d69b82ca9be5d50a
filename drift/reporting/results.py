"""What a run returns. The JSON has the same names."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from drift.errors import DataValidationError, DriftError
from drift.schema.events import SchemaEvent

Status = Literal["ok", "unchanged", "failed", "held", "differs"]


@dataclass
class TableResult:
    table: str
    target: str | None = None
    status: Status = "unchanged"
    read: str | None = None
    read_reason: str | None = None
    rows_read: int = 0
    rows_written: int = 0
    rows_deleted: int = 0
    rows_quarantined: int = 0
    table_created: bool = False
    columns_added: list[str] = field(default_factory=list)
    columns_dropped: list[str] = field(default_factory=list)
    schema_update: list[SchemaEvent] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)  # how the work is done, or would be
    caveats: list[str] = field(default_factory=list)
    error: str | None = None
    seconds: float = 0.0
    children: list["TableResult"] = field(default_factory=list)  # made from nested lists

    def __post_init__(self) -> None:
        self.exception: Exception | None = None  # no field, so that it stays out of the JSON

    @property
    def ok(self) -> bool:
        return self.status in ("ok", "unchanged")


@dataclass
class TableVerification(TableResult):
    rows_missing: int = 0
    rows_extra: int = 0
    rows_different: int = 0
    rows_pending: int = 0  # changed in the source since the last sync
    differing_columns: dict[str, int] = field(default_factory=dict)
    differing_keys: list[dict[str, Any]] = field(default_factory=list)  # the first few


class TablesFailed(DriftError):
    def __init__(self, errors: dict[str, str]) -> None:
        self.errors = errors
        lines = [f"{len(errors)} table(s) need attention:", *errors.values()]
        DriftError.__init__(self, "\n".join(lines))


class _ValidationsFailed(TablesFailed, DataValidationError):
    def __init__(self, errors: dict[str, str], first: DataValidationError) -> None:
        super().__init__(errors)
        self.table, self.column, self.contract = first.table, first.column, first.contract


@dataclass(frozen=True)
class Decision:
    """An approval or a rollback: what was shown, and whether it was then done."""

    table: str
    done: bool
    message: str


@dataclass
class RunResult:
    run_id: str
    tables: list[TableResult] = field(default_factory=list)
    pending_drift: int = 0
    dry_run: bool = False
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0

    @property
    def ok(self) -> bool:
        return all(table.ok for table in self.tables)

    def raise_for_failures(self) -> None:
        """Raise TablesFailed, which is also a DataValidationError if a contract was broken."""
        errors = {each.table: each.error or each.table for each in self.tables if not each.ok}
        for table in self.tables:
            if isinstance(table.exception, DataValidationError):
                raise _ValidationsFailed(errors, table.exception)
        if errors:
            raise TablesFailed(errors)

    def to_dict(self) -> dict[str, Any]:
        return {"run_id": self.run_id, "ok": self.ok} | asdict(self)

    def _repr_html_(self) -> str:
        from drift.reporting.notebook import result_table

        return result_table(self)
